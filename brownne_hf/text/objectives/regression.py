"""A score for each row. Labels are float32, and the one name is that of their column."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from brownne_hf.text.data.options import LabelOptions
from brownne_hf.text.objectives.base import Metric, Objective, shortest
from brownne_hf.text.objectives.labels import FRACTION, WHOLE, BadLabelError, LabelColumn, doubtful_mark

if TYPE_CHECKING:
    from torch import Tensor

_MAX_SCORE = 1e18  # squared, it still fits in float32
_BINS = 10
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_THOUSANDS = {mark: re.compile(rf"[+-]?[1-9]\d{{0,2}}([{mark}]\d{{3}})+(?!\d)") for mark in ".,"}


class Regression(Objective):
    kind = "regression"
    problem_type = "regression"
    title = "regression model"
    constant_title = "the mean"

    @classmethod
    def recognise(
        cls, column: LabelColumn, counts: Counter[str], options: LabelOptions
    ) -> tuple[Objective, list[str]] | None:
        if options.do_regression:
            return cls((column.name,)), []
        if options.do_classification or column.class_names is not None or not column.may_be_scores:
            return None
        whole = {label for label in counts if WHOLE.fullmatch(label)}
        if column.decimal_mark != ".":  # then 2.000 is no spelling of 2
            whole = {label for label in whole if not _THOUSANDS["."].fullmatch(label)}
        fractions = {label for label in counts if FRACTION.fullmatch(label)} - whole
        if not fractions or sum(counts[label] for label in whole | fractions) * 2 <= counts.total():
            return None
        negative = [label for label in counts if label.startswith("-")]
        if len(negative) == 1 and len(counts) > 5 and re.fullmatch(r"-(1|100|9+)([.,]0+)?", negative[0]):
            raise doubtful_mark(negative[0], "do_regression")
        note = f"{column} holds fractions, so this is a regression (or use `do_classification`)."
        return cls((column.name,)), [note]

    def reader(self, column: LabelColumn) -> Callable[[str], float]:
        return partial(_score, column)

    def zeros(self, rows: int) -> np.ndarray:
        return np.zeros(rows, np.float32)

    @property
    def classes(self) -> None:
        return None

    @property
    def metrics(self) -> Mapping[str, Metric]:
        return {
            "pearson": Metric(partial(_correlation, "pearsonr")),
            "spearmanr": Metric(partial(_correlation, "spearmanr")),
            "rmse": Metric(_rmse, lower_is_better=True),
        }

    @property
    def usual_metrics(self) -> tuple[str, ...]:
        return tuple(self.metrics)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (outputs - targets[:, None]).square()

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        return outputs[:, 0]

    def answers(self, outputs: np.ndarray) -> np.ndarray:
        return outputs.astype(np.float64)

    def constant(self, labels: np.ndarray, rows: int) -> np.ndarray:
        return np.full(rows, labels.mean())

    def strata(self, labels: np.ndarray) -> np.ndarray:
        bins = min(_BINS, max(1, len(labels) // 10))
        quantiles = np.digitize(labels, np.quantile(labels, np.arange(1, bins) / bins))
        return np.unique(quantiles, return_inverse=True)[1]

    def describe(self, labels: np.ndarray) -> str:
        return f"Scores from {labels.min():g} to {labels.max():g}, with a mean of {labels.mean():.4g}."

    def spell(self, labels: np.ndarray) -> list[Any]:
        return shortest(labels)

    def columns(self, outputs: np.ndarray, labels: np.ndarray | None = None) -> dict[str, list[Any]]:
        errors = {} if labels is None else {"error": shortest(outputs[:, 0] - labels)}
        return {"prediction": shortest(outputs[:, 0]), **errors}

    def scale(self, labels: np.ndarray) -> tuple[float, float]:
        scores = labels.astype(np.float64)
        return float(scores.mean()), float(scores.std()) or 1.0

    def _spread_columns(self, deviations: np.ndarray, agreement: np.ndarray) -> dict[str, np.ndarray]:
        return {"std": deviations[:, 0]}


def _score(column: LabelColumn, label: str) -> float:
    text = label.replace("\N{MINUS SIGN}", "-")
    grouping = "." if column.decimal_mark == "," else ","
    if column.mark_is_stated and (grouped := _THOUSANDS[grouping].match(text)):
        text = grouped[0].replace(grouping, "") + text[grouped.end() :]
    if column.decimal_mark != "." and _THOUSANDS["."].match(text):
        raise BadLabelError(
            label,
            "has a point that may group thousands, as it does beside decimal commas. "
            "If so, add `decimal_comma`; if it is the decimal mark, `decimal_point`.",
        )
    if column.decimal_mark == ",":
        if "." in text:
            raise BadLabelError(label, "has a point, but this file has decimal commas. Use one mark only.")
        text = text.replace(",", ".")
    if not _NUMBER.fullmatch(text):
        if "," in text and FRACTION.fullmatch(text):
            raise BadLabelError(
                label,
                "has a comma. If that is the decimal mark, add `decimal_comma`; if it groups thousands, "
                "`decimal_point`; if it parts the labels of multi-label data, `label_separator=','`.",
            )
        raise BadLabelError(
            label,
            "is not a plain number, and the labels are read as scores. Correct it, leave such rows out "
            "with `ignore_labels`, or train on classes with `do_classification`.",
        )
    if abs(score := float(text)) > _MAX_SCORE:
        raise BadLabelError(label, f"is beyond the limit of {_MAX_SCORE:g} for a score. Rescale the scores.")
    return score


def _correlation(statistic: str, true: np.ndarray, predicted: np.ndarray) -> float:
    from scipy import stats

    if not (np.ptp(true) and np.ptp(predicted)):
        return 0.0  # as Matthews' coefficient is, where one side never varies
    return getattr(stats, statistic)(true.astype(np.float64), predicted.astype(np.float64))[0]


def _rmse(true: np.ndarray, predicted: np.ndarray) -> float:
    return np.sqrt(np.mean((true.astype(np.float64) - predicted) ** 2))
