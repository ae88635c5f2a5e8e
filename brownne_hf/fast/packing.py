"""A padded batch's real tokens, laid end to end."""

import functools
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True, eq=False)
class Packing:
    """Row `r` of the batch owns tokens `starts[r]` up to `starts[r + 1]`."""

    source: Tensor
    """Each token's place in the flattened padded batch."""
    starts: Tensor
    mask: Tensor

    @classmethod
    def of(cls, attention_mask: Tensor) -> "Packing":
        """For a batch that is padded on the right."""
        mask = attention_mask.bool()
        starts = torch.nn.functional.pad(mask.sum(1).cumsum(0), (1, 0))
        return cls(mask.flatten().nonzero().flatten(), starts, mask)

    def rounded_up(self) -> "Packing":
        """With a few filler tokens at the end, which belong to no row.

        oneDNN generates code for each new matrix shape, which takes longer than a small product.
        """
        tokens = len(self.source)
        step = max(8, 2 ** tokens.bit_length() // 128)
        return Packing(torch.nn.functional.pad(self.source, (0, -tokens % step)), self.starts, self.mask)

    def pack(self, padded: Tensor) -> Tensor:
        return padded.flatten(0, 1).index_select(0, self.source)

    def pad(self, packed: Tensor) -> Tensor:
        """Back to (rows, longest, ...). The padding repeats real tokens, so it must be masked."""
        return packed[self._place]

    @functools.cached_property
    def _place(self) -> Tensor:
        return self.mask.flatten().cumsum(0).view(self.mask.shape) - 1
