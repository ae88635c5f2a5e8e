"""From a table's rows to examples, refusing each bad row by its number."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import compress, islice
from typing import Any

import numpy as np

from brownne_hf.errors import UserError
from brownne_hf.text.data.columns import Columns, plain_name
from brownne_hf.text.data.examples import Examples
from brownne_hf.text.data.table import MAX_TEXT_CHARACTERS, Row, Table, as_text, is_blank, quoted
from brownne_hf.text.objectives import Objective
from brownne_hf.text.objectives.labels import FRACTION, WHOLE, BadLabelError, LabelColumn, spelling, tick

MAX_TRAINING_ROWS = 5_000_000
_TOTALS = ("total", "grand total", "sum", "average", "mean")
# Where Prodigy, Label Studio and Argilla say that a row's label is not to be believed.
_VERDICTS = {"answer": ("reject", "ignore"), "wascancelled": ("true",), "status": ("discarded",)}


@dataclass(frozen=True)
class Rows:
    """The texts and labels of some rows, as they were written. A missing label is ""."""

    table: Table
    columns: Columns
    label_column: LabelColumn
    numbers: list[int]
    texts: tuple[list[str], ...]
    labels: list[str]
    blank: set[int]
    """The numbers of the rows with nothing in any cell."""
    rejected: dict[int, str]
    """The rows whose label an annotation tool disowns, and how it says so."""

    def only(self, kept: Sequence[bool]) -> "Rows":
        if all(kept):
            return self
        numbers, labels = list(compress(self.numbers, kept)), list(compress(self.labels, kept))
        texts = tuple(list(compress(column, kept)) for column in self.texts)
        return replace(self, numbers=numbers, labels=labels, texts=texts)

    def believed(self, ignore_labels: Sequence[str], rejected_rows: str | None) -> list[bool]:
        """For each row, whether its label cell is to be taken at its word."""
        marks = set(map(spelling, ignore_labels))
        if self.label_column.class_names is not None and "-1" in marks:
            marks.add("")  # which is how `pick` passes on a withheld label
        ignored = {label for label in set(self.labels) if spelling(label) in marks} if marks else ()
        unwanted = self.blank.union(() if rejected_rows == "keep" else self.rejected)
        rows = zip(self.numbers, self.labels, strict=True)
        return [number not in unwanted and label not in ignored for number, label in rows]

    def unlabelled(self) -> Examples:
        return Examples(self.texts, None, np.array(self.numbers))

    def examples(self, objective: Objective) -> Examples:
        """The rows as examples, each of which must have a label."""
        if not objective.reads_empty_cells:
            self.require_labels()
        distinct = {label: index for index, label in enumerate(dict.fromkeys(self.labels))}
        values, read = objective.zeros(len(distinct)), objective.reader(self.label_column)
        with self.naming_the_row():
            for label, index in distinct.items():
                values[index] = read(label)
        return replace(self.unlabelled(), labels=values[[distinct[label] for label in self.labels]])

    def ends_with_a_total(self, objective: Objective) -> bool:
        """A spreadsheet's last row of sums would pass for one more score, or for a class of its own."""
        label = self.labels[-1]
        return (
            self.texts[0][-1].strip(" :").casefold() in _TOTALS
            and bool(WHOLE.fullmatch(label) or FRACTION.fullmatch(label))
            and not (spelling(label) in objective.names and label in self.labels[:-1])
        )

    def require_labels(self) -> None:
        self._refuse(
            [not label for label in self.labels],
            f"no label in column {quoted([self.label_column.name])}",
            "Fill in such rows, or leave them out with `ignore_labels=['']`.",
        )

    def require_texts(self) -> None:
        for index, texts in zip(self.columns.texts, self.texts, strict=True):
            problem = f"no text in column {quoted([self.table.columns[index]])}"
            self._refuse([not text.strip() for text in texts], problem, "Fill in or remove such rows.")

    @contextmanager
    def naming_the_row(self) -> Iterator[None]:
        """Give an error about a label the place where that label first stands."""
        try:
            yield
        except BadLabelError as error:
            number = self.numbers[self.labels.index(error.label)]
            raise UserError(f"{self.table.at(number)}: {error}") from None

    def _refuse(self, faulty: list[bool], problem: str, remedy: str) -> None:
        if numbers := list(compress(self.numbers, faulty)):
            others = ", ".join(map(str, numbers[1:6])) + (", ..." if len(numbers) > 6 else "")
            more = f" So do {len(numbers) - 1:,} more ({others})." if others else ""
            raise UserError(f"{self.table.at(numbers[0])} has {problem}.{more} {remedy}")


def read_rows(table: Table, columns: Columns) -> Rows:
    """All of a table's rows, held in memory."""
    rows = pick(table, columns, islice(table.rows(), MAX_TRAINING_ROWS + 1))
    if not rows.numbers:
        raise no_rows(table)
    if len(rows.numbers) > MAX_TRAINING_ROWS:
        raise UserError(
            f"{table.name} has more than {MAX_TRAINING_ROWS:,} rows, the limit for training. Use a sample."
        )
    return rows


def no_rows(table: Table) -> UserError:
    return UserError(f"{table.name} has no rows, only the header {quoted(table.columns)}.")


def pick(table: Table, columns: Columns, source: Iterable[Row]) -> Rows:
    """The texts and labels of `source`, which are rows of `table`."""
    column = _label_column(table, columns)
    rows = Rows(table, columns, column, [], tuple([] for _ in columns.texts), [], set(), {})
    outputs = list(zip(rows.texts, columns.texts, strict=True))
    used = {*columns.texts, columns.label, *columns.ticks}
    verdicts = [
        (index, _VERDICTS[name])
        for index, name in enumerate(map(plain_name, table.columns))
        if name in _VERDICTS and index not in used
    ]
    # On the Hub, the class id -1 marks a row whose label is withheld.
    withheld = () if column.class_names is None else ("-1", "-1.0")
    for number, cells in source:
        rows.numbers.append(number)
        for texts, index in outputs:
            cell = cells[index]
            is_plain = type(cell) is str and cell.isascii() and len(cell) <= MAX_TEXT_CHARACTERS
            texts.append(cell if is_plain else _text(table, number, index, cell))
        label = "" if columns.label is None else as_text(cells[columns.label]).strip()
        if label and label == column.name and rows.texts[0][-1].strip() == table.columns[columns.texts[0]]:
            raise UserError(
                f"{table.at(number)} repeats the header. Remove it; "
                "a file that has a header needs no `column_names`."
            )
        if not label and is_blank(cells):
            rows.blank.add(number)
        elif columns.ticks:
            label = _ticked(table, number, columns.ticks, cells)
        rows.labels.append("" if label in withheld else label)
        for index, words in verdicts:
            if (word := as_text(cells[index]).strip().lower()) in words:
                rows.rejected[number] = f"{quoted([word])} in column {quoted([table.columns[index]])}"
    return rows


def _label_column(table: Table, columns: Columns) -> LabelColumn:
    if columns.ticks:
        classes = tuple(table.columns[index] for index in columns.ticks)
        return LabelColumn(table.name, "labels", classes, multi_hot=True)
    name = "" if columns.label is None else table.columns[columns.label]
    mark = table.decimal_marks.get(name, ".")
    return LabelColumn(table.name, name, table.class_names.get(name), mark, table.mark_is_stated)


def _ticked(table: Table, number: int, ticks: tuple[int, ...], cells: list[Any]) -> str:
    """The positions of a row's ticked columns, as a list. A row with all of them empty has no label."""
    written = [as_text(cells[index]).strip() for index in ticks]
    has_zero = False in map(tick, written)
    for index, cell in zip(ticks, written, strict=True):
        # Blanks may stand for 0, but not beside a 0.
        if tick(cell) is None and (cell or has_zero):
            raise UserError(
                f"{table.at(number)}: column {quoted([table.columns[index]])} holds {quoted([cell])}, "
                "but a class's column holds 1 or 0. Correct or remove the row."
            )
    return json.dumps([place for place, cell in enumerate(written) if tick(cell)]) if any(written) else ""


def _text(table: Table, number: int, index: int, cell: Any) -> str:
    if isinstance(cell, list | dict | bytes):
        raise UserError(
            f"{table.at(number)}: column {quoted([table.columns[index]])} holds {quoted([as_text(cell)])}, "
            "which is not one text. Join it into a string, or choose another with `text_column_names`."
        )
    text = as_text(cell)
    if len(text) > MAX_TEXT_CHARACTERS:
        raise UserError(
            f"{table.at(number)}: a text is longer than the limit of {MAX_TEXT_CHARACTERS:,} characters. "
            "Shorten it."
        )
    try:
        text.encode()
    except UnicodeEncodeError as error:  # JSON can spell half of an emoji, and tokenizers reject it
        raise UserError(
            f"{table.at(number)}: the text has half of a surrogate pair, {text[error.start]!a}. Remove it."
        ) from None
    return text
