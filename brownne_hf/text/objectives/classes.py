"""What the objectives that choose among named classes share."""

import re
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from brownne_hf.errors import UserError
from brownne_hf.text.data.table import quoted
from brownne_hf.text.objectives.base import Objective, shortest
from brownne_hf.text.objectives.labels import WHOLE, BadLabelError, LabelColumn, in_order, spelling

MAX_CLASSES = 1_000
_NO_LABEL_WORDS = re.compile(r"#?n/a|<na>|nan|\\n|unlabell?ed|(no|not)[ _-]label(l?ed)?|tbd")
_NO_LABEL_SIGNS = re.compile(r"[-\u2010-\u2015\u2212?._]+")


class Classes(Objective):
    @abstractmethod
    def confidence(self, probabilities: np.ndarray) -> np.ndarray:
        """How sure the model is of each row's prediction."""

    @abstractmethod
    def agreement(self, true: Any, predicted: Any, weights: Any) -> float:
        """The estimator's `score`, on labels as `as_given` returns them. Some may be new to the model."""

    def class_reader(self, column: LabelColumn) -> Callable[[str], int | None]:
        """A function from one class, as this column writes it, to its position in `names`."""
        exact = {name: index for index, name in enumerate(self.names)}
        spellings = Counter(map(spelling, self.names))
        loose = {spelling(name): index for name, index in exact.items() if spellings[spelling(name)] == 1}
        declared = {str(index): name for index, name in enumerate(column.class_names or ())}

        @lru_cache(maxsize=4 * MAX_CLASSES)
        def class_id(label: str) -> int | None:
            for candidate in (declared.get(spelling(label), label), label):
                if (index := exact.get(candidate, loose.get(spelling(candidate)))) is not None:
                    return index
            return None

        return class_id

    def unseen(self, label: str) -> BadLabelError:
        return BadLabelError(label, f"was never seen in training, where the labels are {quoted(self.names)}.")

    def columns(self, outputs: np.ndarray, labels: np.ndarray | None = None) -> dict[str, list[Any]]:
        predicted, probabilities = self.decode(outputs), self.answers(outputs)
        columns = {
            "prediction": self.spell(predicted),
            "confidence": shortest(self.confidence(probabilities)),
        }
        if labels is not None:
            columns["correct"] = (predicted == labels).reshape(len(labels), -1).all(1).tolist()
        return columns | self._for_each("probability", shortest(probabilities.T))

    def breakdown(self, labels: np.ndarray, predicted: np.ndarray) -> dict[str, Any]:
        from sklearn.metrics import precision_recall_fscore_support

        columns = precision_recall_fscore_support(
            labels, predicted, labels=range(len(self.names)), zero_division=0
        )
        classes = {
            name: {"precision": float(precision), "recall": float(recall), "f1": float(f1), "rows": int(rows)}
            for name, precision, recall, f1, rows in zip(self.names, *columns, strict=True)
        }
        return {"classes": classes}


def merge_spellings(column: LabelColumn, counts: Counter[str]) -> tuple[tuple[str, ...], list[str]]:
    """The class names, each in its commonest spelling, and a note for each that has several."""
    groups: dict[str, list[str]] = {}
    for label, _ in counts.most_common():
        groups.setdefault(spelling(label), []).append(label)
    names = [key if WHOLE.fullmatch(key) else group[0] for key, group in groups.items()]
    notes = [f"{column} has {quoted(group)}, read as one class." for group in groups.values() if group[1:]]
    return in_order(names), notes


def within_limit(column: LabelColumn, names: tuple[str, ...]) -> tuple[str, ...]:
    if len(names) > MAX_CLASSES:
        raise UserError(
            f"{column} has {len(names):,} different labels ({quoted(names, 3)}); the limit is "
            f"{MAX_CLASSES:,}. Choose another column with `label_column_name`, or merge rare classes."
        )
    return names


def no_label_mark(names: tuple[str, ...]) -> str | None:
    """The class that looks like a mark for "no label": n/a, a lone - or ?, or -1 or 999 beside class ids."""
    signs = [name for name in names if _NO_LABEL_SIGNS.fullmatch(name)]
    marks = [name for name in names if _NO_LABEL_WORDS.fullmatch(spelling(name))]
    if all(name in signs or re.search(r"\w", name) for name in names) and len(signs) < len(names):
        marks += signs  # beside + or !, they are classes
    for mark in filter(re.compile(r"-1|-100|-9+|99+").fullmatch, names):
        others = [name for name in names if name != mark]
        numbers = [int(name) for name in others if WHOLE.fullmatch(name)]
        if len(numbers) == len(others) > 1 and numbers[0] in (0, 1) and numbers[-1] <= len(numbers):
            if not 0 <= int(mark) <= numbers[-1] + 1 and names != ("-1", "0", "1"):
                marks.append(mark)
        elif len(others) > 1 and not numbers and int(mark) < 0:
            marks.append(mark)
    return next(iter(marks), None)
