"""Finds and reads the files of a saved model, in a folder or on the Hub."""

import json
import os
from pathlib import Path
from typing import Any

from ..errors import first_line
from ..names import is_hub_name
from .record import Record, extract

CONFIG, ADAPTER_CONFIG = "config.json", "adapter_config.json"
DOWNLOAD_KEYWORDS = ("cache_dir", "force_download", "local_files_only", "token")
# These say where the saved folder is, and mean nothing to an adapter's base.
LOCATION_KEYWORDS = ("revision", "subfolder")


def read_adapter(path: str | os.PathLike[str], **hub_kwargs: Any) -> tuple[Any, Record | None]:
    """An adapter's own PEFT config, and its record if it was saved with one. No model is loaded."""
    from peft import PeftConfig

    path = os.fspath(path)
    absent = f"{path} is no adapter: it has no {ADAPTER_CONFIG}."
    fields, record = read_config(require(path, ADAPTER_CONFIG, hub_kwargs, absent))
    return PeftConfig.from_peft_type(**fields), record


def base_of(path: str | os.PathLike[str], config: Any, record: Record | None) -> str:
    """The Hub name or the folder of the base of the adapter in `path`, given what `read_adapter` returned."""
    name = config.base_model_name_or_path
    if record is not None and record.base_path is not None:
        name = Path(path, record.base_path)
        # Behind a link, ".." can mean the parent of its target or of the link.
        for folder in (name.resolve(), Path(os.path.normpath(name.absolute()))):
            if (folder / CONFIG).is_file():
                return str(folder)
    elif not name:
        raise ValueError(f"The adapter in {path} does not name its base model; pass it as base_model=...")
    elif _may_exist(name):
        return name
    raise ValueError(
        f"The adapter in {path} needs its base model, which is not at {os.path.normpath(name)}. "
        "Pass its new place as base_model=..."
    )


def read_config(file: str | os.PathLike[str]) -> tuple[dict[str, Any], Record | None]:
    """A config file's contents as its own library wrote them, and the record if there is one."""
    try:
        config = dict(json.loads(Path(file).read_bytes()))
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{file} is not a JSON config ({error}); save or download the model again."
        ) from error
    return extract(config, os.fspath(file))


def locate(path: str, file_name: str, kwargs: dict[str, Any]) -> str | None:
    """None if the file is absent, or is not cached while the Hub is out of reach."""
    lenient = {
        "_raise_exceptions_for_missing_entries": False,
        "_raise_exceptions_for_connection_errors": False,
    }
    return _fetch(path, file_name, kwargs, **lenient)


def require(path: str, file_name: str, kwargs: dict[str, Any], absent: str) -> str:
    """`absent` is the message for a file that is known not to be there."""
    from huggingface_hub.errors import RemoteEntryNotFoundError

    if file := locate(path, file_name, kwargs):
        return file
    if not Path(path).is_dir():
        try:
            file = _fetch(path, file_name, kwargs)
        except OSError as error:
            if error.__cause__ and not isinstance(error.__cause__, RemoteEntryNotFoundError):
                raise ValueError(
                    f"{path} is no folder here, and its {file_name} is not cached and could not be "
                    f"downloaded from the Hub: {first_line(error)}"
                ) from error
    if file is None:
        raise ValueError(absent)
    return file


def only(kwargs: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    return {name: value for name, value in kwargs.items() if name in names}


def _may_exist(path: str) -> bool:
    return Path(path).is_dir() or is_hub_name(path)


def _fetch(path: str, file_name: str, kwargs: dict[str, Any], **options: Any) -> str | None:
    from transformers.utils import cached_file

    if not _may_exist(path):
        raise ValueError(f"{path} is neither a folder nor the name of a Hub repository.")
    return cached_file(path, file_name, **options, **only(kwargs, DOWNLOAD_KEYWORDS + LOCATION_KEYWORDS))
