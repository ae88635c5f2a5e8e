"""The methods of `minimize`. Each makes one descent for the starts in `rows`; `minimize` restarts it."""

import itertools
import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.quasirandom import SobolEngine

from .densities import Density, check_density
from .search import Search, lower, lowest


class FixedDescent:
    """The paper's method: follow a sampled nonlocal gradient of one density until it gives no descent.

    The paper names no step sizes, so a line search sets them, beginning from the last step's length.
    """

    restarts = 20

    def __init__(self, search: Search, density: Density) -> None:
        check_density(density)
        self.search, self.density = search, density

    def __call__(self, rows: Tensor, restart: int) -> None:
        search = self.search
        x, value = search.x[rows], search.fun[rows]
        if restart:
            points = search.at(rows, search.uniform(len(rows), 1, x.shape[1]))
            x, value = lowest(points, search.evaluate(rows, points))
        length = torch.full_like(value, self.density.scale)
        while len(rows):
            search.nit[rows] += 1
            width = search.width[rows]
            t = self.density.sample(tuple(x.shape), search.generator).to(x) * width
            t = torch.where(search.clip(x + t) == x + t, t, -t)
            downhill = -search.probe(rows, x, value, t).quotients.nan_to_num(0) * width**2
            step = downhill * (length / search.length(rows, downhill))[:, None]
            reached, value = search.line_search(rows, x, value, step, retreats=2)
            length = search.length(rows, reached - x)
            going = (length > search.tol) & search.in_budget(rows)
            rows, x, value, length = rows[going], reached[going], value[going], length[going]


class _State(NamedTuple):
    """The starts that are still descending, one in each row."""

    rows: Tensor
    x: Tensor
    value: Tensor
    scale: Tensor  # The rectangle's mean step, as a share of the region.
    known: Tensor  # The best point from before this descent.
    known_value: Tensor
    last_x: Tensor
    last_slope: Tensor
    inverse_hessian: Tensor


class NarrowingDescent:
    """Descent on a density that narrows from the whole region down to `tol`.

    It begins at the best point of a quasi-random survey. Each iteration samples one step for each axis
    from a rectangle and probes both ways, which gives a nonlocal gradient and curvature that ignore
    features finer than the rectangle. It then searches along the Newton step that they imply, and along
    a BFGS step, which follows oblique valleys. The next rectangle is as wide as half of the move made.
    (Narrowing a difference stencil under BFGS is known as implicit filtering.)

    Restarts take turns: one surveys afresh, and the next widens the density around the best point.
    """

    restarts = 2

    def __init__(self, search: Search) -> None:
        self.search = search
        starts, d = search.x.shape
        self.sequence = SobolEngine(d)
        self.shift = search.uniform(starts, 1, d)
        self.survey_size = 16 * d - 8
        self.widest = min(self.survey_size ** (-1 / d), 0.5)

    def __call__(self, rows: Tensor, restart: int) -> None:
        search = self.search
        known, known_value = search.x[rows], search.fun[rows]
        scale = torch.full_like(known_value, self.widest)
        if restart == 0:
            (x, value), grace = lower(known, known_value, *self._survey(rows)), math.inf
        elif restart % 2:
            (x, value), grace = self._survey(rows), 0
        else:
            (x, value), grace = (known, known_value), 2
            scale = scale / 4 ** search.uniform(len(rows))
        no_model = x.new_zeros(*x.shape, x.shape[1])
        state = _State(rows, x, value, scale, known, known_value, x, torch.zeros_like(x), no_model)

        for iteration in itertools.count():
            going = (state.scale > search.tol) & search.in_budget(state.rows)
            if iteration >= grace:
                # A restart that is heading for the known minimum would only find it again.
                near = search.length(state.rows, state.x - state.known) < state.scale
                going &= ~near | (state.value < state.known_value)
            if not going.any():
                return
            state = self._iterate(_State(*(field[going] for field in state)))

    def _survey(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        search = self.search
        shares = (
            self.sequence.draw(self.survey_size, dtype=torch.float64).to(search.x) + self.shift[rows]
        ) % 1
        points = search.at(rows, shares)
        return lowest(points, search.evaluate(rows, points))

    def _iterate(self, state: _State) -> _State:
        search, (rows, x, value, scale, *_) = self.search, state
        search.nit[rows] += 1
        width, d = search.width[rows], x.shape[1]
        t = (1 + search.uniform(*x.shape)) / 1.5 * scale[:, None] * width
        ahead, behind = search.probe(rows, x, value, t), search.probe(rows, x, value, -t)

        # The parabola through the three points on each axis, or the line through two where one is missing.
        curvature = 2 * (ahead.quotients - behind.quotients) / (ahead.steps - behind.steps)
        one_sided = ahead.quotients.nan_to_num(0) + behind.quotients.nan_to_num(0)
        gradient = torch.where(curvature.isfinite(), ahead.quotients - curvature * ahead.steps / 2, one_sided)
        newton = torch.where(curvature > 0, -gradient / curvature, -2 * t * gradient.sign())

        best = lower(x, value, *lower(*ahead.lowest, *behind.lowest))
        best = lower(*best, *search.line_search(rows, x, value, newton.clamp(-2 * t, 2 * t), retreats=0))
        if d > 1:
            # BFGS works in shares of the region, on the coordinates that no bound holds back.
            free = torch.where(gradient > 0, x > search.low, x < search.high)
            slope = gradient * width * free
            moved = ((x - state.last_x) / width).nan_to_num(0)
            inverse = _bfgs(state.inverse_hessian, moved, (slope - state.last_slope) * free)
            step = -torch.einsum("rij,rj->ri", inverse, slope) * width * free
            best = lower(*best, *search.line_search(rows, x, value, step, retreats=2))
            state = state._replace(last_x=x, last_slope=slope, inverse_hessian=inverse)

        narrowing = (search.length(rows, best[0] - x) / 2 / scale).clamp(1 / 8, 1)
        # With more axes a short move is weaker evidence that the minimum is close.
        return state._replace(x=best[0], value=best[1], scale=scale * narrowing ** (d**-0.5))


def _bfgs(inverse: Tensor, move: Tensor, change: Tensor) -> Tensor:
    """Update each inverse Hessian (zero until its first update), unless the curvature seen is negative."""
    s, y = move[:, :, None], change[:, :, None]
    sy = s.mT @ y
    first = torch.eye(s.shape[1]).to(s) * sy / (y.mT @ y)
    start = torch.where(inverse.any((1, 2), keepdim=True), inverse, first)
    hy = start @ y
    updated = start + ((1 + y.mT @ hy / sy) * s * s.mT - hy * s.mT - s * hy.mT) / sy
    return torch.where((sy > 0) & updated.isfinite().all((1, 2), keepdim=True), updated, inverse)
