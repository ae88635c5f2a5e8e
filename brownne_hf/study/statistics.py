"""The difference between two paired arms, with a 95% interval over both seeds and rows.

Seeds and rows are crossed random effects, so a mean difference has the variance `A + B - C`:

    A  from the spread of the seeds' differences: the seeds' part, plus C
    B  from a jackknife of their mean over blocks of rows: the rows' part, plus C
    C  from the same jackknife's residuals: which rows a seed happens to get right

The jackknife needs only the metric's value, so it serves metrics that are no mean over rows. Each part is
widened by its own Student quantile, which keeps the coverage with as few as two seeds; a bootstrap over so
few is too narrow. Under cross-validation each seed has its own rows, and the same sums apply.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy import special

from .design import Metric
from .splits import Splits

Verdict = Literal["helps", "hurts", "inconclusive"]

_BLOCKS = 40

# For the forecast, in units of a row's spread: the variance that all seeds share, and a seed's deviation.
_SHARED, _SEED_DEVIATION = 0.05, 0.015


@dataclass(frozen=True)
class Scores:
    """One arm's scores: by seed, and by seed and by the block of rows that is left out."""

    whole: np.ndarray
    left_out: np.ndarray


@dataclass(frozen=True)
class Comparison:
    difference: float
    interval: tuple[float, float]
    verdict: Verdict


def score_arm(metric: Metric, labels: Sequence[np.ndarray], predictions: Sequence[np.ndarray]) -> Scores:
    """`labels` and `predictions` hold an array for each seed."""
    blocks = min(_BLOCKS, *map(len, labels))
    pairs = list(zip(labels, predictions, strict=True))
    left_out = [
        [metric.score(true[kept], guess[kept]) for kept in _without_each_block(len(true), blocks)]
        for true, guess in pairs
    ]
    return Scores(np.array([metric.score(*pair) for pair in pairs]), np.array(left_out))


@functools.lru_cache(maxsize=2)
def _without_each_block(rows: int, blocks: int) -> np.ndarray:
    # Shuffled, because files are often sorted.
    return np.random.default_rng(0).permutation(rows) % blocks != np.arange(blocks)[:, None]


def compare(metric: Metric, arm: Scores, control: Scores) -> Comparison:
    """`arm` minus `control`."""
    differences = arm.whole - control.whole
    left_out = arm.left_out - control.left_out
    seeds, blocks = left_out.shape
    influence = (blocks - 1) * (left_out - left_out.mean(1, keepdims=True))
    a = differences.var(ddof=1) / seeds
    b = influence.mean(0).var(ddof=1) / blocks
    c = influence.var(0, ddof=1).sum() / (blocks - 1) / seeds
    by_seeds, by_rows = _quantile(seeds) ** 2, _quantile(blocks) ** 2
    # A few seeds can agree by chance, so the interval is never narrower than the rows alone make it.
    half = math.sqrt(max(by_seeds * a + by_rows * max(b - c, 0), by_rows * b))
    difference = float(differences.mean())
    better = metric.sign * difference > 0
    verdict: Verdict = "inconclusive" if abs(difference) <= half else "helps" if better else "hurts"
    return Comparison(difference, (difference - half, difference + half), verdict)


def detectable_gain(metric: Metric, splits: Splits) -> float:
    """Roughly the gain that is called "helps" four times in five."""
    seeds = len(splits.confirmation)
    scored = sum(len(split.scored) for split in splits.confirmation)
    variance = 1 / scored + _SHARED / splits.confirmation_rows + _SEED_DEVIATION**2 / seeds
    return (_quantile(seeds) + _quantile(seeds, 0.8)) * metric.row_spread * math.sqrt(variance)


def _quantile(count: int, level: float = 0.975) -> float:
    """Student's, for the mean of `count` values."""
    return float(special.stdtrit(count - 1, level))
