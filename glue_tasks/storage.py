"""Writing a file so that it is whole or absent, and reading our own JSON files back."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from glue_tasks.errors import UserError

FORMAT_VERSION = 1


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch file to write, which takes the place of `path` once it is complete and on disk."""
    scratch = path.with_name(f".{path.name}.partial")
    try:
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_json(path: Path, record: dict[str, Any]) -> None:
    text = json.dumps(
        {"format_version": FORMAT_VERSION, **record}, indent=2, ensure_ascii=False, allow_nan=False
    )
    with replacing(path) as scratch:
        scratch.write_text(text + "\n", encoding="utf-8")


def read_json(path: Path) -> dict[str, Any]:
    try:
        record = json.loads(path.read_bytes())
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}.") from error
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON: {error}.") from error
    if not isinstance(record, dict):
        raise UserError(f'{path} must hold one JSON object, such as {{"name": "value"}}.')
    check_version(record.pop("format_version", FORMAT_VERSION), path)
    return record


def check_version(version: Any, path: Path) -> None:
    if version not in range(1, FORMAT_VERSION + 1):
        raise UserError(
            f"{path} is in format {version}, and this brownne_hf reads up to {FORMAT_VERSION}. "
            "Upgrade brownne-hf."
        )
