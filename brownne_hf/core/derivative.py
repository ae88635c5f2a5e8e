"""The nonlocal derivative, gradient and Taylor approximant.

    D_v u(x) = E[(u(x + T v) - u(x)) / T],    T drawn from a density

Only values of `u` are needed, so `u` may be rough, or a black box. `fn` maps points of shape `(..., d)` to
values of shape `(...)`, or `(..., *out)` if it is vector-valued, and treats each point alone.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Literal, TypedDict, Unpack

import torch
from torch import Tensor

from .checks import as_points, check_whole, checked_values
from .densities import Density, check_density

Function = Callable[[Tensor], Tensor]

_DEFAULT_SAMPLES = 64
_POINTS_PER_CALL = 2**14
_NUMBERS_PER_CALL = 2**20


class Options(TypedDict, total=False):
    """How the expectation is computed; `nonlocal_derivative` explains each."""

    method: Literal["quadrature", "sample"]
    nodes: int | None
    chunk_size: int | None
    generator: torch.Generator | None


def nonlocal_derivative(
    fn: Function, x: Tensor, v: Tensor, *, density: Density, **options: Unpack[Options]
) -> Tensor:
    """The derivative of `fn` at `x` along `v`, in the shape of `fn(x)`.

    `x` and `v` have shape `(..., d)` and broadcast together. `v` is not normalised.

    Args:
        density: The law of the step, such as `ExponentialRectangle(10)`.
        method: "quadrature" (the default) is deterministic, and near exact on smooth functions. "sample"
            is unbiased on any function, with fresh steps for each point.
        nodes: Steps for each point. By default 64, or 32 for quadrature on a rectangle.
        chunk_size: The most points in one call of `fn`. Lower it if `fn` needs much memory for each.
        generator: A CPU generator for the random draws; by default torch's own.
    """
    x = as_points("x", x)
    x, v = torch.broadcast_tensors(x, _as_directions("v", v, x))
    quotients = _Quotients(fn, x, **options)
    v = v.reshape(quotients.x.shape)
    result = torch.empty_like(quotients.values)
    for point, _ in quotients.pairs(1, density):
        result[point] = quotients.mean(point, v[point], density)
    return result.reshape(x.shape[:-1] + result.shape[1:])


def nonlocal_gradient(
    fn: Function,
    x: Tensor,
    *,
    density: Density | Sequence[Density],
    directions: Tensor | None = None,
    random_directions: int | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """The derivatives of `fn` along the axes: shape `(..., d)`, or the Jacobian `(..., *out, d)`.

    Args:
        density: One density, or one for each direction.
        directions: A matrix V of shape `(k, d)` whose rows replace the axes. The result approximates
            `V @ grad`, and its last dimension is `k`.
        random_directions: Average `v * D_v fn` over this many vectors of random signs, fresh for each
            point. Since `E[v v^T] = I` this approximates the gradient, at a cost that is free of `d`.
        options: As for `nonlocal_derivative`.
    """
    x = as_points("x", x)
    if random_directions is None:
        result = _along_rows(_Quotients(fn, x, **options), density, directions)
    elif directions is None and isinstance(density, Density):
        check_whole("random_directions", random_directions, 1)
        result = _along_random_signs(_Quotients(fn, x, **options), density, random_directions)
    else:
        raise ValueError(f"random_directions={random_directions} needs a single density and no `directions`.")
    return result.reshape(x.shape[:-1] + result.shape[1:])


def nonlocal_taylor(
    fn: Function, x0: Tensor, *, density: Density | Sequence[Density], **options: Unpack[Options]
) -> Function:
    """The affine function `x -> fn(x0) + (x - x0) . nonlocal_gradient(fn, x0)` (Theorem 7).

    Its argument broadcasts against `x0`, and calling it does not call `fn`.
    """
    centre = as_points("x0", x0).clone()
    quotients = _Quotients(fn, centre, **options)
    out = quotients.values.shape[1:]
    value = quotients.values.reshape(centre.shape[:-1] + out)
    slope = _along_rows(quotients, density, None).reshape(*centre.shape[:-1], -1, centre.shape[-1])

    def approximant(x: Tensor) -> Tensor:
        offset = _as_directions("x", x, centre) - centre
        change = torch.einsum("...od,...d->...o", slope, offset.to(slope.dtype))
        return value + change.reshape(offset.shape[:-1] + out)

    return approximant


class _Quotients:
    """Mean difference quotients of `fn` about the points `x`, computed a bounded chunk at a time."""

    def __init__(
        self,
        fn: Function,
        x: Tensor,
        *,
        method: str = "quadrature",
        nodes: int | None = None,
        chunk_size: int | None = None,
        generator: torch.Generator | None = None,
    ) -> None:
        if method not in ("quadrature", "sample"):
            raise ValueError(f'method={method!r}: it must be "quadrature" or "sample".')
        for name, count in (("nodes", nodes), ("chunk_size", chunk_size)):
            if count is not None:
                check_whole(name, count, 1)
        self.fn, self.sampled, self.nodes, self.generator = fn, method == "sample", nodes, generator
        self.x = x.reshape(-1, x.shape[-1])
        chunks = self.x.split(chunk_size or _chunk_size(x.shape[-1]))
        self.values = torch.cat([self._call(points) for points in chunks])
        self.chunk_size = chunk_size or _chunk_size(max(x.shape[-1], self.values[0].numel()))

    def pairs(self, directions: int, density: Density) -> Iterator[tuple[Tensor, Tensor]]:
        """Indices of every pair of a point and a direction, as many at a time as fill a chunk."""
        check_density(density)
        total, stride = len(self.x) * directions, max(1, self.chunk_size // self._count(density))
        for first in range(0, total, stride):
            index = torch.arange(first, min(first + stride, total), device=self.x.device)
            yield index // directions, index % directions

    def mean(self, point: Tensor, v: Tensor, density: Density) -> Tensor:
        """The derivative at each indexed point, along its row of `v`."""
        x, base = self.x[point], self.values[point]
        _check_resolved(x, v, density)
        total = torch.zeros_like(base)
        for steps, weights in self._steps(len(x), density):
            moved = torch.addcmul(x[:, None], steps.to(x)[..., None], v[:, None])
            values = self._call(moved.flatten(0, 1)).unflatten(0, moved.shape[:2])
            factors = (weights / steps).to(base).expand(moved.shape[:2])
            total = total + torch.einsum("pn,pn...->p...", factors, values - base[:, None])
        return total

    def _count(self, density: Density) -> int:
        return self.nodes or (_DEFAULT_SAMPLES if self.sampled else density.default_nodes)

    def _steps(self, points: int, density: Density) -> Iterator[tuple[Tensor, Tensor | float]]:
        count, size = self._count(density), self.chunk_size // points
        if self.sampled:
            for first in range(0, count, size):
                yield density.sample((points, min(size, count - first)), self.generator), 1 / count
        else:
            steps, weights = density.quadrature(count)
            yield from zip(steps.split(size), weights.split(size), strict=True)

    def _call(self, points: Tensor) -> Tensor:
        values = checked_values(self.fn(points), points, scalar=False)
        # Counts and indicators have derivatives too, and half precision would overflow on 1 / t.
        return values.to(torch.promote_types(torch.promote_types(values.dtype, points.dtype), torch.float32))


def _along_rows(quotients: _Quotients, density: Density | Sequence[Density], rows: Tensor | None) -> Tensor:
    x = quotients.x
    if rows is not None:
        rows = _as_directions("directions", rows, x)
        if rows.ndim != 2:
            raise ValueError(
                f"directions has shape {tuple(rows.shape)}: it must be a matrix, one in each row."
            )
    count = x.shape[1] if rows is None else len(rows)
    densities = density if isinstance(density, Sequence) else [density] * count
    if len(densities) != count:
        raise ValueError(
            f"There are {len(densities)} densities for {count} directions: give one, or one each."
        )
    groups = defaultdict(list)
    for index, each in enumerate(densities):
        groups[each].append(index)

    result = quotients.values.new_empty(*quotients.values.shape, count)
    for each, indices in groups.items():
        members = torch.tensor(indices, device=x.device)
        for point, member in quotients.pairs(len(members), each):
            row = members[member]
            v = torch.nn.functional.one_hot(row, count).to(x) if rows is None else rows[row]
            result[point, ..., row] = quotients.mean(point, v, each)
    return result


def _along_random_signs(quotients: _Quotients, density: Density, count: int) -> Tensor:
    x, values = quotients.x, quotients.values
    result = values.new_zeros(*values.shape, x.shape[1])
    for point, _ in quotients.pairs(count, density):
        bits = torch.randint(2, (len(point), x.shape[1]), generator=quotients.generator, device="cpu")
        v = (2 * bits - 1).to(x)
        result.index_add_(
            0, point, torch.einsum("p...,pd->p...d", quotients.mean(point, v, density), v.to(values))
        )
    return result / count


def _chunk_size(numbers_per_point: int) -> int:
    return min(_POINTS_PER_CALL, math.ceil(_NUMBERS_PER_CALL / numbers_per_point))


def _as_directions(name: str, value: Tensor, x: Tensor) -> Tensor:
    v = as_points(name, value).to(x)
    if v.shape[-1] != x.shape[-1]:
        raise ValueError(
            f"{name} has shape {tuple(v.shape)}: its last dimension must be {x.shape[-1]}, as the points' is."
        )
    return v


@torch.no_grad()
def _check_resolved(x: Tensor, v: Tensor, density: Density) -> None:
    step = density.scale * v
    # Where rounding takes half of the step or more, the quotient says nothing about `fn`.
    lost = ((x + step - x - step).abs().amax(-1) * 2 >= step.abs().amax(-1)) & v.any(-1)
    if lost.any():
        raise ValueError(
            f"{density} takes steps of about {density.scale:.1e} times v, which {x.dtype} rounds away at "
            f"coordinates as large as {x[lost].abs().max():.3g}. Use a smaller n or a wider dtype."
        )
