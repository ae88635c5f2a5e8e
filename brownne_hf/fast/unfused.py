"""What a CPU without numba runs: plain torch, with the kernels' own masks and noise, so results are alike."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from brownne_hf.core import activation, noise

from .geometry import Geometry
from .weights import Norm

add_noise = activation.add_noise
gelu = F.gelu

# The kernels lay out each key's weights for a multiple of this many queries.
PADDING = 16


def dropout(x: Tensor, rate: float, index: Tensor | None = None) -> Tensor:
    """`index` is each element's place in the stream of noise, if not its place in `x`."""
    if not rate:
        return x
    index = torch.arange(x.numel()).view(x.shape) if index is None else index
    return x * (noise.random_bits(noise.draw_keys(1), index) >= int(rate * (2**32 - 1))) / (1 - rate)


def attend(qkv: Tensor, geometry: Geometry, heads: int, rate: float, first_only: bool) -> Tensor:
    packing, queries = geometry.packing, slice(1 if first_only else None)
    query, key, value = packing.pad(qkv).float().unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4)
    scores = query[:, :, queries] @ key.mT / math.sqrt(key.shape[-1]) + geometry.mask[:, :, queries]
    keys, places = packing.lengths.view(-1, 1, 1, 1), torch.arange(packing.longest)
    lanes = PADDING if first_only else keys + -keys % PADDING
    sizes = keys * lanes
    first = torch.arange(heads).view(-1, 1, 1) * sizes.sum() + sizes.cumsum(0) - sizes
    weights = dropout(scores.softmax(-1), rate, first + places * lanes + places[queries, None])
    mixed = (weights @ value).transpose(1, 2).to(qkv.dtype)
    return mixed.flatten(1) if first_only else packing.pack(mixed)


def add_and_normalise(update: Tensor, residual: Tensor, norm: Norm, rate: float) -> Tensor:
    return norm(residual + dropout(update, rate))
