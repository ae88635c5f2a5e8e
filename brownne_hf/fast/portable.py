"""The encoder's operations in plain torch: the path for GPUs, and the reference for the CPU kernels."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .packing import Packing

pack = Packing.of
dropout = F.dropout
gelu = F.gelu


def attend(qkv: Tensor, packing: Packing, heads: int, rate: float, first_only: bool) -> Tensor:
    """Self-attention within each row, for every token or for each row's first alone."""
    query, key, value = packing.pad(qkv).unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4)
    mixed = F.scaled_dot_product_attention(
        query[:, :, :1] if first_only else query, key, value, packing.mask[:, None, None], rate
    )
    mixed = mixed.transpose(1, 2).flatten(2)
    return mixed[:, 0] if first_only else packing.pack(mixed)


def add_and_normalise(update: Tensor, residual: Tensor, norm: nn.LayerNorm, rate: float) -> Tensor:
    """`norm(residual + dropout(update))`."""
    return norm((residual + dropout(update, rate)).to(torch.float32)).to(update.dtype)
