"""Rows from any source, behind one interface."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TextIO

from brownne_hf.errors import UserError

Row = tuple[int, list[Any]]  # the line or row number, from 1, and one cell for each column


@dataclass(frozen=True)
class Table:
    """Named columns, and rows that are read as a stream each time that `rows` is called."""

    name: str
    columns: tuple[str, ...]
    rows: Callable[[], Iterator[Row]]
    unit: str = "line"  # what row numbers count
    decimal_comma: bool = False
    class_names: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # of columns that hold class ids
    notes: tuple[str, ...] = ()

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


def _not_utf8(place: str) -> UserError:
    return UserError(f'{place} is not UTF-8 text. Save the file as UTF-8 (in Excel: "CSV UTF-8").')


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """Open a UTF-8 file with its line ends untouched. Other encodings are refused, not guessed."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            if "\0" in file.read(2):  # UTF-16 without a byte-order mark is valid UTF-8
                raise _not_utf8(path.name)
            file.seek(0)
            yield file
    except UnicodeDecodeError:
        with path.open(encoding="utf-8", errors="replace") as file:
            number = next(number for number, line in enumerate(file, 1) if "\ufffd" in line)
        raise _not_utf8(f"{path.name}, line {number}") from None
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}.") from None
