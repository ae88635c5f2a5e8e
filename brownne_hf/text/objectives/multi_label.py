"""Any number of classes for each row, none included. Labels are float32 rows of 0 and 1."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np

from brownne_hf.errors import UserError, setting
from brownne_hf.text.data.options import LabelOptions
from brownne_hf.text.data.table import quoted
from brownne_hf.text.objectives.base import Metric, Objective
from brownne_hf.text.objectives.classes import Classes, merge_spellings, no_label_mark, within_limit
from brownne_hf.text.objectives.labels import (
    FRACTION,
    BadLabelError,
    LabelColumn,
    doubtful_mark,
    listed,
    spelling,
)
from brownne_hf.text.objectives.metrics import ACCURACY, MACRO_F1, calibration_scores, scikit_metric

if TYPE_CHECKING:
    from torch import Tensor

_SEPARATORS = "|;,"
_STRAY_SHARE = 0.05  # fewer rows than this with a separator may be slips in single-label data


@dataclass(frozen=True)
class MultiLabel(Classes):
    separator: str | None = None
    """Between the labels in a cell. Lists are read whatever it is."""
    vectors: bool = False
    """A list holds a 0 or a 1 for each class, not the classes' names."""

    kind = "multi_label"
    problem_type = "multi_label_classification"
    title = "multi-label classifier"
    constant_title = "the commonest label"

    @classmethod
    def recognise(
        cls, column: LabelColumn, counts: Counter[str], options: LabelOptions
    ) -> tuple[Objective, list[str]] | None:
        if options.do_classification or options.do_regression:
            return None
        lists = {cell: items for cell in counts if (items := listed(cell)) is not None}
        separator = options.label_separator or (None if lists else _find_separator(counts))
        several = separator or column.multi_hot or any(items[1:] for items in lists.values())
        if not (several or options.do_multi_label):
            if empty := [cell for cell, items in lists.items() if not items]:
                raise BadLabelError(
                    empty[0],
                    "is empty, and no row has two labels. If no class applies to such rows, add "
                    f"`do_multi_label`; if nobody labelled them, {setting('ignore_labels', empty[:1])}.",
                )
            return None

        labels: Counter[str] = Counter()
        for cell, count in counts.items():
            labels.update(dict.fromkeys(_items(cell, separator), count))
        widths = {len(items) for items in lists.values()}
        vectors = len(widths) == 1 and set(map(spelling, labels)) <= {"0", "1", "true", "false"}
        vectors &= max(widths, default=0) > 1 and not column.multi_hot
        names, notes = merge_spellings(column, labels)
        if column.class_names is not None or vectors:
            names, notes = column.class_names or tuple(map(str, range(*widths))), []
        elif (mark := no_label_mark(names)) and mark in counts and not options.do_multi_label:
            raise doubtful_mark(mark, "do_multi_label")
        if len(names) < 2:
            raise UserError(f"{column} names fewer than two classes. For one, write yes or no in each row.")
        parted = f", parted by {quoted([separator])}" if separator else ""
        notes.append(f"{column} holds any number of labels a row{parted}, so this is multi-label data.")
        return cls(within_limit(column, names), separator, vectors), notes

    def reader(self, column: LabelColumn) -> Callable[[str], np.ndarray]:
        class_id = self.class_reader(column)

        def read(cell: str) -> np.ndarray:
            # Another file may part its labels otherwise than the training file did.
            for separator in (self.separator, *_SEPARATORS):
                items = _items(cell, separator)
                if self.vectors and len(items) == len(self.names) and not column.multi_hot:
                    ticks = list(map(spelling, items))
                    if set(ticks) <= {"0", "1", "true", "false"}:
                        return np.isin(ticks, ("1", "true"))
                if None not in (ids := list(map(class_id, items))):
                    return np.bincount(np.array(ids, int), minlength=len(self.names)) > 0
            raise self.unseen(cell)

        return read

    def zeros(self, rows: int) -> np.ndarray:
        return np.zeros((rows, len(self.names)), np.float32)

    @property
    def reads_empty_cells(self) -> bool:
        return self.separator is not None

    @property
    def metrics(self) -> Mapping[str, Metric]:
        micro_f1 = scikit_metric("f1_score", average="micro", zero_division=0)
        return {"micro_f1": micro_f1, "macro_f1": MACRO_F1, "accuracy": ACCURACY}

    @property
    def usual_metrics(self) -> tuple[str, ...]:
        return "micro_f1", "macro_f1"

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        from torch.nn.functional import binary_cross_entropy_with_logits

        return binary_cross_entropy_with_logits(outputs, targets, reduction="none")

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        return (outputs > 0).astype(np.float32)

    def answers(self, outputs: np.ndarray) -> np.ndarray:
        return np.exp(-np.logaddexp(0, -outputs.astype(np.float64)))

    def confidence(self, probabilities: np.ndarray) -> np.ndarray:
        """That of the least sure of a row's decisions."""
        return np.maximum(probabilities, 1 - probabilities).min(1)

    def constant(self, labels: np.ndarray, rows: int) -> np.ndarray:
        answers = self.zeros(rows)
        answers[:, labels.sum(0).argmax()] = 1
        return answers

    def strata(self, labels: np.ndarray) -> np.ndarray:
        """Each row goes with its rarest class, which a split is likeliest to get wrong."""
        by_rarity = labels[:, np.argsort(labels.sum(0), kind="stable")]
        return np.unique(np.where(labels.any(1), by_rarity.argmax(1), -1), return_inverse=True)[1]

    def describe(self, labels: np.ndarray) -> str:
        sizes = labels.sum(1)
        return f"{len(self.names):,} labels, {sizes.mean():.2g} a row; {(sizes == 0).sum():,} rows have none."

    def spell(self, labels: np.ndarray) -> list[Any]:
        return [list(compress(self.names, row)) for row in labels.tolist()]

    def balance(self, labels: np.ndarray) -> np.ndarray:
        weights = 1 / np.where(labels, labels.mean(0), 1 - labels.mean(0))
        return (weights / weights.mean(0)).astype(np.float32)

    def as_given(self, labels: np.ndarray, values: Any, *, in_columns: bool) -> Any:
        if in_columns or self.vectors:
            return labels.astype(int)
        return [values[row].tolist() for row in labels.astype(bool)]

    def agreement(self, true: Any, predicted: Any, weights: Any) -> float:
        from sklearn.preprocessing import MultiLabelBinarizer

        if isinstance(predicted, list):
            true = [_items(row, self.separator) if isinstance(row, str) else row for row in true]
            true, predicted = np.split(MultiLabelBinarizer().fit_transform([*true, *predicted]), [len(true)])
        return scikit_metric("f1_score", average="micro", sample_weight=weights).score(true, predicted)

    def rows_by_class(self, labels: np.ndarray) -> dict[str, np.ndarray]:
        return dict(zip(self.names, map(np.flatnonzero, labels.T), strict=True))

    def calibration(self, outputs: np.ndarray, labels: np.ndarray) -> dict[str, float]:
        """Over every decision about a row and a class."""
        losses = np.logaddexp(0, np.where(labels, -1.0, 1.0) * outputs)
        return calibration_scores(losses, self.answers(abs(outputs)), self.decode(outputs) == labels)


def _items(cell: str, separator: str | None) -> list[str]:
    if (items := listed(cell)) is not None:
        return items
    return list(filter(None, map(str.strip, cell.split(separator) if separator else [cell])))


def _find_separator(counts: Counter[str]) -> str | None:
    """The sign that joins labels which also stand alone, as in "red|blue" beside "red" and "blue"."""
    for separator in _SEPARATORS:
        cells = [cell for cell in counts if separator in cell and not FRACTION.fullmatch(cell)]
        joined = [cell for cell in cells if all(part.strip() in counts for part in cell.split(separator))]
        if joined and sum(counts[cell] for cell in cells) < _STRAY_SHARE * counts.total():
            raise BadLabelError(
                joined[0],
                "joins labels that also stand alone, which few rows do. For multi-label data, give "
                f"{setting('label_separator', separator)}; for a class of its own, `do_classification`.",
            )
        if joined:
            return separator
    return None
