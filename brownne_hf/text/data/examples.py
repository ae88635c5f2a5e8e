"""What the data layer hands to the rest: texts, labels, and what they mean."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Schema:
    """The columns and classes that a model was trained on. Run folders store it."""

    text_columns: tuple[str, ...]
    label_column: str
    label_names: tuple[str, ...] | None  # None for regression

    @classmethod
    def from_dict(cls, record: Mapping[str, Any]) -> "Schema":
        """The inverse of `dataclasses.asdict`, also after a trip through JSON."""
        names = record["label_names"]
        return cls(
            tuple(record["text_columns"]), record["label_column"], None if names is None else tuple(names)
        )


@dataclass(frozen=True)
class Examples:
    """One or two columns of text, with int64 class ids, float32 scores or no labels."""

    texts: tuple[list[str], ...]
    labels: np.ndarray | None

    def __len__(self) -> int:
        return len(self.texts[0])

    def take(self, indices: Sequence[int] | np.ndarray) -> "Examples":
        """The rows at `indices`, in that order."""
        rows = np.asarray(indices, dtype=np.int64)
        texts = tuple([column[row] for row in rows.tolist()] for column in self.texts)
        return Examples(texts, None if self.labels is None else self.labels[rows])

    @staticmethod
    def joined(parts: Sequence["Examples"]) -> "Examples":
        """The rows of labelled `parts`, end to end."""
        columns = zip(*(part.texts for part in parts), strict=True)
        texts = tuple([text for piece in pieces for text in piece] for pieces in columns)
        return Examples(texts, np.concatenate([part.labels for part in parts if part.labels is not None]))


@dataclass(frozen=True)
class Data:
    """Everything that one run reads."""

    schema: Schema
    train: Examples
    validation: dict[str, Examples]  # empty after --train_on_all
    test: dict[str, Examples]  # only what --test_file named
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
