"""What attention knows of where tokens lie: their rows, and each family's way with relative positions."""

import functools
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .packing import Packing

# A score that gets no weight. It is finite, even twice over in fp16, so padding that sees nothing is too.
_HIDDEN = -1e4


@dataclass(frozen=True, eq=False)
class Geometry:
    packing: Packing
    dtype: torch.dtype
    bias: Tensor | None = None
    """Added to the scores. In fp32, for each head or for all, by query minus key, with zero in the middle."""
    rotation: tuple[Tensor, Tensor] | None = None
    """The factors on each element of query, key and value, and on its partner in the head's other half."""

    @functools.cached_property
    def mask(self) -> Tensor:
        """What to add to the scores of padded rows; it broadcasts to (rows, heads, queries, keys)."""
        mask = (~self.packing.mask[:, None, None]).to(self.dtype) * _HIDDEN
        if self.bias is None:
            return mask
        places = torch.arange(self.packing.longest, device=mask.device)
        return (mask + self.bias.to(self.dtype)[:, places[:, None] - places + len(places) - 1]).contiguous()

    def rotate(self, qkv: Tensor) -> Tensor:
        if self.rotation is None:
            return qkv
        own, partner = self.rotation
        halves = qkv.view(len(qkv), 3, -1, *own.shape[-2:])
        return torch.addcmul(halves * own, halves.flip(-2), partner).view_as(qkv)


def absolute(backbone: Any, kind: str | None, packing: Packing, dtype: torch.dtype) -> Geometry:
    """The embeddings hold the positions."""
    return Geometry(packing, dtype)


def bucketed(backbone: Any, kind: str | None, packing: Packing, dtype: torch.dtype) -> Geometry:
    """MPNet's learnt bias for each range of distances."""
    buckets = backbone.encoder.relative_position_bucket(-_distances(packing))
    return Geometry(packing, dtype, backbone.encoder.relative_attention_bias(buckets).T.contiguous())


def rotary(backbone: Any, kind: str | None, packing: Packing, dtype: torch.dtype) -> Geometry:
    """ModernBERT's rotations, and the window of its local layers."""
    places = packing.cells % packing.longest
    cos, sin = backbone.rotary_emb(places.new_empty(0, dtype=dtype), places[None], kind)
    cos, sin = (angle.view(packing.tokens, 1, 2, -1) for angle in (cos, sin))
    sin = torch.cat([-sin[:, :, :1], sin[:, :, 1:]], 2)
    own = torch.stack([cos, cos, torch.ones_like(cos)], 1)
    partner = torch.stack([sin, sin, torch.zeros_like(sin)], 1)
    bias = None
    if kind == "sliding_attention":
        bias = (_distances(packing)[None].abs() > backbone.config.sliding_window).float() * _HIDDEN
    return Geometry(packing, dtype, bias, (own, partner))


def _distances(packing: Packing) -> Tensor:
    return torch.arange(1 - packing.longest, packing.longest, device=packing.indices.device)
