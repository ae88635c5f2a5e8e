"""Predictions beside the rows that they are for, as CSV, TSV or JSON Lines."""

import csv
import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TextIO

import numpy as np

from brownne_hf.text.data.examples import Examples, Schema
from brownne_hf.text.data.table import as_text

_FORMULA = re.compile(r"\s*[=+\-@]")
# Dashes alone, or an amount such as -1,234.50, -5%, -$3, -2 kg or +49 30 1234: no operator and no call.
_HARMLESS = re.compile(
    r"\s*(?:[+-]+|[+-] ?[$€£¥]?[.,]?\d[\d\s.,'\u2019:]*(?:[eE][+-]?\d+)?[%$€£¥°]?[^\W\d]*)\s*"
)


@dataclass(frozen=True)
class Chunk:
    cells: list[list[Any]]
    """The input's rows."""
    added: dict[str, list[Any]]
    """The columns of predictions, `prediction` first."""


def write_table(file: TextIO, suffix: str, columns: Sequence[str], chunks: Iterable[Chunk]) -> None:
    """CSV, TSV or JSON Lines, by the suffix, to a file that was opened with newline=""."""
    is_json = suffix.lower() == ".jsonl"
    writer = csv.writer(file, delimiter="\t" if suffix.lower() == ".tsv" else ",")
    header: list[str] = []
    for chunk in chunks:
        if not header:
            header = _header(columns, chunk.added, unique=is_json)
            if not is_json:
                writer.writerow(map(_inert, header))
        for cells, *added in zip(chunk.cells, *chunk.added.values(), strict=True):
            if is_json:
                values = [*(cell if cell == cell else None for cell in cells), *added]  # JSON has no NaN
                record = dict(zip(header, values, strict=True))
                file.write(json.dumps(record, ensure_ascii=False, default=str) + "\n")
            else:
                writer.writerow(map(_inert, [*cells, *added]))


def write_examples(file: TextIO, examples: Examples, outputs: np.ndarray, schema: Schema) -> None:
    """A CSV file of the texts, the labels if there are any, the objective's columns and `line`."""
    names, columns = list(schema.text_columns), list(examples.texts)
    if examples.labels is not None:
        names.append(schema.label_column)
        columns.append(schema.objective.spell(examples.labels))
    added = schema.objective.columns(outputs, examples.labels)
    if examples.lines is not None:
        added["line"] = examples.lines.tolist()
    write_table(file, ".csv", names, [Chunk(list(map(list, zip(*columns, strict=True))), added)])


def _inert(cell: Any) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    text = as_text(cell)
    return f"'{text}" if _FORMULA.match(text) and not _HARMLESS.fullmatch(text) else text


def _header(columns: Sequence[str], added: Iterable[str], *, unique: bool) -> list[str]:
    """An input column whose name is taken gets `input_` before it, and if need be its position after it."""
    taken = set(added)
    names = []
    for position, name in enumerate(columns, 1):
        if name in taken and (name or unique):
            name = f"input_{name}"
            while name in taken:
                name = f"{name}_{position}"
        taken.add(name)
        names.append(name)
    return [*names, *added]
