"""What a study is given: settings to try, a plan, metrics, and a workload that trains and predicts."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from ..core.checks import check_positive, check_whole
from .splits import Rows, Split

_MOST = 100


@dataclass(frozen=True)
class Setting:
    """What differs between the arms of a study. `Setting()` is the unpatched baseline."""

    layers: tuple[str, ...] = ()
    """Layer numbers, or "all"."""
    alpha: float = 0.0
    n: int = 0
    base: Literal["relu", "keep"] = "keep"
    dropout: float | None = None
    """None leaves the baseline's rate."""

    def without_noise(self) -> "Setting":
        """The swap to ReLU alone; where nothing is swapped, that is the baseline."""
        return Setting(self.layers, base="relu") if self.base == "relu" else Setting()

    def __str__(self) -> str:
        parts = [
            self.layers and f"layers {' '.join(self.layers)}",
            self.base == "relu" and "swapped to ReLU",
            self.alpha and f"alpha {self.alpha:g}, n {self.n}",
            self.dropout is not None and f"dropout {self.dropout:g}",
        ]
        return ", ".join(str(part) for part in parts if part) or "unpatched"


@dataclass(frozen=True)
class Plan:
    """What to search, and how hard. The map of layers by alphas uses the first of `ns` and of `bases`."""

    layers: tuple[tuple[str, ...], ...]
    alphas: tuple[float, ...]
    ns: tuple[int, ...]
    bases: tuple[Literal["relu", "keep"], ...]
    dropouts: tuple[float, ...]
    screening_share: float
    """The share of the training steps after which poor settings are dropped."""
    seeds: int
    """For each arm of the confirmation; under cross-validation, also the number of folds."""
    seed: int
    """Divides the rows, and is the confirmation's first seed."""

    def __post_init__(self) -> None:
        check_whole("--seeds", self.seeds, 2, _MOST)
        if not 0 < self.screening_share <= 1:
            raise ValueError(f"--screening_share={self.screening_share}: it must be above 0 and at most 1.")
        lists = {"layers": self.layers, "alphas": self.alphas, "n": self.ns, "dropouts": self.dropouts}
        for name, values in lists.items():
            if not 0 < len(set(values)) == len(values) <= _MOST:
                raise ValueError(
                    f"--search_{name}={values}: give 1 to {_MOST} distinct values, besides the baseline's."
                )
        for alpha in self.alphas:
            check_positive("--search_alphas", alpha)
        for n in self.ns:
            check_whole("--search_n", n, 0, 100)
        if not all(0 <= rate < 1 for rate in self.dropouts):
            raise ValueError(f"--search_dropouts={self.dropouts}: each must be at least 0 and below 1.")

    def confirmation_seed(self, index: int) -> int:
        return (self.seed + index) % 2**32

    def search_seed(self, index: int) -> int:
        return self.confirmation_seed(self.seeds + index)


@dataclass(frozen=True)
class Metric:
    name: str
    score: Callable[[np.ndarray, np.ndarray], float]
    """From labels and predictions."""
    row_spread: float = 0.35
    """For the forecast only: two runs' scores on N rows differ by roughly this over sqrt(N)."""
    lower_is_better: bool = False

    @property
    def sign(self) -> int:
        return -1 if self.lower_is_better else 1


@dataclass(frozen=True)
class Trial:
    """One training. Trials with one seed and split must share their initial weights and batch order."""

    setting: Setting
    seed: int
    split: Split
    share: float = 1.0
    """Of the full number of training steps."""


@dataclass(frozen=True)
class Workload:
    title: str
    rows: Rows
    metrics: tuple[Metric, ...]
    """The first decides."""
    predict: Callable[[Trial], np.ndarray | None]
    """Train on the split's `train` rows and predict its `scored` rows; None if the training diverges."""
    seconds: Callable[[Trial], float]
    """An estimate of what `predict` will take."""
    command: Callable[[Setting], str]
    """The command line that trains a model with a setting."""
    identity: dict[str, Any]
    """All else that decides the predictions, as JSON. A study resumes only if this is unchanged."""
    early_metric: Metric | None = None
    """Judges short runs, where the deciding metric is too coarse: they may all still answer one class."""

    def metric_of(self, trial: Trial) -> Metric:
        return self.early_metric if self.early_metric and trial.share < 1 else self.metrics[0]

    def score(self, trial: Trial, predictions: np.ndarray | None) -> float | None:
        if predictions is None:
            return None
        return float(self.metric_of(trial).score(self.rows.labels[trial.split.scored], predictions))


def parse_layer_sets(words: Sequence[str]) -> tuple[tuple[str, ...], ...]:
    """`3 7,10 all` names three sets."""
    for word in words:
        if not re.fullmatch(r"all|-?[0-9]+(,-?[0-9]+)*", word):
            raise ValueError(f"--search_layers {word}: write each set as in `3 7,10 all`.")
    return tuple(tuple(word.split(",")) for word in words)
