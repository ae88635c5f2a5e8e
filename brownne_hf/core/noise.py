"""Counter-based noise, and the Brownian formula in plain torch: the reference for every other path.

A stream of noise is named by one integer key. Element `i` of the stream is a hash of the key and `i`, so
any part of it can be made on any thread or device, and made again later, without being stored. A stream
repeats after 2^32 elements.
"""

import torch
from torch import Tensor

# Each multiplier is below 2^31, so that products fit in a signed 64-bit integer, torch's widest.
HASH_ROUNDS = ((0x61C88647, 16), (0x21F0AAAD, 15), (0x735A2D97, 15))

# The normal quantile is nearly linear in the square root of the tail probability's logarithm. This is a
# minimax fit in sqrt(SURPRISE - log2(2^32 * tail)), lowest power first, and is within 2e-4.
QUANTILE = (-1.51777353, 1.86367113, -0.222347998, 0.044102815, -0.00476367188, 0.000213529295)
SURPRISE = 31.8

_WORD = 0xFFFFFFFF


def draw_keys(count: int, device: torch.device | str = "cpu") -> Tensor:
    """Name `count` fresh streams.

    The keys come from torch's generator, so seeding, checkpointed recomputation and resuming all
    reproduce the noise. The rank is mixed in, because Trainer gives every process the same seed.
    """
    # CUDA's own generator spares a copy and works in a CUDA graph. MPS's has drawn only 32 bits, and
    # checkpointing does not replay it.
    keys = torch.randint(2**62, (count,), device=device if torch.device(device).type == "cuda" else "cpu")
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        keys = keys ^ (torch.distributed.get_rank() * 0x1E3779B97F4A7C15 % 2**62)
    return keys.to(device)


def random_bits(key: Tensor, index: Tensor) -> Tensor:
    """32 random bits for each index: a multiply-xorshift hash, with the key's upper half added midway."""
    bits = (key + index) & _WORD
    addends: tuple[Tensor | int, ...] = (0, key >> 32, 0)
    for (multiplier, shift), addend in zip(HASH_ROUNDS, addends, strict=True):
        bits = (bits * multiplier + addend) & _WORD
        bits = bits ^ (bits >> shift)
    return bits


def standard_normal(key: Tensor, like: Tensor) -> Tensor:
    """The start of a stream as fp32 standard normals, in the shape of `like`.

    One bit is the sign. The other 31 are the probability of a larger magnitude, which floats resolve
    finely where it is small, so the tails reach 6.3 deviations.
    """
    bits = random_bits(key, torch.arange(like.numel(), device=like.device))
    root = (SURPRISE - ((bits >> 1).float() + 0.5).log2()).sqrt()
    size = root * QUANTILE[-1]
    for coefficient in QUANTILE[-2:0:-1]:
        size = (size + coefficient) * root
    return ((size + QUANTILE[0]) * (1 - 2 * (bits & 1))).view(like.shape)


def forward(x: Tensor, kept: Tensor | None, key: Tensor, alpha: Tensor) -> Tensor:
    return displace(x, kept, standard_normal(key, x) * alpha)


def backward(grad: Tensor, x: Tensor | None, key: Tensor, alpha: Tensor, spread: float) -> Tensor:
    return tilt(grad, x, standard_normal(key, grad) * alpha * spread)


def displace(x: Tensor, kept: Tensor | None, noise: Tensor) -> Tensor:
    """`base(x) + sqrt(|x|) * noise`, where `base(x)` is `kept`, or ReLU if that is None."""
    base = torch.relu(x) if kept is None else kept
    return torch.addcmul(base, _widen(x.abs()).sqrt(), noise).to(base.dtype)


def tilt(grad: Tensor, x: Tensor | None, noise: Tensor) -> Tensor:
    """`grad * (relu'(x) + noise)`. Without `x` it is the noise's share alone."""
    return (grad * (noise if x is None else noise + (x > 0))).to(grad.dtype)


def _widen(x: Tensor) -> Tensor:
    return x if x.dtype == torch.float64 else x.float()
