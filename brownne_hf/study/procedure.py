"""The whole procedure, apart from how trials are run and kept: search, then confirm, then decide."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from .design import Metric, Plan, Setting, Trial, Workload
from .search import Choice, search
from .splits import Splits
from .statistics import Comparison, Scores, compare, score_arm

Runner = Callable[[Sequence[Trial]], list[np.ndarray | None]]
"""From a round of trials to their predictions."""


@dataclass(frozen=True)
class Findings:
    arms: dict[str, Setting]
    trials: dict[Trial, np.ndarray | None]
    """Every trial's predictions, in order."""
    scores: dict[Metric, dict[Setting, Scores]]
    """The confirmation's; the deciding metric is first."""

    @property
    def deciding(self) -> Metric:
        return next(iter(self.scores))

    def by_seed(self, arm: str, metric: Metric | None = None) -> np.ndarray:
        return self.scores[metric or self.deciding][self.arms[arm]].whole

    def compare(self, arm: str, control: str = "baseline", metric: Metric | None = None) -> Comparison:
        metric = metric or self.deciding
        return compare(metric, *(self.scores[metric][self.arms[name]] for name in (arm, control)))

    def diverged(self, arm: str) -> int:
        """How many of the confirmation's trials did."""
        own = [trial for trial in self.trials if trial.setting == self.arms[arm]]
        return sum(self.trials[trial] is None for trial in own if trial.split.name != "search")

    @property
    def recommended(self) -> str:
        """The best of the arms that beat the baseline, or else the baseline."""
        winners = [
            arm for arm in self.arms if self.compare(arm).verdict == "helps" and not self.diverged(arm)
        ]
        return max(winners, key=lambda arm: self.deciding.sign * self.by_seed(arm).mean(), default="baseline")


def conduct(workload: Workload, plan: Plan, splits: Splits, run: Runner) -> Findings:
    trials: dict[Trial, np.ndarray | None] = {}

    def play(round_: Sequence[Trial]) -> None:
        trials.update(zip(round_, run(round_), strict=True))
        if any(trials[trial] is None for trial in round_ if trial.setting == Setting()):
            raise ValueError(
                "The baseline's loss is not finite. Lower --learning_rate, and start a new study."
            )

    def judge(round_: Sequence[Trial]) -> list[float]:
        play(round_)
        scores = {trial: workload.score(trial, trials[trial]) for trial in round_}
        return [-math.inf if s is None else workload.metric_of(trial).sign * s for trial, s in scores.items()]

    arms = _arms(search(plan, splits.search, judge))
    confirmation = _confirmation(plan, splits, arms)
    play(confirmation)

    truths = [workload.rows.labels[split.scored] for split in splits.confirmation]
    predictions: dict[Setting, list[np.ndarray]] = {}
    for trial in confirmation:
        guess, baseline = trials[trial], trials[replace(trial, setting=Setting())]
        # Leaving a diverged run out would flatter its arm. It counts as one that always answers zero.
        predictions.setdefault(trial.setting, []).append(np.zeros_like(baseline) if guess is None else guess)
    scores = {
        metric: {setting: score_arm(metric, truths, own) for setting, own in predictions.items()}
        for metric in workload.metrics
    }
    return Findings(arms, trials, scores)


def rehearse(plan: Plan, splits: Splits) -> list[Sequence[Trial]]:
    """The rounds of a study in which every setting ties. Any other differs only in its settings."""
    rounds = []

    def tie(round_: Sequence[Trial]) -> list[float]:
        rounds.append(round_)
        return [0.0] * len(round_)

    arms = _arms(search(plan, splits.search, tie))
    return [*rounds, _confirmation(plan, splits, arms)]


def _arms(choice: Choice) -> dict[str, Setting]:
    return {
        "baseline": Setting(),
        "no_noise": choice.brownian.without_noise(),
        "dropout": choice.dropout,
        "brownian": choice.brownian,
    }


def _confirmation(plan: Plan, splits: Splits, arms: dict[str, Setting]) -> list[Trial]:
    return [
        Trial(setting, plan.confirmation_seed(index), split)
        for index, split in enumerate(splits.confirmation)
        for setting in dict.fromkeys(arms.values())
    ]
