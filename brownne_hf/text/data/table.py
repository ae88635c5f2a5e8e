"""Rows from any source, behind one interface."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TextIO

from brownne_hf.errors import UserError, setting

MAX_TEXT_CHARACTERS = 1_000_000
Row = tuple[int, list[Any]]  # the line or row number, from 1, and one cell for each column


@dataclass(frozen=True)
class Table:
    """Named columns, and rows that are read as a stream each time that `rows` is called."""

    name: str
    columns: tuple[str, ...]
    rows: Callable[[], Iterator[Row]]
    unit: str = "line"  # what row numbers count
    decimal_marks: Mapping[str, str] = field(default_factory=dict)  # by column: ",", "?" or else "."
    mark_is_stated: bool = False
    class_names: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # of columns that hold class ids
    notes: tuple[str, ...] = ()
    verbatim: Callable[[], Iterator[Row]] | None = (
        None  # the same rows to the letter, where `rows` trims them
    )

    def at(self, number: int) -> str:
        """The place of a row, for messages."""
        return f"{self.name}, {self.unit} {number}"


def as_text(cell: Any) -> str:
    """A cell as text: strings as they are, null as nothing, and the rest as JSON writes it."""
    if isinstance(cell, str):
        return cell
    if cell is None or cell != cell:  # pandas writes a missing value as NaN
        return ""
    if isinstance(cell, bool | list | dict):
        return json.dumps(cell, ensure_ascii=False, default=str)
    return str(cell)


def is_blank(cells: Iterable[Any]) -> bool:
    return not any(as_text(cell).strip() for cell in cells)


def quoted(values: Iterable[str], limit: int = 12) -> str:
    """Values for a message: '"a", "b" and "c"', with long values and long lists cut short."""
    values = list(values)
    shown = [
        json.dumps(value if len(value) <= 40 else value[:37] + "...", ensure_ascii=False)
        for value in values[:limit]
    ]
    if len(values) > limit:
        shown.append(f"{len(values) - limit:,} more")
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


@contextmanager
def open_text(path: Path, encoding: str = "utf-8") -> Iterator[TextIO]:
    """Open a text file with its line ends untouched. Its encoding is never guessed."""

    def undecodable(place: str) -> UserError:
        return UserError(
            f"{place} is not {encoding.upper()} text. Name the file's encoding, such as "
            f'{setting("encoding", "cp1252")} or utf-16, or save it as UTF-8 (in Excel: "CSV UTF-8").'
        )

    try:
        with path.open(encoding=encoding, newline="") as file:
            start = file.read(2)
            if "\0" in start:  # UTF-16 without a byte-order mark is valid UTF-8
                raise undecodable(path.name)
            file.seek(0)
            file.read(start.startswith("\ufeff"))
            yield file
    except UnicodeError:
        lines = path.read_bytes().decode(encoding, "replace").split("\n")
        number = next((number for number, line in enumerate(lines, 1) if "\ufffd" in line), 1)
        raise undecodable(f"{path.name}, line {number}") from None
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}.") from None
