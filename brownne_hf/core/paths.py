"""Sample paths of two-sided Brownian motion, as functions that can be called anywhere, in any order."""

import math

import torch
from torch import Tensor

from . import noise
from .checks import check_positive, check_whole


class BrownianPath:
    """One path `W`, or `paths` independent ones, with `W(0) = 0` and `Var(W(x) - W(y)) = |x - y|`.

    Calling it maps points of shape `(..., 1)` to shape `(...)`, or to `(..., paths)`, so it can be handed
    to `nonlocal_derivative` and `minimize` as it is.

    This is Levy's construction: a random line on each side of zero, plus `levels` rows of tents, each row
    half as wide as the last. A tent's height is a hash of its place, so no part of the path is stored. The
    law is exact on a grid of spacing `extent / 2^levels`, about 1e-9 by default, and the path is straight
    between grid points. It is defined for `|x| <= extent`.
    """

    def __init__(
        self,
        paths: int | None = None,
        *,
        extent: float = 1024.0,
        levels: int = 40,
        generator: torch.Generator | None = None,
    ) -> None:
        if paths is not None:
            check_whole("paths", paths, 1)
        check_positive("extent", extent)
        check_whole("levels", levels, 0, 52)
        self.paths, self.extent, self.levels = paths, extent, levels
        self._keys = torch.randint(2**53, 2**62, (levels + 1, paths or 1), generator=generator, device="cpu")

    def __call__(self, x: Tensor) -> Tensor:
        if x.shape[-1:] != (1,):
            raise ValueError(
                f"x has shape {tuple(x.shape)}: a path takes shape (..., 1), so pass x[..., None]."
            )
        if not (x.abs() <= self.extent).all():
            raise ValueError(f"x reaches {x.abs().max():g}, beyond extent={self.extent:g}: raise `extent`.")
        line_keys, *tent_keys = self._keys.to(x.device)
        place = x.double() / self.extent
        total = place.abs() * _normal(line_keys, (place < 0).long())
        for level, keys in enumerate(tent_keys):
            cell = place.floor()
            tent = 0.5 - (place - cell - 0.5).abs()
            total = total + tent * 2 ** (-level / 2) * _normal(keys, cell.long())
            place = place * 2
        values = (total * math.sqrt(self.extent)).to(torch.result_type(x, 1.0))
        return values if self.paths else values[..., 0]


def _normal(keys: Tensor, cell: Tensor) -> Tensor:
    # Neighbouring points share their wide tents, which are then drawn once.
    cells, inverse = cell[..., 0].unique(return_inverse=True)
    # The cell goes into the key, because a stream's index has only 32 bits.
    bits = noise.random_bits(keys + cells[:, None], cell.new_zeros(()))
    return torch.special.ndtri((bits.double() + 0.5) * 2.0**-32)[inverse]
