"""A batch's real tokens, laid end to end. It is worked out on the host, so nothing waits for the device."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor


def send(array: np.ndarray, device: torch.device) -> Tensor:
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


@dataclass(frozen=True, eq=False)
class Packing:
    """The map between `tokens` in a line and the cells of a padded grid, `rows` by `longest`.

    All three sizes are rounded up, because oneDNN, MPS and CUDA graphs each prepare anew for every shape.
    The real rows and tokens come first. Filler tokens and padding cells copy one another, so their values
    are finite and their gradients zero.
    """

    tokens: int
    rows: int
    longest: int
    indices: Tensor
    """Where each row starts and the last ends; then each token's cell; then each cell's token."""

    @classmethod
    def of(cls, lengths: np.ndarray, device: torch.device) -> "Packing":
        real = int(lengths.sum())
        tokens, rows, longest = _sizes(real + 1, len(lengths), int(lengths.max()), device)
        tokens = min(tokens, rows * longest)
        bounds = np.zeros(rows + 1, np.int64)
        bounds[1 : len(lengths) + 1] = lengths
        filled = (np.arange(longest) < bounds[1:, None]).ravel()
        cells, owners = np.full(tokens, filled.argmin()), np.full(filled.size, tokens - 1)
        cells[:real], owners[filled] = filled.nonzero()[0], np.arange(real)
        return cls(tokens, rows, longest, send(np.concatenate([bounds.cumsum(), cells, owners]), device))

    @functools.cached_property
    def starts(self) -> Tensor:
        """Row `r` owns tokens `starts[r]` up to `starts[r + 1]`."""
        return self.indices[: self.rows + 1]

    @functools.cached_property
    def cells(self) -> Tensor:
        return self.indices[self.rows + 1 : self.rows + 1 + self.tokens]

    @functools.cached_property
    def owners(self) -> Tensor:
        return self.indices[self.rows + 1 + self.tokens :]

    @functools.cached_property
    def lengths(self) -> Tensor:
        return self.starts[1:] - self.starts[:-1]

    @functools.cached_property
    def mask(self) -> Tensor:
        """Which cells are real."""
        return torch.arange(self.longest, device=self.indices.device) < self.lengths[:, None]

    def pad(self, packed: Tensor) -> Tensor:
        """From (tokens, width) to (rows, longest, width). What reads the padding must mask it."""
        return _Rearrange.apply(packed, self.owners, self.cells).view(self.rows, self.longest, -1)

    def pack(self, padded: Tensor) -> Tensor:
        return _Rearrange.apply(padded.reshape(self.rows * self.longest, -1), self.cells, self.owners)

    def first(self, packed: Tensor) -> Tensor:
        """Each row's first token."""
        return packed.index_select(0, self.owners[:: self.longest])

    def mean(self, packed: Tensor) -> Tensor:
        """Of each row's tokens, in fp32."""
        total = (self.pad(packed) * self.mask[..., None]).sum(1, dtype=torch.float32)
        return total / self.lengths.clamp(min=1)[:, None]


def _sizes(tokens: int, rows: int, longest: int, device: torch.device) -> tuple[int, int, int]:
    """They depend on the batch alone, not on earlier ones: a device's dropout masks follow the shapes."""
    if device.type == "cpu":
        return _round_up(tokens, 8, 64), rows, _round_up(longest, 8, 64)
    return _round_up(tokens, 128, 4), _round_up(rows, 8, 2), _round_up(longest, 64, 2)


def _round_up(size: int, least_step: int, steps_per_doubling: int) -> int:
    step = max(least_step, 2 ** size.bit_length() // (2 * steps_per_doubling))
    return size + -size % step


class _Rearrange(torch.autograd.Function):
    """`x[index]`, whose backward pass is another look-up in place of a scattered sum."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, index: Tensor, inverse: Tensor) -> Tensor:
        ctx.inverse = inverse
        return x.index_select(0, index)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return grad.index_select(0, ctx.inverse), None, None
