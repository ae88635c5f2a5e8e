"""What every method of `minimize` shares: the box, the budget, the best points, probes and line searches.

All starts advance together, so that one call of `fn` serves them all. `rows` names the starts that take
part in an operation, and every other tensor argument has one row for each of them.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from .checks import checked_values

_LONGEST_LINE_SEARCH = 30


class Probe(NamedTuple):
    quotients: Tensor  # One for each axis; NaN where the step or the value is missing.
    steps: Tensor
    lowest: tuple[Tensor, Tensor]


class Search:
    """Evaluates `fn(rows, points)` inside the box and the budget, and remembers each start's best point."""

    def __init__(
        self,
        fn: Callable[[Tensor, Tensor], Tensor],
        x0: Tensor,
        low: Tensor,
        high: Tensor,
        *,
        maxfev: int,
        tol: float,
        chunk_size: int,
        generator: torch.Generator | None,
    ) -> None:
        self.fn, self.low, self.high = fn, low, high
        self.maxfev, self.tol, self.chunk_size, self.generator = maxfev, tol, chunk_size, generator
        # Lengths are measured against a region: the box, whose open sides are closed near the start.
        bounded, reach = (high - low).isfinite(), x0.abs().clamp(min=1)
        self.corner = torch.where(bounded, low, (x0 - reach).clamp(min=low))
        self.width = torch.where(bounded, high, (x0 + reach).clamp(max=high)) - self.corner
        self.x = x0.clone()
        self.fun = torch.full_like(x0[:, 0], math.inf)
        self.nfev = torch.zeros_like(self.fun, dtype=torch.long)
        self.nit = torch.zeros_like(self.nfev)

    def in_budget(self, rows: Tensor) -> Tensor:
        return self.nfev[rows] < self.maxfev

    def uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self.generator, dtype=torch.float64, device="cpu").to(self.x)

    def clip(self, points: Tensor) -> Tensor:
        return points.clamp(self.low, self.high)

    def at(self, rows: Tensor, shares: Tensor) -> Tensor:
        """The points of the region that lie at `shares`, of shape `(r, k, d)`, along its sides."""
        return self.clip(self.corner[rows, None] + self.width[rows, None] * shares)

    def length(self, rows: Tensor, step: Tensor) -> Tensor:
        """The largest share of the region that a step covers along any axis."""
        return (step / self.width[rows]).nan_to_num(0).abs().amax(-1)

    def evaluate(self, rows: Tensor, points: Tensor, wanted: Tensor | None = None) -> Tensor:
        """Values `(r, k)` at points `(r, k, d)`: infinite where unwanted, over budget, or NaN."""
        values = torch.full_like(points[..., 0], math.inf)
        wanted = torch.ones_like(values, dtype=torch.bool) if wanted is None else wanted
        wanted = wanted & (self.nfev[rows, None] + wanted.cumsum(1) <= self.maxfev)
        places = wanted.nonzero()
        for first in range(0, len(places), self.chunk_size):
            row, column = places[first : first + self.chunk_size].T
            chunk = points[row, column]
            values[row, column] = checked_values(self.fn(rows[row], chunk), chunk, scalar=True).to(values)
        values = values.masked_fill(values.isnan(), math.inf)
        self.nfev[rows] += wanted.sum(1)
        self.x[rows], self.fun[rows] = lower(self.x[rows], self.fun[rows], *lowest(points, values))
        return values

    def probe(self, rows: Tensor, x: Tensor, value: Tensor, t: Tensor) -> Probe:
        """Step by `t` along each axis in turn, as far as the box allows."""
        points = self.clip(x[:, None] + torch.diag_embed(t))
        taken = points.diagonal(dim1=1, dim2=2) - x
        values = self.evaluate(rows, points, taken != 0)
        quotients = ((values - value[:, None]) / taken).nan_to_num(math.nan, math.nan, math.nan)
        return Probe(quotients, taken, lowest(points, values))

    def line_search(
        self, rows: Tensor, x: Tensor, value: Tensor, step: Tensor, retreats: int
    ) -> tuple[Tensor, Tensor]:
        """The lowest point found along `step`, which is `x` if none is lower, and its value.

        A step that descends is doubled for as long as that helps. One that does not is quartered until it
        does, at most `retreats` times.
        """
        best, best_value = x, value
        going = torch.ones_like(value, dtype=torch.bool)
        for attempt in range(_LONGEST_LINE_SEARCH):
            point = self.clip(x + step)
            going = going & (point != best).any(-1) & point.isfinite().all(-1)
            if not going.any():
                break
            reached = self.evaluate(rows, point[:, None], going[:, None])[:, 0]
            fell = reached < best_value
            if attempt == 0:
                advancing = fell
            best, best_value = lower(best, best_value, point, reached)
            going = going & torch.where(advancing, fell, ~fell & (attempt < retreats))
            step = torch.where(advancing[:, None], step * 2, step / 4)
        return best, best_value


def lowest(points: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's lowest point and its value."""
    value, column = values.min(1)
    return points.take_along_dim(column[:, None, None], 1)[:, 0], value


def lower(x: Tensor, value: Tensor, other: Tensor, other_value: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's lower point of two, and its value. A tie keeps the first."""
    return torch.where((other_value < value)[:, None], other, x), torch.minimum(value, other_value)
