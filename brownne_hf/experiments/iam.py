"""Recovering the position of a disc from its image, by the values of a rough objective alone."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor
from tqdm import tqdm

from ..core import LinearRectangle, minimize
from ..core.checks import check_whole
from .disc import Disc, Mismatch
from .report import CommonSettings, Report, panels
from .trace import TOLERANCE, Trace, evaluations_to_tolerance

_SWEEP_N = (2, 5, 10, 20, 50, 100, 200, 500, 1000)
_PIXELS_AT_ONCE = 2**24
_PAPERS_FIGURES = {"mean_iterations": ("Iterations", 15_000), "mean_relative_error": ("Relative error", 0.1)}


@dataclass(frozen=True, kw_only=True)
class Settings(CommonSettings):
    """Find a translating disc from its image, on the diagonal and in the plane."""

    runs: int = 1000
    """Random pairs of a start and a target, for the default method."""
    sweep_runs: int = 200
    """The same for the paper's method at each n; never more than --runs."""
    image_size: int = 128
    """Pixels on a side."""
    radius: float = 0.1
    """The disc's radius, as a share of the side."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_whole("--runs", self.runs, 1, 10_000_000)
        check_whole("--sweep_runs", self.sweep_runs, 1)
        check_whole("--image_size", self.image_size, 8, 1024)
        if not 0 < self.radius < 0.5:
            raise ValueError(f"--radius={self.radius}: to move in view, it must be above 0 and below 0.5.")


def run(settings: Settings) -> Report:
    disc = Disc(settings.image_size, settings.radius)
    sweep_runs = min(settings.runs, settings.sweep_runs)
    with tqdm(total=2 * settings.runs + len(_SWEEP_N) * sweep_runs, desc="disc", unit="run") as progress:
        diagonal, plane = (_solve(disc, d, settings.runs, settings.seed, progress) for d in (1, 2))
        sweep = [
            {"n": n}
            | _solve(disc, 1, sweep_runs, settings.seed, progress, method="paper", density=LinearRectangle(n))
            for n in _SWEEP_N
        ]
    rows = {
        "Diagonal": diagonal,
        "Plane": plane,
        "Diagonal, the paper's method at n=100": sweep[_SWEEP_N.index(100)],
    }
    summary = [
        f"{name}: {row['success_rate']:.1%} of {row['runs']:,} runs end within {TOLERANCE:g}, "
        f"after {row['mean_evaluations']:.1f} images on average; "
        f"mean relative error {row['mean_relative_error']:.1g}"
        for name, row in rows.items()
    ]
    summary.append("The paper reports a relative error of about 0.1, after about 15,000 iterations.")
    results = {**diagonal, "plane": plane, "paper_method": sweep}
    return Report(results, _draw(disc, settings.seed, diagonal, sweep), summary)


def _solve(disc: Disc, d: int, runs: int, seed: int, progress: tqdm, **options: Any) -> dict[str, Any]:
    generator = torch.Generator().manual_seed(seed)
    problems = torch.rand(runs, 2, d, generator=generator, dtype=torch.float64)
    scores = []
    for group in problems.split(min(1024, _PIXELS_AT_ONCE // disc.size**2)):
        start, truth = group.unbind(1)
        trace, index = Trace(Mismatch(disc, disc.render(truth))), torch.arange(len(group))
        result = minimize(trace, start, bounds=[(0, 1)], start_args=(index,), generator=generator, **options)
        error = (result.x - truth).norm(dim=-1)
        first = evaluations_to_tolerance(trace.errors(truth))
        scores.append(torch.stack([error, error / truth.norm(dim=-1), result.nfev, result.nit, first]))
        progress.update(len(group))
    error, relative_error, evaluations, iterations, first = torch.cat(scores, dim=1)
    median_first = first.median().item()
    return {
        "runs": runs,
        "success_rate": (error <= TOLERANCE).double().mean().item(),
        # The target is an image too.
        "mean_evaluations": evaluations.mean().item() + 1,
        "median_evaluations_to_tolerance": median_first if math.isfinite(median_first) else None,
        "mean_iterations": iterations.mean().item(),
        "mean_error": error.mean().item(),
        "mean_relative_error": relative_error.mean().item(),
    }


def _draw(disc: Disc, seed: int, diagonal: dict[str, Any], sweep: list[dict[str, Any]]) -> Figure:
    figure, axes = panels(2, 3)
    generator = torch.Generator().manual_seed(seed)
    _draw_manifold(axes[0], disc)
    _draw_roughness(axes[1], disc)
    _draw_diagonal_descent(axes[2], disc, generator)
    _draw_plane_descent(axes[3], disc, generator)
    for axis, (key, (name, papers)) in zip(axes[4:], _PAPERS_FIGURES.items(), strict=True):
        axis.loglog(_SWEEP_N, [row[key] for row in sweep], "o-", label="the paper's method")
        axis.axhline(diagonal[key], color="C1", linestyle="--", label="narrowing (no fixed n)")
        axis.plot([100, _SWEEP_N[-1]], [papers] * 2, "k:", label="as the paper reports")
        axis.set(title=f"{name} on the diagonal", xlabel="n (linear rectangle)", ylabel=key.replace("_", " "))
        axis.legend()
    return figure


def _draw_manifold(axis: Axes, disc: Disc) -> None:
    theta = torch.linspace(0, 1, 5, dtype=torch.float64)[:, None]
    axis.imshow(disc.render(theta).amax(0).numpy(), cmap="gray", extent=(0, 1, 1, 0))
    for each in theta[:, 0].tolist():
        centre = disc.radius + each * (1 - 2 * disc.radius)
        axis.text(centre, centre, f"{each:g}", color="C3", ha="center", va="center")
    axis.set(title=r"Five images $I_\theta$ of the manifold, overlaid", xticks=[], yticks=[])


def _draw_roughness(axis: Axes, disc: Disc) -> None:
    gap = torch.logspace(-4, -0.5, 40, dtype=torch.float64)
    for size in (disc.size // 4, disc.size, disc.size * 4):
        finer = Disc(size, disc.radius)
        mismatch = Mismatch(finer, finer.render(gap.new_tensor([[0.3]])))
        distance = torch.cat([mismatch(0.3 + each.view(1, 1), torch.tensor([0])) for each in gap])
        axis.loglog(gap, distance / size / gap, label=f"{size} pixels")
    # Shifted by s, a disc of radius r uncovers and covers an area of 4 r s in all.
    area_per_gap = 4 * disc.radius * math.sqrt(2) * (1 - 2 * disc.radius)
    axis.loglog(gap, (area_per_gap / gap).sqrt(), "k:", label=r"no pixels: $C\,h^{-1/2}$")
    axis.set(title="The difference quotient grows, down to a pixel", xlabel="$h$")
    axis.set(ylabel=r"$\|I_{\theta+h} - I_\theta\| \,/\, h$ (root mean square)")
    axis.legend()


def _descend(disc: Disc, start: list[float], truth: list[float], generator: torch.Generator) -> Trace:
    trace = Trace(Mismatch(disc, disc.render(torch.tensor([truth], dtype=torch.float64))))
    minimize(trace, [start], bounds=[(0, 1)], start_args=(torch.tensor([0]),), generator=generator)
    return trace


def _landscape(trace: Trace, points: Tensor) -> Tensor:
    return torch.cat(
        [trace.fn(chunk, torch.zeros(len(chunk), dtype=torch.long)) for chunk in points.split(64)]
    )


def _draw_diagonal_descent(axis: Axes, disc: Disc, generator: torch.Generator) -> None:
    trace = _descend(disc, [0.1], [0.65], generator)
    (points,), (values,) = trace.history()
    grid = torch.linspace(0, 1, 801, dtype=torch.float64)[:, None]
    best = values.cummin(0).indices.unique()
    axis.plot(grid, _landscape(trace, grid), "k", linewidth=1)
    axis.plot(points, values, "C0.", label="evaluated")
    axis.plot(points[best], values[best], "C1o-", fillstyle="none", label="best so far")
    axis.set(title="One descent on the diagonal", xlabel=r"$\theta$", ylabel=r"$\|I_\theta - g\|$")
    axis.legend()


def _draw_plane_descent(axis: Any, disc: Disc, generator: torch.Generator) -> None:
    trace = _descend(disc, [0.15, 0.2], [0.4, 0.7], generator)
    (points,), (values,) = trace.history()
    side = torch.linspace(0, 1, 61, dtype=torch.float64)
    heights = _landscape(trace, torch.cartesian_prod(side, side)).view(len(side), -1)
    best = values.cummin(0).indices.unique()
    axis.figure.colorbar(axis.contourf(side, side, heights.T, 12, cmap="gray"), label=r"$\|I_\theta - g\|$")
    axis.plot(*points.T, "C0.")
    axis.plot(*points[best].T, "C1o-", fillstyle="none")
    axis.set(title="One descent in the plane", xlabel=r"$\theta_1$", ylabel=r"$\theta_2$")
