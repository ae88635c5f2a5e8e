"""The `brownne` command. Nothing heavy is imported until the flags have been checked."""

import importlib
import logging
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import tyro

from brownne_hf.errors import Stopped, UserError
from brownne_hf.text.options import TrainSettings
from brownne_hf.text.runs.folder import check_folder
from glue_tasks.compare.settings import CompareSettings
from glue_tasks.settings_file import stored_flags
from glue_tasks.shipping.settings import ExportSettings, PredictSettings


@dataclass(frozen=True)
class _Command:
    settings: Any
    """A dataclass of flags, with a `check` method. Its docstring is the command's summary."""
    module: str
    """Holds the function that has the command's name."""


_COMMANDS = {
    "train": _Command(TrainSettings, "brownne_hf.text.training.command"),
    "predict": _Command(PredictSettings, "glue_tasks.shipping.predict"),
    "export": _Command(ExportSettings, "glue_tasks.shipping.export"),
    "compare": _Command(CompareSettings, "glue_tasks.compare.command"),
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    name, *flags = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if name in ("-h", "--help"):
        print(_usage())
        return 0
    if name not in _COMMANDS:
        print(f"brownne has no command {name}.\n\n{_usage()}", file=sys.stderr)
        return 2
    try:
        settings = parse(name, flags)
        settings.check()
        if name == "train":
            check_folder(settings)
        _show_messages()
        _quieten_transformers()
        getattr(importlib.import_module(_COMMANDS[name].module), name)(settings)
    except (UserError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt as interrupt:
        print(interrupt if isinstance(interrupt, Stopped) else "Interrupted.", file=sys.stderr)
        return 130
    return 0


def parse(name: str, flags: Sequence[str]) -> Any:
    """A command's settings: its defaults, then a settings file if the flags name one, then the flags."""

    def read(flags: Sequence[str]) -> Any:
        return tyro.cli(_COMMANDS[name].settings, prog=f"brownne {name}", args=flags, use_underscores=True)

    settings = read(flags)
    stored = stored_flags(settings)
    return read([*stored, *flags]) if stored else settings


def _usage() -> str:
    lines = [f"  {name:9}{command.settings.__doc__.splitlines()[0]}" for name, command in _COMMANDS.items()]
    return "\n".join(
        [
            "usage: brownne COMMAND [FLAGS]\n",
            *lines,
            "\nEach command has its own --help. To try it: brownne train --task_name demo",
        ]
    )


class _AboveProgressBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        tqdm.write(self.format(record))
        sys.stdout.flush()


def _show_messages() -> None:
    logger = logging.getLogger("brownne_hf")
    logger.handlers = [_AboveProgressBar()]
    logger.propagate = False
    logger.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR)


def _quieten_transformers() -> None:
    """It would report the new head as missing weights, at length, on every run. Downloads keep their bars."""
    import transformers
    from huggingface_hub.utils import enable_progress_bars

    if "TRANSFORMERS_VERBOSITY" not in os.environ:
        transformers.logging.set_verbosity_error()
    if transformers.logging.is_progress_bar_enabled():
        transformers.logging.disable_progress_bar()
        enable_progress_bars()
