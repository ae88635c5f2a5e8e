"""Settings from a JSON file. They become flags, so that they are parsed and checked as flags are."""

import difflib
from dataclasses import fields
from pathlib import Path
from typing import Any

from brownne_hf.errors import UserError
from brownne_hf.text.runs import folder as run_folder
from brownne_hf.text.runs.storage import read_json


def stored_flags(settings: Any) -> list[str]:
    """The flags in the file that --config names, or in the run that --resume_from_checkpoint does."""
    if resumed := getattr(settings, "resume_from_checkpoint", None):
        path = run_folder.folder_to_resume(resumed) / run_folder.SETTINGS
    elif config := getattr(settings, "config", None):
        path = Path(config).expanduser()
    else:
        return []
    defaults = {field.name: field.default for field in fields(settings)}
    flags = []
    for name, value in read_json(path).items():
        if name not in defaults:
            close = difflib.get_close_matches(name, defaults, 1)
            remedy = f'Did you mean "{close[0]}"?' if close else "The names are those of the flags in --help."
            raise UserError(f'{path} sets "{name}", which is no setting. {remedy}')
        if value not in (None, [], defaults[name]):
            flags += as_flag(name, value)
    return flags


def as_flag(name: str, value: Any) -> list[str]:
    if isinstance(value, bool):
        return [f"--{name}" if value else f"--no_{name}"]
    return [f"--{name}", *map(str, value)] if isinstance(value, list | tuple) else [f"--{name}={value}"]
