"""Writing our own JSON files, and reading them back."""

import json
from pathlib import Path
from typing import Any

from brownne_hf.errors import UserError

FORMAT_VERSION = 1


def write_json(path: Path, record: dict[str, Any]) -> None:
    from brownne_hf.writing import write_record  # It imports torch, which reading the flags must not.

    write_record(path, FORMAT_VERSION, record)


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
