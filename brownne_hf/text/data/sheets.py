"""A grid of cells as a table: where its header is and which rows count. Excel's sheets are such grids."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

from brownne_hf.errors import UserError, first_line, setting
from brownne_hf.text.data.columns import is_header
from brownne_hf.text.data.options import FileOptions
from brownne_hf.text.data.table import Row, Table, as_text, is_blank, quoted

_HEAD_ROWS = 200
# 3,5 or 0,125, but not 1,250, which may be a thousand and more.
_FRACTION = {mark: re.compile(rf"-?(\d+[{mark}](\d{{1,2}}|\d{{4,}})|0[{mark}]\d+)") for mark in ".,"}


def filled_head(records: Iterator[Row]) -> Iterator[Row]:
    return islice((row for row in records if not is_blank(row[1])), _HEAD_ROWS)


def find_header(head: list[Row]) -> int:
    """The index of the header: the first row that is not a title, which fills only its first cell."""
    filled = [not is_blank(cells[1:]) for _, cells in head]
    if sum(filled) * 2 <= len(head):  # a table of one column
        return int(as_text(head[0][1][0]).startswith("sep=") and len(head) > 1)
    return filled.index(True)


def grid_table(
    name: str,
    unit: str,
    head: list[Row],
    records: Callable[[], Iterator[Row]],
    column_names: Sequence[str],
    semicolons: bool = False,
) -> Table:
    """The table among `records`, whose first filled rows are `head`. With `column_names` it has no header."""
    if not head:
        raise UserError(f"{name} is empty.")
    start = 0 if column_names else find_header(head)
    header_line, header = (0, column_names) if column_names else head[start]
    columns = tuple(as_text(cell).strip() for cell in header)
    width = len(columns)

    def rows() -> Iterator[Row]:
        gaps = range(0)  # In one column an empty line is an empty cell, unless only empty lines follow.
        for number, cells in records():
            if number <= header_line:
                continue
            if not cells and width == 1:
                gaps = range(gaps.start if gaps else number, number + 1)
                continue
            if gaps:
                yield from ((gap, [""]) for gap in gaps)
                gaps = range(0)
            if len(cells) != width:
                if len(cells) < 2 and is_blank(cells):
                    continue
                if not is_blank(cells[width:]):
                    raise UserError(
                        f"{name}, {unit} {number} has {len(cells)} cells ({quoted(map(as_text, cells), 5)}), "
                        f"but the columns are {quoted(columns)}. In a text file, put a cell that holds the "
                        "separator (a comma, semicolon, tab or bar) in double quotes."
                    )
                cells = (cells + [""] * width)[:width]
            yield number, cells

    notes = (f"{name}: {unit} {number} is above the header and was skipped." for number, _ in head[:start])
    return Table(name, columns, rows, unit, _decimal_marks(columns, head, semicolons), notes=tuple(notes))


def _decimal_marks(columns: tuple[str, ...], head: list[Row], semicolons: bool) -> dict[str, str]:
    """Spreadsheets separate with semicolons where the comma is the decimal mark, and 1.250 follows 980."""
    cells = [pair for _, row in head for pair in zip(columns, row, strict=False)]

    def showing(form: str | re.Pattern[str]) -> set[str]:
        return {name for name, cell in cells if type(cell) is str and re.fullmatch(form, cell.strip())}

    commas = showing(_FRACTION[","])
    if semicolons and commas:
        return dict.fromkeys(columns, ",")
    doubtful = set(columns) if semicolons else commas | showing(r"-?[1-9]\d\d")
    return dict.fromkeys(doubtful - showing(_FRACTION["."]), "?")


def read_workbook(path: Path, options: FileOptions) -> Table:
    """Open the sheet that was named, or else the only one that holds a table. Formulas give their values."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(path) as book:
            names = book.sheet_names
            sheets = {
                name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
                for name in names
                if options.sheet_name in (None, name)
            }
    except (CalamineError, OSError) as error:
        raise UserError(f"{path.name} cannot be read as a workbook: {first_line(error)}") from None
    if not sheets:
        raise UserError(f"{setting('sheet_name', options.sheet_name)}: {path.name} has {quoted(names)}.")
    tables = {
        name: _sheet(path.name, grid, options)
        for name, grid in sheets.items()
        if not all(map(is_blank, grid))
    }
    if not tables:
        raise UserError(f"{path.name} is empty.")
    likely = [name for name, table in tables.items() if is_header(table.columns, options)] or list(tables)
    if len(likely) > 1:
        raise UserError(f"{path.name} has the sheets {quoted(likely)}. Choose one with `sheet_name`.")
    table = tables[likely[0]]
    note = f"{path.name}: only the sheet {quoted(likely)} was read (choose another with `sheet_name`)."
    return replace(table, notes=(*table.notes, note)) if len(tables) > 1 else table


def _sheet(name: str, grid: list[list[Any]], options: FileOptions) -> Table:
    used = [index for index, column in enumerate(zip(*grid, strict=True)) if not is_blank(column)]

    def records() -> Iterator[Row]:
        for number, cells in enumerate(grid, 1):
            # A workbook stores every number as a float, and shows 7.0 as 7.
            kept = cells[used[0] : used[-1] + 1]
            yield (
                number,
                [int(c) if type(c) is float and c.is_integer() and abs(c) < 1e16 else c for c in kept],
            )

    return grid_table(name, "row", list(filled_head(records())), records, options.column_names)
