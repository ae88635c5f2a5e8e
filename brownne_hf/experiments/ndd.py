"""The nonlocal derivative's convergence on a quadratic (Figure 1), and its variance on Brownian paths."""

from dataclasses import dataclass
from typing import Any, Literal

import torch
from matplotlib.figure import Figure
from torch import Tensor
from tqdm import tqdm

from ..core import BrownianPath, ExponentialRectangle, LinearRectangle, nonlocal_derivative
from ..core.activation import derivative_variance
from ..core.checks import check_whole
from .report import CommonSettings, Report, panels

_METHODS: tuple[Literal["quadrature", "sample"], ...] = ("quadrature", "sample")
_BROWNIAN_N = range(1, 13)
_BROWNIAN_V = (1.0, -0.25)


@dataclass(frozen=True, kw_only=True)
class Settings(CommonSettings):
    """Check the nonlocal derivative on a quadratic and on Brownian paths."""

    dimension: int = 50
    """The quadratic's dimension."""
    points: int = 250
    """Random points at which to differentiate it."""
    max_n: int = 500
    """The narrowest linear rectangle; n runs from 2 to this."""
    paths: int = 4000
    """Brownian paths to simulate."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_whole("--dimension", self.dimension, 1, 5000)
        check_whole("--points", self.points, 1, 50_000)
        check_whole("--max_n", self.max_n, 2, 100_000)
        check_whole("--paths", self.paths, 2, 1_000_000)


def run(settings: Settings) -> Report:
    generator = torch.Generator().manual_seed(settings.seed)
    convergence, brownian = _convergence(settings, generator), _brownian_variance(settings, generator)
    ratios = [row["simulated"] / row["theorem"] for row in brownian]
    summary = [
        f"Mean error at n={settings.max_n}: {convergence['quadrature'][-1]:.2e} by quadrature, "
        f"{convergence['sample'][-1]:.2e} by sampling",
        f"Variance on Brownian paths: {min(ratios):.3f} to {max(ratios):.3f} times Theorem 14's",
    ]
    results = {"convergence": convergence, "brownian_variance": brownian}
    return Report(results, _draw(settings, convergence, brownian), summary)


def _convergence(settings: Settings, generator: torch.Generator) -> dict[str, list[float]]:
    def normal(*shape: int) -> Tensor:
        return torch.randn(*shape, settings.dimension, generator=generator, dtype=torch.float64)

    a, b, x, v = normal(settings.dimension), normal(), normal(settings.points), normal()
    a, v = (a + a.T) / 2, v / v.norm()
    exact = (x @ a + b) @ v

    def quadratic(points: Tensor) -> Tensor:
        return torch.linalg.vecdot(points @ a, points) / 2 + points @ b

    errors: dict[str, list[float]] = {name: [] for name in ("n", *_METHODS)}
    for n in tqdm(range(2, settings.max_n + 1), desc="quadratic"):
        errors["n"].append(n)
        for method in _METHODS:
            estimate = nonlocal_derivative(
                quadratic, x, v, density=LinearRectangle(n), method=method, nodes=16, generator=generator
            )
            errors[method].append((estimate - exact).abs().mean().item())
    return errors


def _brownian_variance(settings: Settings, generator: torch.Generator) -> list[dict[str, float]]:
    x = torch.tensor([0.1], dtype=torch.float64)
    rows = []
    for n, v in tqdm([(n, v) for v in _BROWNIAN_V for n in _BROWNIAN_N], desc="Brownian paths"):
        path = BrownianPath(settings.paths, extent=2.0, levels=n + 14, generator=generator)
        slopes = nonlocal_derivative(path, x, x.new_tensor([v]), density=ExponentialRectangle(n))
        rows.append({"n": n, "v": v, "simulated": slopes.var().item(), "theorem": derivative_variance(n, v)})
    return rows


def _draw(settings: Settings, convergence: dict[str, list[float]], brownian: list[Any]) -> Figure:
    figure, (left, right) = panels(1, 2)
    left.semilogy(convergence["n"], convergence["quadrature"], linewidth=4, alpha=0.5, label="quadrature")
    left.semilogy(convergence["n"], convergence["sample"], "--", label="sampling")
    left.set(title=f"Quadratic in {settings.dimension} dimensions", xlabel="n (linear rectangle)")
    left.set(ylabel=f"mean absolute error at {settings.points} points")
    for colour, v in enumerate(_BROWNIAN_V):
        theorem, simulated = (
            [row[key] for row in brownian if row["v"] == v] for key in ("theorem", "simulated")
        )
        right.semilogy(_BROWNIAN_N, theorem, f"C{colour}-", label=f"Theorem 14, v = {v:g}")
        right.semilogy(_BROWNIAN_N, simulated, f"C{colour}o", label=f"{settings.paths:,} paths, v = {v:g}")
    right.set(
        title="Brownian motion", xlabel="n (exponential rectangle)", ylabel="variance of the derivative"
    )
    left.legend()
    right.legend()
    return figure
