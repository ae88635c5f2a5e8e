"""From a table's rows to examples, refusing each bad row by its number."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from brownne_hf.errors import UserError
from brownne_hf.text.data.columns import Columns
from brownne_hf.text.data.examples import Examples
from brownne_hf.text.data.labels import BadLabelError, label_reader
from brownne_hf.text.data.table import Row, Table, as_text, quoted

MAX_TRAINING_ROWS = 5_000_000


@dataclass(frozen=True)
class Rows:
    """The texts and labels of some rows, as they were written. A missing label is ""."""

    table: Table
    columns: Columns
    numbers: list[int]
    texts: tuple[list[str], ...]
    labels: list[str]

    @property
    def label_column(self) -> str:
        return "" if self.columns.label is None else self.table.columns[self.columns.label]

    def label_values(self, names: tuple[str, ...] | None) -> np.ndarray:
        """The class ids or scores of the rows that have a label."""
        read = label_reader(self.table, self.label_column, names)
        with self.naming_the_row():
            values = [read(label) for label in self.labels if label]
        return np.array(values, dtype=np.float32 if names is None else np.int64)

    def examples(self, names: tuple[str, ...] | None) -> Examples:
        """The rows as examples, each of which must have a label."""
        self.require_labels()
        return Examples(self.texts, self.label_values(names))

    def require_labels(self) -> None:
        self._refuse(
            [not label for label in self.labels], f"no label in column {quoted([self.label_column])}"
        )

    def require_texts(self) -> None:
        for index, texts in zip(self.columns.texts, self.texts, strict=True):
            column = quoted([self.table.columns[index]])
            self._refuse([not text.strip() for text in texts], f"no text in column {column}")

    def refuse_a_total(self) -> None:
        """A spreadsheet's last row of sums would pass for one more score."""
        if self.texts[0][-1].strip(" :").casefold() in ("total", "grand total", "sum", "average", "mean"):
            raise UserError(
                f"{self.table.at(self.numbers[-1])} looks like a row of totals. "
                "Remove it, or move it up if it is an example."
            )

    @contextmanager
    def naming_the_row(self) -> Iterator[None]:
        """Give an error about a label the place where that label first stands."""
        try:
            yield
        except BadLabelError as error:
            raise UserError(
                f"{self.table.at(self.numbers[self.labels.index(error.label)])}: {error}"
            ) from None

    def _refuse(self, faulty: list[bool], problem: str) -> None:
        numbers = [number for number, bad in zip(self.numbers, faulty, strict=True) if bad]
        if numbers:
            others = ", ".join(map(str, numbers[1:6])) + (", ..." if len(numbers) > 6 else "")
            more = f" So do {len(numbers) - 1:,} more ({others})." if others else ""
            raise UserError(f"{self.table.at(numbers[0])} has {problem}.{more} Fill in or remove such rows.")


def read_rows(table: Table, columns: Columns) -> Rows:
    """All of a table's rows, held in memory."""
    rows = pick(table, columns, islice(table.rows(), MAX_TRAINING_ROWS + 1))
    if not rows.numbers:
        raise UserError(f"{table.name} has no rows, only the header {quoted(table.columns)}.")
    if len(rows.numbers) > MAX_TRAINING_ROWS:
        raise UserError(
            f"{table.name} has more than {MAX_TRAINING_ROWS:,} rows, the limit for training. Use a sample."
        )
    return rows


def pick(table: Table, columns: Columns, source: Iterable[Row]) -> Rows:
    """The texts and labels of `source`, which are rows of `table`."""
    rows = Rows(table, columns, [], tuple([] for _ in columns.texts), [])
    label_column = rows.label_column
    outputs = list(zip(rows.texts, columns.texts, strict=True))
    # On the Hub, the class id -1 marks a row whose label is withheld.
    withheld = ("-1", "-1.0") if label_column in table.class_names else ()
    for number, cells in source:
        rows.numbers.append(number)
        for texts, index in outputs:
            cell = cells[index]
            texts.append(cell if type(cell) is str and cell.isascii() else _text(table, number, index, cell))
        label = "" if columns.label is None else as_text(cells[columns.label]).strip()
        if label and label == label_column and rows.texts[0][-1].strip() == table.columns[columns.texts[0]]:
            raise UserError(
                f"{table.at(number)} repeats the header. Remove it; "
                "a file that has a header needs no --column_names."
            )
        rows.labels.append("" if label in withheld else label)
    return rows


def _text(table: Table, number: int, index: int, cell: Any) -> str:
    if isinstance(cell, list | dict | bytes):
        raise UserError(
            f"{table.at(number)}: column {quoted([table.columns[index]])} holds {quoted([as_text(cell)])}, "
            "which is not one text. Join it into a string, or choose another with --text_column_names."
        )
    text = as_text(cell)
    try:
        text.encode()
    except UnicodeEncodeError as error:  # JSON can spell half of an emoji, and tokenizers reject it
        raise UserError(
            f"{table.at(number)}: the text has half of a surrogate pair, {text[error.start]!a}. Remove it."
        ) from None
    return text
