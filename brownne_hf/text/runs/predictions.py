"""Logits as the columns of a CSV file."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import softmax

from brownne_hf.text.data.examples import Examples, Schema
from brownne_hf.writing import replacing

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"\s*[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?\s*")


def prediction_columns(logits: np.ndarray, schema: Schema) -> dict[str, list[Any]]:
    """`prediction`, and for classes a `probability_NAME` for each."""
    if schema.label_names is None:
        return {"prediction": _shortest(logits[:, 0])}
    columns = {"prediction": [schema.label_names[index] for index in logits.argmax(1)]}
    probabilities = map(_shortest, softmax(logits, axis=1).T)
    return columns | {
        f"probability_{name}": p for name, p in zip(schema.label_names, probabilities, strict=True)
    }


def write_predictions(path: Path, examples: Examples, logits: np.ndarray, schema: Schema) -> None:
    """The texts, the labels if there are any, and the predictions."""
    columns: list[tuple[str, Sequence[Any]]] = list(zip(schema.text_columns, examples.texts, strict=True))
    if (labels := examples.labels) is not None:
        names = schema.label_names
        columns.append(
            (schema.label_column, [names[index] for index in labels] if names else _shortest(labels))
        )
    columns += prediction_columns(logits, schema).items()
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        rows = zip(*([name, *cells] for name, cells in columns), strict=True)
        csv.writer(file).writerows(map(inert, row) for row in rows)


def inert(cell: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front. Numbers do not."""
    return (
        f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell
    )


def _shortest(scores: np.ndarray) -> list[float]:
    """fp32 numbers with the digits that they have: 3.8, not 3.799999952316284."""
    return scores.astype(np.float32).astype(str).astype(float).tolist()
