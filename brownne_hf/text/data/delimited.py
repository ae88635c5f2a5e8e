"""CSV and TSV files, as programs, spreadsheets and people write them. Every cell stays text."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from brownne_hf.errors import UserError
from brownne_hf.text.data.table import Row, Table, open_text, quoted

MAX_CELL_CHARACTERS = 1_000_000
_SEPARATORS = {",": "comma", "\t": "tab", ";": "semicolon", "|": "bar"}
_SAMPLE_ROWS = 200
# 3,5 or 0,125, but not 1,250, which may be a thousand and more.
_PLAIN_DECIMAL_COMMA = re.compile(r"-?(\d+,(\d{1,2}|\d{4,})|0,\d+)")


@dataclass(frozen=True)
class _Dialect:
    separator: str
    quoting: bool  # False: a quote is a character like any other, and each line is a row


def read_delimited(path: Path, column_names: tuple[str, ...] = ()) -> Table:
    """Open a delimited file. With `column_names` it has no header."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))
    dialect = _find_dialect(path, one_column=len(column_names) == 1)
    head = _head(path, dialect)
    if not head:
        next(_records(path, dialect), None)  # raises if the very first row is malformed
        raise UserError(f"{path.name} is empty.")
    if column_names:
        columns, header_line, titles = column_names, 0, []
    else:
        start = _find_header(head)
        (header_line, cells), titles = head[start], head[:start]
        columns = tuple(cell.strip() for cell in cells)

    def rows() -> Iterator[Row]:
        width = len(columns)
        for number, cells in _records(path, dialect):
            if number <= header_line:
                continue
            if len(cells) != width:
                if any(cell.strip() for cell in cells[width:]):
                    raise _too_wide(f"{path.name}, line {number}", cells, columns, dialect)
                cells = (cells + [""] * width)[:width]
            yield number, cells

    notes = tuple(
        f"{path.name}: line {number} ({quoted(cells[:1])}) is above the header and was skipped."
        for number, cells in titles
    )
    # Spreadsheets separate with semicolons where the comma is the decimal mark.
    decimal_comma = dialect.separator == ";" and any(
        _PLAIN_DECIMAL_COMMA.fullmatch(cell.strip()) for _, cells in head for cell in cells
    )
    return Table(path.name, columns, rows, decimal_comma=decimal_comma, notes=notes)


def _records(path: Path, dialect: _Dialect) -> Iterator[Row]:
    """Each row that is not blank, with the line on which it starts."""
    with open_text(path) as file:
        reader = csv.reader(
            file,
            delimiter=dialect.separator,
            quoting=csv.QUOTE_MINIMAL if dialect.quoting else csv.QUOTE_NONE,
            skipinitialspace=dialect.separator != "\t",
            strict=True,  # otherwise a quote that is never closed swallows the rows after it
        )
        number = 1
        try:
            for cells in reader:
                if any(map(str.strip, cells)):
                    yield number, cells
                number = reader.line_num + 1
        except csv.Error as error:
            raise _malformed(f"{path.name}, line {number}", error) from None


class _MalformedError(UserError):
    """The file cannot be parsed in the dialect that was tried."""


def _malformed(place: str, error: csv.Error) -> _MalformedError:
    if "field limit" in str(error):
        return _MalformedError(
            f"{place}: a cell is longer than the limit of {MAX_CELL_CHARACTERS:,} characters. "
            "Shorten it, or close the quote that opens it."
        )
    return _MalformedError(
        f"{place}: a cell opens with a quote but does not end with one ({error}). "
        'Put the whole cell in quotes and double those inside it: """Yes,"" she said".'
    )


def _too_wide(place: str, cells: list[str], columns: tuple[str, ...], dialect: _Dialect) -> UserError:
    return UserError(
        f"{place} has {len(cells)} cells ({quoted(cells, 5)}), but the columns are {quoted(columns)}. "
        f"Put a cell that holds a {_SEPARATORS[dialect.separator]} in double quotes."
    )


def _head(path: Path, dialect: _Dialect) -> list[Row]:
    """The first rows, as far as they can be parsed."""
    head: list[Row] = []
    with suppress(_MalformedError):
        head.extend(islice(_records(path, dialect), _SAMPLE_ROWS))
    return head


def _find_dialect(path: Path, *, one_column: bool) -> _Dialect:
    """Choose the separator that cuts the most rows into one number of cells; the suffix breaks ties."""

    def agreement(separator: str) -> float:
        head = _head(path, _Dialect(separator, quoting=separator != "\t"))
        widths = Counter(len(cells) for _, cells in head if len(cells) > 1)
        return max(widths.values()) / len(head) if widths else 0.0

    usual = "," if path.suffix.lower() == ".csv" else "\t"
    shares = {separator: agreement(separator) for separator in dict.fromkeys([usual, *_SEPARATORS])}
    best = max(shares, key=shares.__getitem__)
    dialect = _Dialect(best if shares[best] > 0.5 and not one_column else usual, quoting=True)
    if dialect.separator == "\t" and not _is_quoted(path, dialect):
        return replace(dialect, quoting=False)
    return dialect


def _is_quoted(path: Path, dialect: _Dialect) -> bool:
    """Whether a TSV quotes its cells, as spreadsheets and pandas do, or holds bare quotes, as GLUE does.

    It does if its first line is all in quotes. Otherwise the whole file must parse that way, with no pair
    of quotes that joins cells or rows, and with the quotes inside cells doubled.
    """
    lines = _head(path, replace(dialect, quoting=False))
    if lines and all(len(cell) > 1 and cell[0] == cell[-1] == '"' for cell in lines[0][1]):
        return True
    width = _usual_width(lines)
    holds_quotes = False
    try:
        for _, cells in _records(path, dialect):
            text = "".join(cells)
            joins_rows = ("\n" in text or "\r" in text) and text.count("\t") >= width - 1
            if joins_rows or ("\t" in text and len(cells) < width):
                return False
            holds_quotes |= '"' in text
    except _MalformedError:
        return False
    with open_text(path) as file:
        return not holds_quotes or any('""' in line for line in file)


def _usual_width(head: list[Row]) -> int:
    widths = Counter(len(cells) for _, cells in head)
    return max(widths, key=lambda width: (widths[width], width), default=1)


def _find_header(head: list[Row]) -> int:
    """The index of the header: the first row that is not a title, which fills only its first cell."""
    filled = [any(map(str.strip, cells[1:])) for _, cells in head]
    if sum(filled) * 2 <= len(head):  # a table of one column
        return int(head[0][1][0].startswith("sep=") and len(head) > 1)
    return filled.index(True)
