"""The difference between two paired arms, with a 95% interval over both seeds and rows.

Seeds and rows are crossed random effects, so a mean difference has the variance `A + B - C`:

    A  from the spread of the seeds' differences: the seeds' part, plus C
    B  from a jackknife of their mean over blocks of rows: the rows' part, plus C
    C  from the same jackknife's residuals: which rows a seed happens to get right

The jackknife needs only the metric's value, so it serves metrics that are no mean over rows. Each part is
widened by its own Student quantile, which keeps the coverage with as few as two seeds; a bootstrap over so
few is too narrow. A seed's draw of training rows is part of the seed. Under cross-validation each seed also
scores its own rows, and the same sums apply.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import special

from .design import Measure
from .splits import Splits

Verdict = Literal["helps", "hurts", "inconclusive"]

_BLOCKS = 40

# For the forecast: the share of a row's variance that all seeds have in common.
_SHARED = 1 / 3


@dataclass(frozen=True)
class ArmScores:
    """One arm's scores: by seed, and by seed and by the block of rows that is left out."""

    whole: np.ndarray
    left_out: np.ndarray


@dataclass(frozen=True)
class Contrast:
    difference: float
    interval: tuple[float, float]
    verdict: Verdict


def score_arm(measure: Measure, labels: Sequence[np.ndarray], predictions: Sequence[np.ndarray]) -> ArmScores:
    """`labels` and `predictions` hold an array for each seed."""
    blocks = min(_BLOCKS, *map(len, labels))
    pairs = list(zip(labels, predictions, strict=True))
    left_out = [
        [measure.score(true[kept], guess[kept]) for kept in _without_each_block(len(true), blocks)]
        for true, guess in pairs
    ]
    return ArmScores(np.array([measure.score(*pair) for pair in pairs]), np.array(left_out))


@functools.lru_cache(maxsize=2)
def _without_each_block(rows: int, blocks: int) -> np.ndarray:
    # Shuffled, because files are often sorted.
    return np.random.default_rng(0).permutation(rows) % blocks != np.arange(blocks)[:, None]


def contrast(measure: Measure, arm: ArmScores, control: ArmScores) -> Contrast:
    """`arm` minus `control`."""
    differences = arm.whole - control.whole
    influence = _influence(arm, control)
    seeds, blocks = influence.shape
    a = differences.var(ddof=1) / seeds
    b = influence.mean(0).var(ddof=1) / blocks
    c = influence.var(0, ddof=1).sum() / (blocks - 1) / seeds
    by_seeds, by_rows = _quantile(seeds) ** 2, _quantile(blocks) ** 2
    # A few seeds can agree by chance, so the interval is never narrower than the rows alone make it.
    half = math.sqrt(max(by_seeds * a + by_rows * max(b - c, 0), by_rows * b))
    difference = float(differences.mean())
    better = measure.sign * difference > 0
    verdict: Verdict = "inconclusive" if abs(difference) <= half else "helps" if better else "hurts"
    return Contrast(difference, (difference - half, difference + half), verdict)


def foreseen_margin(arm: ArmScores, control: ArmScores, splits: Splits) -> float:
    """Roughly half the width of the interval to come, from one pair of runs on the search's rows.

    One pair shows how much the arms disagree from row to row, but not how much whole runs vary.
    """
    (influence,) = _influence(arm, control)
    row_variance = influence.var(ddof=1) / len(influence) * len(splits.search.scored)
    scored = sum(len(split.scored) for split in splits.confirmation)
    by_seeds = _quantile(len(splits.confirmation)) ** 2 * (1 - _SHARED) / scored
    by_rows = _quantile(_BLOCKS) ** 2 * _SHARED / splits.confirmation_rows
    return math.sqrt(row_variance * (by_seeds + by_rows))


def _influence(arm: ArmScores, control: ArmScores) -> np.ndarray:
    """The jackknife's pseudo-values of the difference, centred: by seed, and by block."""
    left_out = arm.left_out - control.left_out
    return (left_out.shape[1] - 1) * (left_out - left_out.mean(1, keepdims=True))


def _quantile(count: int) -> float:
    """Student's, for the mean of `count` values."""
    return float(special.stdtrit(count - 1, 0.975))
