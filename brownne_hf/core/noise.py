"""Counter-based noise, and the Brownian formula in plain torch: the reference for every other path.

A stream of noise is named by one integer key. Element `i` of the stream is a hash of `key + i`, so any
part of it can be made on any thread or device, and made again later, without being stored.
"""

from typing import TypeVar

import torch
from torch import Tensor

Integers = TypeVar("Integers", int, Tensor)

WORD = 0xFFFFFFFF


def draw_keys(count: int, device: torch.device | str = "cpu") -> Tensor:
    """Name `count` fresh streams.

    The keys come from torch's generator, so seeding, checkpointed recomputation and resuming all
    reproduce the noise.
    """
    return torch.randint(2**62, (count,), device=device)


def random_bits(counter: Integers) -> Integers:
    """Hash a 64-bit counter to 32 random bits. The CPU kernels compile this same function.

    The rounds are those of a multiply-xorshift integer hash, with the counter's upper half added between
    them. Every product fits in a signed 64-bit integer, the widest that torch computes with.
    """
    bits = ((counter & WORD) * 0x61C88647) & WORD
    bits = ((bits ^ (bits >> 16)) * 0x21F0AAAD + (counter >> 32)) & WORD
    bits = ((bits ^ (bits >> 15)) * 0x735A2D97) & WORD
    return bits ^ (bits >> 15)


def standard_normal(key: Tensor, like: Tensor) -> Tensor:
    """The start of a stream as fp32 standard normals, in the shape of `like`.

    One bit is the sign. The other 31 are the probability of a larger magnitude, which floats resolve
    finely where it is small, so the tails reach 6.3 deviations.
    """
    bits = random_bits(key + torch.arange(like.numel(), device=like.device))
    tail = ((bits >> 1).float() + 0.5) * 2.0**-32
    return (torch.special.ndtri(tail) * (2 * (bits & 1) - 1)).view(like.shape)


def forward(x: Tensor, kept: Tensor | None, key: Tensor, alpha: Tensor) -> Tensor:
    """`base(x) + alpha * sqrt(|x|) * z`, where `base(x)` is `kept`, or ReLU if that is None."""
    base = torch.relu(x) if kept is None else kept
    return (_widen(base) + _widen(x).abs().sqrt() * standard_normal(key, x) * alpha).to(base.dtype)


def backward(grad: Tensor, x: Tensor | None, key: Tensor, alpha: Tensor, spread: float) -> Tensor:
    """`grad * (relu'(x) + alpha * spread * z)`. Without `x` it is the noise's share alone."""
    slope = standard_normal(key, grad) * alpha * spread
    if x is not None:
        slope = slope + (x > 0)
    return (_widen(grad) * slope).to(grad.dtype)


def _widen(x: Tensor) -> Tensor:
    return x if x.dtype == torch.float64 else x.float()
