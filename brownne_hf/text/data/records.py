"""JSON and JSON Lines files: one object a row."""

import json
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from brownne_hf.errors import UserError
from brownne_hf.text.data.table import Row, Table, open_text, quoted

MAX_DOCUMENT_BYTES = 500_000_000  # a JSON document is parsed whole; JSON Lines is streamed


def read_records(path: Path, encoding: str) -> Table:
    """Open JSON Lines or one JSON document. Both go by either suffix, so the content decides."""
    with open_text(path, encoding) as file:
        first = list(islice(filter(str.strip, file), 2))
    if not first:
        raise UserError(f"{path.name} is empty.")
    opening = first[0].strip()
    if len(first) == 2 and opening.startswith("{") and "}" in opening[-2:]:
        return _table(path.name, "line", lambda: _lines(path, encoding))
    if path.stat().st_size > MAX_DOCUMENT_BYTES:
        raise UserError(
            f"{path.name} is one JSON document of more than {MAX_DOCUMENT_BYTES // 10**6} MB. "
            "Save it as JSON Lines or Parquet, which are read as a stream."
        )
    with open_text(path, encoding) as file:
        records = _records_of(path.name, _parse(path, file.read(), 1))
    return _table(path.name, "row", lambda: enumerate(records, 1))


def _parse(path: Path, text: str, first_line: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise UserError(
            f"{path.name}, line {first_line + error.lineno - 1} is not valid JSON: {error.msg} "
            f"(column {error.colno}). Write one object a line, or one array of objects."
        ) from None
    except (RecursionError, ValueError) as error:  # Python's limits on nesting and on digits
        raise UserError(f"{path.name}, line {first_line} cannot be read: {error}.") from None


def _lines(path: Path, encoding: str) -> Iterator[tuple[int, Any]]:
    with open_text(path, encoding) as file:
        for number, line in enumerate(file, 1):
            if line := line.strip():
                yield number, _parse(path, line, number)


def _records_of(name: str, document: Any) -> list[Any]:
    """The rows of an array, of {"data": [rows]}, of a table stored by columns, or of a single object."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    arrays = [
        key for key, value in document.items() if isinstance(value, list) and value and type(value[0]) is dict
    ]
    if len(arrays) > 1:
        raise UserError(f"{name} holds several tables: {quoted(arrays)}. Save each in a file of its own.")
    if arrays:
        return document[arrays[0]]
    if document and all(isinstance(value, list | dict) for value in document.values()):
        # pandas' to_json writes {column: {index: cell}} by default.
        columns = {
            key: value if isinstance(value, dict) else dict(enumerate(value))
            for key, value in document.items()
        }
        indices = next(iter(columns.values())).keys()
        if any(column.keys() != indices for column in columns.values()):
            raise UserError(
                f"{name}: its columns, {quoted(columns)}, differ in length. Write one object a row."
            )
        return [{key: column[index] for key, column in columns.items()} for index in indices]
    return [document]


def _table(name: str, unit: str, records: Callable[[], Iterator[tuple[int, Any]]]) -> Table:
    """A first pass finds every key, since any row may leave some out."""
    keys: dict[str, Any] = {}
    for number, record in records():
        if not isinstance(record, dict):
            raise UserError(
                f"{name}, {unit} {number} is {quoted([json.dumps(record)])}, not an object. "
                'Write each row as {"text": "...", "label": "..."}.'
            )
        keys |= record
    if not keys:
        raise UserError(f"{name} has no rows.")

    def rows() -> Iterator[Row]:
        return ((number, list(map(record.get, keys))) for number, record in records())

    return Table(name, tuple(keys), rows, unit)
