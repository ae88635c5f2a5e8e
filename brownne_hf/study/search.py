"""Choosing one Brownian setting and one dropout rate, with like budgets, on the search's rows alone.

1. Short runs of every layer set at every alpha, and as many short runs of the dropout rates.
2. Short runs of the Brownian leader with each other n, and with the other base.
3. Full runs, under a new seed, of three finalists of each kind.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from .design import Plan, Setting, Trial
from .splits import Split

Judge = Callable[[Sequence[Trial]], list[float]]
"""Runs a round of trials, and gives each a merit: the higher the better, and -inf if it diverged."""

_FINALISTS = 3


@dataclass(frozen=True)
class Choice:
    brownian: Setting
    dropout: Setting


def search(plan: Plan, split: Split, judge: Judge) -> Choice:
    merits: dict[Trial, float] = {}

    def play(trials: Sequence[Trial]) -> None:
        merits.update(zip(trials, judge(trials), strict=True))

    def ranked(settings: Iterable[Setting], share: float) -> list[Setting]:
        def mean(setting: Setting) -> float:
            own = [m for t, m in merits.items() if (t.setting, t.share) == (setting, share)]
            return sum(own) / len(own)

        return sorted(settings, key=mean, reverse=True)

    short = plan.screening_share
    grid, rates = grid_of(plan), [Setting(dropout=rate) for rate in plan.dropouts]
    changes: list[dict] = [*({"n": n} for n in plan.ns[1:]), *({"base": base} for base in plan.bases[1:])]
    repeats = max(1, round((len(grid) + len(changes)) / len(rates)))
    play(
        [screening_trial(plan, split, setting) for setting in (Setting(), *grid)]
        + [screening_trial(plan, split, rate, index) for index in range(repeats) for rate in rates]
    )
    leader = ranked(grid, short)[0]
    variants = [replace(leader, **change) for change in changes]
    play([screening_trial(plan, split, setting) for setting in variants])

    noises = ranked(grid + variants, short)
    if short < 1:
        # Noise slows the early steps, so short runs alone would send only the weakest through.
        noises = _best_at_each_alpha(noises)
    heats = [noises[:_FINALISTS], ranked(rates, short)[:_FINALISTS]]
    play([Trial(s, plan.search_seed(repeats), split) for heat in heats if len(heat) > 1 for s in heat])
    return Choice(*(ranked(heat, 1.0)[0] if len(heat) > 1 else heat[0] for heat in heats))


def _best_at_each_alpha(ranking: list[Setting]) -> list[Setting]:
    """Those first, and then the rest."""
    best = {setting.alpha: setting for setting in reversed(ranking)}
    return sorted(ranking, key=lambda setting: setting != best[setting.alpha])


def grid_of(plan: Plan) -> list[Setting]:
    cells = itertools.product(plan.layers, plan.alphas)
    return [Setting(layers, alpha, plan.ns[0], plan.bases[0]) for layers, alpha in cells]


def screening_trial(plan: Plan, split: Split, setting: Setting, index: int = 0) -> Trial:
    return Trial(setting, plan.search_seed(index), split, plan.screening_share)
