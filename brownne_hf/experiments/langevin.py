"""Langevin descent on a tilted double well, started in the shallower well."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from matplotlib.figure import Figure
from torch import Tensor
from tqdm import trange

from ..core import Langevin
from ..core.checks import check_positive, check_whole
from ..core.langevin import Beta
from .report import CommonSettings, Report, panels

_SWEEP_BETA = (1.0, 2.0, 4.0, 8.0, 16.0, 32.0)
_ANNEALED = "annealed, 2 to 32"
_SNAPSHOTS = 200
_SHOWN_PATHS = 3


@dataclass(frozen=True, kw_only=True)
class Settings(CommonSettings):
    """Escape a local minimum by Langevin noise, and compare with the Gibbs law."""

    beta: float = 3.0
    """Inverse temperature for the paths and the stationary law."""
    learning_rate: float = 0.005
    """The time step."""
    steps: int = 12_000
    """Steps for each particle."""
    particles: int = 2000
    """Independent paths at each temperature."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_positive("--beta", self.beta)
        check_positive("--learning_rate", self.learning_rate)
        check_whole("--steps", self.steps, 1)
        check_whole("--particles", self.particles, 1, 10_000_000)


def double_well(x: Tensor) -> Tensor:
    return (x * x - 1) ** 2 + 0.3 * x


_GRID = torch.linspace(-4, 4, 16_001, dtype=torch.float64)
_EXCESS = double_well(_GRID) - double_well(_GRID).min()


@dataclass(frozen=True)
class _Simulation:
    """Each tensor has a row for each arm."""

    time: list[float]
    excess: Tensor
    shown_paths: Tensor
    final: Tensor


def run(settings: Settings) -> Report:
    arms: dict[str, Beta] = {
        "chosen": settings.beta,
        "plain descent": math.inf,
        _ANNEALED: lambda step: 2 * 16 ** ((step / settings.steps) ** 3),
        **{f"beta {beta:g}": beta for beta in _SWEEP_BETA},
    }
    simulation = _simulate(settings, list(arms.values()))
    escaped = dict(zip(arms, (simulation.final < 0).double().mean(1).tolist(), strict=True))
    excess = dict(zip(arms, simulation.excess.tolist(), strict=True))
    positions = simulation.final[0].double().sort().values
    empirical = torch.searchsorted(positions, _GRID) / len(positions)
    distance = (empirical - _gibbs(settings.beta).cumsum(0)).abs().max().item()
    results = {
        "share_in_deeper_well": escaped,
        "kolmogorov_smirnov_distance_to_gibbs": distance,
        "gibbs_excess_loss": {f"beta {beta:g}": _gibbs_excess(beta) for beta in _SWEEP_BETA},
        "time": simulation.time,
        "excess_loss": excess,
    }
    summary = [
        f"In the deeper well at the end: {escaped['chosen']:.1%} at beta {settings.beta:g}, "
        f"{escaped[_ANNEALED]:.1%} annealed, {escaped['plain descent']:.1%} under plain descent",
        f"Kolmogorov-Smirnov distance to the Gibbs law at beta {settings.beta:g}: {distance:.3f}",
    ]
    return Report(results, _draw(settings, simulation, excess), summary)


def _simulate(settings: Settings, betas: list[Beta]) -> _Simulation:
    arms = [torch.full((settings.particles,), 1.2, requires_grad=True) for _ in betas]
    groups = [{"params": [x], "beta": beta} for x, beta in zip(arms, betas, strict=True)]
    optimizer = Langevin(groups, lr=settings.learning_rate, beta=settings.beta)
    lowest = double_well(_GRID).min().item()
    time, excess, shown = [], [], []
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(settings.seed)
        for step in trange(settings.steps + 1, desc="Langevin"):
            x = torch.stack(arms)
            loss = double_well(x)
            if step % math.ceil(settings.steps / _SNAPSHOTS) == 0 or step == settings.steps:
                if not loss.isfinite().all():
                    raise ValueError(
                        f"The paths diverged at --learning_rate={settings.learning_rate}: lower it."
                    )
                time.append(step * settings.learning_rate)
                excess.append(loss.detach().double().mean(1) - lowest)
                shown.append(x.detach()[:, :_SHOWN_PATHS].clone())
            if step < settings.steps:
                optimizer.zero_grad()
                loss.sum().backward()
                optimizer.step()
    return _Simulation(time, torch.stack(excess, 1), torch.stack(shown, 1), x.detach())


def _gibbs(beta: float) -> Tensor:
    """The stationary probability of each point of the grid."""
    return torch.softmax(-beta * _EXCESS, 0)


def _gibbs_excess(beta: float) -> float:
    return (_gibbs(beta) @ _EXCESS).item()


def _draw(settings: Settings, simulation: _Simulation, excess: dict[str, Any]) -> Figure:
    figure, (paths, law, against_time, against_beta) = panels(2, 2)
    time, (chosen, plain, *_) = simulation.time, simulation.shown_paths
    paths.plot(time, chosen, linewidth=0.8)[0].set_label(f"Langevin, beta {settings.beta:g}")
    paths.plot(time, plain[:, 0], "k--", label="plain descent")
    paths.set(title="Escape to the deeper well, near x = -1", xlabel="time", ylabel="x", ylim=(-2, 2.4))

    law.hist(simulation.final[0], bins=50, density=True, alpha=0.5, label=f"particles at time {time[-1]:g}")
    law.plot(_GRID, _gibbs(settings.beta) / (_GRID[1] - _GRID[0]), "k", label="Gibbs density")
    law.set(title=f"Stationary law at beta {settings.beta:g}", xlabel="x", ylabel="density", xlim=(-2, 2))

    styles = {"plain descent": "k--", _ANNEALED: "k"} | {f"beta {beta:g}": "-" for beta in _SWEEP_BETA}
    for name, style in styles.items():
        against_time.semilogy(time, excess[name], style, linewidth=1.2, label=name)
    against_time.set(title="Excess loss against time", xlabel="time", ylabel="mean F - min F")

    reached = [excess[f"beta {beta:g}"][-1] for beta in _SWEEP_BETA]
    against_beta.loglog(_SWEEP_BETA, reached, "o-", label=f"at time {time[-1]:g}")
    against_beta.loglog(
        _SWEEP_BETA, [_gibbs_excess(beta) for beta in _SWEEP_BETA], "k", label="Gibbs (no time limit)"
    )
    against_beta.set(title="Excess loss against beta", xlabel="beta", ylabel="mean F - min F")

    paths.legend(ncols=2, loc="upper center")
    against_time.legend(ncols=2, fontsize="small", loc="lower left")
    law.legend()
    against_beta.legend()
    return figure
