"""The blocks' operations in plain torch: the path for GPUs, and the reference for the CPU kernels.

Nothing here is compiled, which would take longer than a short run's steps do.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from brownne_hf.core import activation, noise

from .geometry import Geometry
from .weights import Norm

gelu = F.gelu


def dropout(x: Tensor, rate: float) -> Tensor:
    return F.dropout(x, rate) if rate else x


def attend(qkv: Tensor, geometry: Geometry, heads: int, rate: float, first_only: bool) -> Tensor:
    """Self-attention within each row, for every token or for each row's first alone."""
    packing, mask = geometry.packing, geometry.mask
    parts = packing.pad(qkv).unflatten(-1, (3, heads, -1)).unbind(2)
    query, key, value = (part.transpose(1, 2) for part in parts)
    if first_only:
        query, mask = query[:, :, :1], mask[:, :, :1]
    mixed = F.scaled_dot_product_attention(query, key, value, mask, rate).transpose(1, 2)
    return mixed.flatten(1) if first_only else packing.pack(mixed)


def add_and_normalise(update: Tensor, residual: Tensor, norm: Norm, rate: float) -> Tensor:
    """`norm(residual + dropout(update))`."""
    return norm(residual + dropout(update, rate))


def add_noise(x: Tensor, base: Callable[[Tensor], Tensor] | None, alpha: Tensor, spread: float) -> Tensor:
    """`activation.add_noise`, from the device's own generator: uncompiled, the hash is thirty kernels."""
    return _Brownian.apply(x, activation.keep(x, base), alpha, spread)


class _Brownian(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, kept: Tensor | None, alpha: Tensor, spread: float) -> Tensor:
        ctx.deviation = alpha * spread
        ctx.save_for_backward(x if kept is None else None)
        return noise.displace(x, kept, _normal(x, alpha))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor | None, None, None]:
        (x,) = ctx.saved_tensors
        return noise.tilt(grad, x, _normal(grad, ctx.deviation)), grad if x is None else None, None, None


def _normal(like: Tensor, deviation: Tensor) -> Tensor:
    return torch.randn(like.shape, dtype=torch.float32, device=like.device).mul_(deviation)
