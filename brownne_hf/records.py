"""Our own JSON files: one object each, stamped with the version of its format."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .errors import UserError


def dump_record(format_version: int, record: Mapping[str, Any]) -> bytes:
    """Paths in it become text."""
    stamped = {"format_version": format_version, **record}
    text = json.dumps(stamped, indent=2, ensure_ascii=False, allow_nan=False, default=os.fspath)
    return f"{text}\n".encode(errors="backslashreplace")


def parse_record(text: str | bytes, newest: int, source: Path) -> dict[str, Any]:
    """Its `format_version` is `newest` if it states none, as in a file that a user wrote."""
    try:
        record = json.loads(text)
    except ValueError as error:
        raise UserError(f"{source} is not valid JSON: {error}.") from error
    if not isinstance(record, dict):
        raise UserError(f'{source} must hold one JSON object, such as {{"name": "value"}}.')
    if (version := record.setdefault("format_version", newest)) not in range(1, newest + 1):
        raise UserError(
            f"{source} is in format {version}, and this brownne_hf reads up to {newest}. Upgrade brownne-hf."
        )
    return record


def read_record(path: Path, newest: int) -> dict[str, Any]:
    try:
        return parse_record(path.read_bytes(), newest, path)
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error.strerror}.") from error


def first_difference(stored: Mapping[str, Any], now: Mapping[str, Any]) -> str | None:
    """Work resumes only if this is None. A name that an older release did not store is no difference."""
    for name, value in json.loads(json.dumps(now)).items():
        if stored.get(name, value) != value:
            return f"{name} = {stored[name]}, and now it is {value}"
    return None
