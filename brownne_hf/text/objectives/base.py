"""What every objective provides. The rest of the trainer never asks which one it has."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Metric:
    score: Callable[[np.ndarray, np.ndarray], float]
    """From true and predicted labels."""
    lower_is_better: bool = False


@dataclass(frozen=True)
class Objective(ABC):
    """Labels are an array with a row for each example. Outputs are the head's, shaped (rows, names)."""

    names: tuple[str, ...]
    """One for each output of the head."""

    kind: ClassVar[str]
    """Its key in `OBJECTIVES`, and in run folders."""
    problem_type: ClassVar[str]
    """transformers' name for it."""
    title: ClassVar[str]
    """What to call the model, such as "classifier"."""
    constant_title: ClassVar[str]
    """What `constant` answers, such as "the commonest class"."""

    @property
    @abstractmethod
    def metrics(self) -> Mapping[str, Metric]:
        """All that suit these labels."""

    @property
    @abstractmethod
    def usual_metrics(self) -> tuple[str, ...]:
        """Those that are reported by default. The first decides."""

    @abstractmethod
    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """One loss for each row. It never waits for the device."""

    @abstractmethod
    def decode(self, outputs: np.ndarray) -> np.ndarray:
        """Predicted labels."""

    @abstractmethod
    def answers(self, outputs: np.ndarray) -> np.ndarray:
        """Probabilities, or the scores themselves, in the shape of `outputs`."""

    @abstractmethod
    def constant(self, labels: np.ndarray, rows: int) -> np.ndarray:
        """`rows` labels that ignore the text, learned from the training `labels`."""

    @abstractmethod
    def strata(self, labels: np.ndarray) -> np.ndarray:
        """A number for each row, from zero and without gaps. Splits keep each number's share."""

    @abstractmethod
    def describe(self, labels: np.ndarray) -> str:
        """A sentence about the training labels."""

    @abstractmethod
    def spell(self, labels: np.ndarray) -> list[Any]:
        """Each row's label as a user would write it: a name, a list of names, or a number."""

    @abstractmethod
    def columns(self, outputs: np.ndarray, labels: np.ndarray | None = None) -> dict[str, list[Any]]:
        """What a prediction file adds to each row, `prediction` first."""

    def breakdown(self, labels: np.ndarray, predicted: np.ndarray) -> dict[str, Any]:
        """Where the errors lie, as JSON: `classes` and `confused`, where there are such."""
        return {"classes": {}, "confused": []}

    def scale(self, labels: np.ndarray) -> tuple[float, float]:
        """The centre and spread by which labels are standardised for training."""
        return 0.0, 1.0

    def score(self, labels: np.ndarray, predicted: np.ndarray, names: tuple[str, ...]) -> dict[str, float]:
        return {name: float(self.metrics[name].score(labels, predicted)) for name in names}
