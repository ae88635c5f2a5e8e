"""What the data layer hands to the rest: texts, labels, and what they mean."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any

import numpy as np

from brownne_hf.errors import UserError
from brownne_hf.text.objectives import OBJECTIVES, Objective


@dataclass(frozen=True)
class Schema:
    """The columns that a model was trained on, and how to read their labels again. Run folders store it."""

    text_columns: tuple[str, ...]
    label_column: str
    objective: Objective
    label_columns: tuple[str, ...] = ()
    """A column of 0 and 1 for each class, where the labels came so."""
    ignore_labels: tuple[str, ...] = ()
    rejected_rows: str | None = None

    def to_dict(self) -> dict[str, Any]:
        record = asdict(self)
        reading = {key: value for key, value in record["objective"].items() if key != "names"}
        record |= {"label_names": self.objective.classes, "objective": self.objective.kind, **reading}
        return {key: list(value) if isinstance(value, tuple) else value for key, value in record.items()}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Schema":
        record = {key: tuple(value) if isinstance(value, list) else value for key, value in stored.items()}
        # Version 0.1.0 had two objectives, and named neither.
        kind = record.get("objective", "single_label" if record["label_names"] else "regression")
        if kind not in OBJECTIVES:
            raise UserError(f"This run's objective, {kind}, needs a newer version of brownne_hf.")

        def build(target: Any, **values: Any) -> Any:
            return target(**{f.name: record[f.name] for f in fields(target) if f.name in record} | values)

        names = record["label_names"] or (record["label_column"],)
        return build(cls, objective=build(OBJECTIVES[kind], names=names))


@dataclass(frozen=True)
class Examples:
    """One or two columns of text, with labels in their objective's form or none."""

    texts: tuple[list[str], ...]
    labels: np.ndarray | None
    lines: np.ndarray | None = None
    """Each row's line or row number in its source."""

    def __len__(self) -> int:
        return len(self.texts[0])

    def take(self, indices: Sequence[int] | np.ndarray) -> "Examples":
        """The rows at `indices`, in that order."""
        rows = np.asarray(indices, dtype=np.int64)
        texts = tuple([column[row] for row in rows.tolist()] for column in self.texts)
        labels, lines = (None if array is None else array[rows] for array in (self.labels, self.lines))
        return Examples(texts, labels, lines)

    @staticmethod
    def joined(parts: Sequence["Examples"]) -> "Examples":
        """The rows of `parts`, end to end."""

        def join(arrays: list[Any]) -> np.ndarray | None:
            return None if any(array is None for array in arrays) else np.concatenate(arrays)

        columns = zip(*(part.texts for part in parts), strict=True)
        texts = tuple([text for piece in pieces for text in piece] for pieces in columns)
        return Examples(texts, join([part.labels for part in parts]), join([part.lines for part in parts]))


@dataclass(frozen=True)
class Data:
    """Everything that one run reads."""

    schema: Schema
    train: Examples
    validation: dict[str, Examples]  # empty where every row is trained on
    test: dict[str, Examples]  # only what `test_file` named
    notes: tuple[str, ...]  # sentences for the user: choices made, and what looks wrong
    held_out: bool = False  # whether the validation rows were split off the training rows

    @property
    def deciding(self) -> str | None:
        """The name of the validation split whose score counts: the first, where there are several."""
        return next(iter(self.validation), None)

    @property
    def splits(self) -> dict[str, Examples]:
        """Every set of rows by name, the training rows first."""
        return {"train": self.train, **self.validation, **self.test}
