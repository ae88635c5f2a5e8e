"""CSV and TSV files, as programs, spreadsheets and people write them. Every cell stays text."""

import csv
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from brownne_hf.errors import UserError
from brownne_hf.text.data.columns import is_header
from brownne_hf.text.data.options import FileOptions
from brownne_hf.text.data.sheets import filled_head, find_header, grid_table
from brownne_hf.text.data.table import MAX_TEXT_CHARACTERS, Row, Table, open_text


class _MalformedError(UserError):
    """The file cannot be parsed in the dialect that was tried."""


@dataclass(frozen=True)
class _Dialect:
    path: Path
    encoding: str
    separator: str
    quoting: bool = True  # False: a quote is a character like any other, and each line is a row

    def parse(self) -> Iterator[tuple[int, list[str], list[str]]]:
        """Each row's first line number, its cells, and its lines as they are written."""
        lines: list[str] = []

        def source() -> Iterator[str]:
            with open_text(self.path, self.encoding) as file:
                for line in file:
                    lines.append(line)
                    yield line

        number = 1
        try:
            for cells in csv.reader(
                source(),
                delimiter=self.separator,
                quoting=csv.QUOTE_MINIMAL if self.quoting else csv.QUOTE_NONE,
                skipinitialspace=self.separator != "\t",
                strict=True,  # otherwise a quote that is never closed swallows the rows after it
            ):
                yield number, cells, lines
                number, lines = number + len(lines), []
        except csv.Error as error:
            raise _malformed(f"{self.path.name}, line {number}", error) from None

    def records(self) -> Iterator[Row]:
        return ((number, cells) for number, cells, _ in self.parse())

    def untrimmed_records(self) -> Iterator[Row]:
        """With the spaces that follow a separator, unless they stand before an opening quote."""
        for number, cells, lines in self.parse():
            with suppress(csv.Error):
                exact = next(csv.reader(lines, delimiter=self.separator))
                if [cell.lstrip(" ") for cell in exact] == [cell.lstrip(" ") for cell in cells]:
                    cells = exact
            yield number, cells

    def head(self) -> list[Row]:
        """The first rows that are not blank, as far as they can be parsed."""
        head: list[Row] = []
        with suppress(_MalformedError):
            head.extend(filled_head(self.records()))
        return head


def read_delimited(path: Path, options: FileOptions) -> Table:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_TEXT_CHARACTERS))
    dialect = _find_separator(path, options)
    notes: list[str] = []
    if dialect.separator == "\t":
        quoting, notes = (
            (options.tsv_quotes == "cells", []) if options.tsv_quotes else _quoting(dialect, options)
        )
        dialect = replace(dialect, quoting=quoting)
    head = dialect.head() or list(
        filled_head(dialect.records())
    )  # which raises if the first row is malformed
    table, exact = (
        grid_table(path.name, "line", head, records, options.column_names, dialect.separator == ";")
        for records in (dialect.records, dialect.untrimmed_records)
    )
    verbatim = None if dialect.separator == "\t" else exact.rows
    return replace(table, notes=(*table.notes, *notes), verbatim=verbatim)


def _malformed(place: str, error: csv.Error) -> _MalformedError:
    if "field limit" in str(error):
        return _MalformedError(
            f"{place}: a cell is longer than the limit of {MAX_TEXT_CHARACTERS:,} characters. "
            "Shorten it, or close the quote that opens it."
        )
    return _MalformedError(
        f"{place}: a cell opens with a quote but does not end with one ({error}). "
        'Put the whole cell in quotes and double those inside it: """Yes,"" she said".'
    )


def _find_separator(path: Path, options: FileOptions) -> _Dialect:
    """Choose the separator that cuts the most rows into one number of cells; the suffix breaks ties."""
    usual = _Dialect(path, options.encoding, "," if path.suffix.lower() == ".csv" else "\t")
    dialects = [replace(usual, separator=separator) for separator in (usual.separator, *",\t;|")]
    heads = {
        dialect: dialect.head()
        for quoted in dict.fromkeys(dialects)
        for dialect in (quoted, replace(quoted, quoting=quoted.separator != "\t"))
    }

    def agreement(dialect: _Dialect) -> float:
        widths = Counter(len(cells) for _, cells in heads[dialect] if len(cells) > 1)
        return max(widths.values()) / len(heads[dialect]) if widths else 0.0

    best = max(heads, key=agreement)
    if agreement(best) <= 0.5 or len(options.column_names) == 1:
        return usual
    # Under a header of one name, a sign that most texts hold is no separator.
    head = heads[best]
    titled = len(head[0][1]) == 1 and not head[0][1][0].startswith("sep=") and not options.column_names
    if titled and not ((start := find_header(head)) and is_header(head[start][1], options)):
        return usual
    return replace(best, quoting=True)


def _quoting(dialect: _Dialect, options: FileOptions) -> tuple[bool, list[str]]:
    """Whether a TSV quotes its cells, as spreadsheets and pandas do, or holds bare quotes, as GLUE does.

    It does if its first line is all in quotes. Otherwise the whole file must parse that way, with the quotes
    inside cells doubled, and no pair of quotes may join what are whole cells or rows without it.
    """
    first = replace(dialect, quoting=False).head()[:1]
    if first and all(len(cell) > 1 and cell[0] == cell[-1] == '"' for cell in first[0][1]):
        return True, []
    if not ((head := dialect.head()) or options.column_names):
        return False, []
    width = len(options.column_names or head[find_header(head)][1])
    holds_quotes = doubles_quotes = breaks_lines = False
    joins_rows = 0
    try:
        for number, cells, lines in dialect.parse():
            if '"' not in lines[0]:
                continue
            text = "".join(cells)
            if "\t" in text and len(cells) < width:
                return False, []
            holds_quotes |= '"' in text
            doubles_quotes |= '""' in "".join(lines)
            if len(lines) > 1:
                whole = (
                    line.count("\t") == width - 1 and line[0] != "\t" for line in lines[1:] if line.strip()
                )
                is_rows = lines[0].count("\t") == width - 1 and all(whole)
                if is_rows and (width > 1 or dialect.path.suffix.lower() == ".txt"):
                    joins_rows = joins_rows or number
                else:
                    breaks_lines = True
    except _MalformedError:
        return False, []
    if holds_quotes and not doubles_quotes:
        return False, []
    if joins_rows and not (breaks_lines or holds_quotes):
        return False, [
            f"{dialect.path.name}: every line is a whole row, so the quote on line {joins_rows} is read as "
            "text. If it opens a cell of several lines, give `tsv_quotes='cells'`."
        ]
    return True, []
