"""`minimize`: nonlocal gradient descent from a function's values alone."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from .checks import as_points, check_positive, check_whole
from .densities import Density, LinearRectangle
from .descent import FixedDescent, NarrowingDescent
from .search import Search

Bounds = Sequence[tuple[float | None, float | None]] | Tensor

# Each start keeps a few d x d matrices, and a survey of some 16 d points.
_MOST_MATRIX_ENTRIES = 2**24


@dataclass(frozen=True)
class MinimizeResult:
    """What each start found. `x` has the shape of `x0`, and the others have one entry for each start."""

    x: Tensor
    """The lowest point evaluated."""
    fun: Tensor
    """Its value; infinite if `fn` gave no finite one."""
    nfev: Tensor
    """Points evaluated."""
    nit: Tensor
    """Gradients estimated."""
    success: Tensor
    """Whether the search ended at a finite value with budget to spare. It proves no global minimum."""


@torch.no_grad()
def minimize(
    fn: Callable[..., Tensor],
    x0: Tensor | Sequence[Any],
    args: tuple[Any, ...] = (),
    *,
    bounds: Bounds | None = None,
    method: Literal["narrowing", "paper"] = "narrowing",
    density: Density | None = None,
    restarts: int | None = None,
    maxfev: int | None = None,
    tol: float = 1e-6,
    start_args: tuple[Tensor, ...] = (),
    chunk_size: int = 4096,
    generator: torch.Generator | None = None,
) -> MinimizeResult:
    """Minimise `fn` from each start in `x0`, of shape `(d,)` or `(..., d)`. The starts are independent.

    `fn(points, *start_args, *args)` maps points of shape `(m, d)` to values of shape `(m,)`. It need not
    be differentiable or continuous, and NaN counts as infinitely bad. Steps, `density` and `tol` are in
    shares of the box's sides, so the units of `x` and of `fn` do not matter.

    Args:
        bounds: A `(low, high)` pair for each coordinate, or one for all. `fn` is never called outside
            them. None leaves a side open; the search then begins within `max(1, |x0|)` of the start.
        method: "narrowing" surveys the box, then narrows the density from coarse to fine. "paper" keeps
            one density, and restarts from a random point when it gives no descent.
        density: For "paper" alone; `LinearRectangle(100)` by default.
        restarts: Stop once this many restarts in a row have found nothing better: by default 2, or 20 for
            "paper". Raise it for a function with many deep minima.
        maxfev: The most evaluations for each start; `2000 * d` by default.
        tol: A descent ends when its steps are this short.
        start_args: Tensors whose leading dimensions match the starts, to give each start its own problem.
            `fn` receives the row that belongs to each point.
        chunk_size: The most points in one call of `fn`.
        generator: A CPU generator for the random draws; by default torch's own.
    """
    x0 = as_points("x0", x0)
    batch, d = x0.shape[:-1], x0.shape[-1]
    starts = x0.reshape(-1, d)
    maxfev = 2000 * d if maxfev is None else maxfev
    check_whole("maxfev", maxfev, 1)
    check_whole("chunk_size", chunk_size, 1)
    check_positive("tol", tol)
    if len(starts) * d * d > _MOST_MATRIX_ENTRIES:
        raise ValueError(
            f"x0 has shape {tuple(x0.shape)}: starts * d^2 must be at most {_MOST_MATRIX_ENTRIES:,}. "
            "Pass fewer starts at a time, or give nonlocal_gradient(..., random_directions=k) to a torch "
            "optimiser."
        )
    own = [_per_start(each, batch) for each in start_args]
    search = Search(
        lambda rows, points: fn(points, *(each[rows] for each in own), *args),
        starts,
        *_box(bounds, starts),
        maxfev=maxfev,
        tol=tol,
        chunk_size=chunk_size,
        generator=generator,
    )
    descend = _descent(method, search, density)
    restarts = descend.restarts if restarts is None else restarts
    check_whole("restarts", restarts, 0)
    _descend_and_restart(search, descend, restarts)
    success = (search.nfev < maxfev) & search.fun.isfinite()
    per_start = (each.reshape(batch) for each in (search.fun, search.nfev, search.nit, success))
    return MinimizeResult(search.x.reshape(x0.shape), *per_start)


def _descend_and_restart(search: Search, descend: Callable[[Tensor, int], None], restarts: int) -> None:
    rows = torch.arange(len(search.x), device=search.x.device)
    search.evaluate(rows, search.x[:, None].clone())
    fruitless = torch.zeros_like(rows)
    for restart in itertools.count():
        before = search.x[rows]
        descend(rows, restart)
        # Polishing the minimum that is already known is not a find.
        found = search.length(rows, search.x[rows] - before) > 100 * search.tol
        fruitless = torch.where(found | (restart == 0), 0, fruitless + 1)
        going = (fruitless < restarts) & search.in_budget(rows) & search.width[rows].any(-1)
        rows, fruitless = rows[going], fruitless[going]
        if not len(rows):
            return


def _descent(method: str, search: Search, density: Density | None) -> FixedDescent | NarrowingDescent:
    if method == "paper":
        return FixedDescent(search, density or LinearRectangle(100))
    if method != "narrowing":
        raise ValueError(f'method={method!r}: it must be "narrowing" or "paper".')
    if density is not None:
        raise ValueError(f'density={density}: narrowing sets its own. To fix one, pass method="paper".')
    return NarrowingDescent(search)


def _per_start(tensor: Tensor, batch: torch.Size) -> Tensor:
    if tensor.shape[: len(batch)] != batch:
        raise ValueError(
            f"start_args holds shape {tuple(tensor.shape)}: it must begin with the starts' shape, "
            f"{tuple(batch)}. What all starts share goes in `args`."
        )
    return tensor.reshape(batch.numel(), *tensor.shape[len(batch) :])


def _box(bounds: Bounds | None, starts: Tensor) -> tuple[Tensor, Tensor]:
    d = starts.shape[1]
    try:
        pairs = [
            (-math.inf if low is None else float(low), math.inf if high is None else float(high))
            for low, high in ([(None, None)] if bounds is None else bounds)
        ]
        low, high = starts.new_tensor(pairs).expand(d, 2).T
    except (TypeError, ValueError, RuntimeError):
        raise ValueError(
            f"bounds={bounds!r}: it must list {d} (low, high) pairs, or one for all, such as [(0, 1)]."
        ) from None
    if not (low <= high).all():
        raise ValueError(f"bounds={bounds!r}: each pair must be (low, high), with low <= high.")
    outside = ((starts < low) | (starts > high)).any(-1)
    if outside.any():
        raise ValueError(
            f"x0={starts[outside][0].tolist()} lies outside bounds={bounds!r}: start inside them."
        )
    return low, high
