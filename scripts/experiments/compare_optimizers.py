"""`minimize` beside SciPy's global optimisers, at equal evaluations. Prints Markdown tables.

Every method gets the same random problems and starts, and runs until the budget is spent. A run counts as
solved at a budget if its lowest point so far lies within 1e-3 of the true minimiser, in the unit box.
"""

import contextlib
import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.optimize
import torch
import tyro
from torch import Tensor
from tqdm import tqdm

from brownne_hf import BrownianPath, minimize
from brownne_hf.experiments.disc import Disc, Mismatch
from brownne_hf.experiments.trace import TOLERANCE, Trace, evaluations_to_tolerance

Objective = Callable[[Tensor, Tensor], Tensor]


def disc(runs: int, d: int) -> tuple[Objective, Tensor]:
    truth = torch.rand(runs, d)
    return Mismatch(Disc(), Disc().render(truth)), truth


def brownian(runs: int, d: int) -> tuple[Objective, Tensor]:
    """A path for each run, tabulated at its corners, where its minimum must lie."""
    grid = torch.linspace(0, 1, 2**14 + 1)[:, None]
    table = BrownianPath(runs, extent=1.0, levels=14)(grid)

    def objective(x: Tensor, run: Tensor) -> Tensor:
        place = x[:, 0] * 2**14
        left = place.long().clamp(max=2**14 - 1)
        return torch.lerp(table[left, run], table[left + 1, run], place - left)

    return objective, grid[table.argmin(0)]


def moved(fn: Callable[[Tensor], Tensor], runs: int, d: int, rotate: bool = True) -> tuple[Objective, Tensor]:
    """`fn`, whose minimum is at zero, shifted and rotated at random for each run."""
    truth = torch.rand(runs, d)
    turn = torch.linalg.qr(torch.randn(runs, d, d)).Q if rotate else torch.eye(d).expand(runs, d, d)
    return lambda x, run: fn(((x - truth[run])[:, None] @ turn[run])[:, 0]), truth


def weierstrass(z: Tensor) -> Tensor:
    k = torch.arange(12.0)
    return (0.5**k * (1 - torch.cos(1.4 * math.pi * 3**k * z[..., None]))).sum((-1, -2))


def ackley(z: Tensor) -> Tensor:
    y = 30 * z
    return -20 * torch.exp(-0.2 * y.square().mean(-1).sqrt()) - torch.cos(2 * math.pi * y).mean(-1).exp()


def rastrigin(z: Tensor) -> Tensor:
    y = 10 * z
    return (y.square() - 10 * torch.cos(2 * math.pi * y)).sum(-1)


@dataclass(frozen=True)
class Problem:
    make: Callable[[int, int], tuple[Objective, Tensor]]
    d: int
    budgets: tuple[int, ...]


PROBLEMS = {
    "disc": Problem(disc, 1, (20, 40, 80)),
    "disc_plane": Problem(disc, 2, (50, 100, 200)),
    "brownian": Problem(brownian, 1, (50, 200, 800)),
    "weierstrass": Problem(functools.partial(moved, weierstrass), 2, (100, 300, 1000)),
    "ackley": Problem(functools.partial(moved, ackley), 5, (250, 500, 1500)),
    "rastrigin": Problem(functools.partial(moved, rastrigin, rotate=False), 3, (250, 500, 1500)),
}


def ours(trace: Trace, starts: Tensor, budget: int, **options: Any) -> None:
    index = torch.arange(len(starts))
    minimize(trace, starts, bounds=[(0, 1)], start_args=(index,), maxfev=budget, restarts=budget, **options)


class BudgetSpent(Exception):
    """SciPy's own limits on evaluations are soft."""


def scipys(solver: Callable[..., Any], trace: Trace, starts: Tensor, budget: int, **options: Any) -> None:
    def solve(run: Tensor) -> None:
        allowance = iter(range(budget))

        def fn(x: np.ndarray) -> float:
            if next(allowance, None) is None:
                raise BudgetSpent
            return trace(torch.tensor(x)[None], run[None]).item()

        with contextlib.suppress(BudgetSpent):
            seed = int(torch.randint(2**31, ()))
            solver(fn, [(0, 1)] * starts.shape[1], x0=starts[run].numpy().copy(), rng=seed, **options)

    for run in tqdm(torch.arange(len(starts)), desc=solver.__name__, leave=False):
        solve(run)


METHODS: dict[str, Callable[[Trace, Tensor, int], None]] = {
    "narrowing": ours,
    "paper": functools.partial(ours, method="paper"),
    "dual_annealing": functools.partial(scipys, scipy.optimize.dual_annealing),
    "differential_evolution": functools.partial(scipys, scipy.optimize.differential_evolution, tol=0),
}


def main(problems: tuple[str, ...] = tuple(PROBLEMS), runs: int = 200, seed: int = 0) -> None:
    """Compare the optimisers on `runs` random instances of each of `problems`."""
    if not set(problems) <= set(PROBLEMS) or runs < 1:
        raise SystemExit(f"--runs must be 1 or more, and --problems among: {', '.join(PROBLEMS)}.")
    torch.set_default_dtype(torch.float64)
    print(
        f"Percent solved at each budget; in brackets, the median evaluations to come within {TOLERANCE:g}.\n"
    )
    print("| Problem | Budgets |", " | ".join(METHODS), "|\n" + "|---" * (2 + len(METHODS)) + "|")
    for name in problems:
        problem = PROBLEMS[name]
        torch.manual_seed(seed)
        objective, truth = problem.make(runs, problem.d)
        starts = torch.rand(runs, problem.d)
        cells = [f"{name}, {problem.d}-D", " / ".join(map(str, problem.budgets))]
        for method in METHODS.values():
            trace = Trace(objective)
            method(trace, starts, max(problem.budgets))
            cells.append(score(trace.errors(truth), problem.budgets))
        print("|", " | ".join(cells), "|", flush=True)


def score(errors: Tensor, budgets: tuple[int, ...]) -> str:
    solved = [(errors[:, :budget][:, -1] <= TOLERANCE).double().mean() for budget in budgets]
    median = evaluations_to_tolerance(errors).median()
    return " / ".join(f"{100 * share:.0f}" for share in solved) + (
        f" ({median:.0f})" if median.isfinite() else ""
    )


if __name__ == "__main__":
    tyro.cli(main, use_underscores=True)
