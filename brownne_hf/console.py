"""What a command does around the library: it shows messages, with each setting as its flag, and exits."""

import ast
import contextlib
import io
import logging
import os
import re
import sys
from collections.abc import Callable, Collection

from .errors import Stopped, UserError
from .shell import as_flags, command_line


def run_command(command: Callable[[], object], flags: Collection[str]) -> int:
    """Run it, and return the exit status. `flags` are the settings' names."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # A label may be in a script that the console lacks.
            stream.reconfigure(errors="backslashreplace")
    logger, handler = logging.getLogger("brownne_hf"), _Console(flags)
    before = logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR)
    logger.propagate = False
    try:
        command()
    except (UserError, OSError) as error:
        print(f"error: {in_flags(str(error), flags)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt as interrupt:
        print(interrupt if isinstance(interrupt, Stopped) else "Interrupted.", file=sys.stderr)
        return 130
    finally:
        logger.removeHandler(handler)
        logger.setLevel(before[0])
        logger.propagate = before[1]
    return 0


def in_flags(message: str, flags: Collection[str]) -> str:
    """`seed=3` becomes --seed 3."""

    def flag(match: re.Match[str]) -> str:
        name, value = match[1], match[2] or True
        with contextlib.suppress(ValueError, SyntaxError):
            value = ast.literal_eval(str(value))
        return command_line(as_flags({name: value})) if name in flags else match[0]

    return re.sub(r"`(\w+)(?:=([^`]*))?`", flag, message)


class _Console(logging.Handler):
    def __init__(self, flags: Collection[str]) -> None:
        super().__init__()
        self.flags = flags

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        tqdm.write(in_flags(self.format(record), self.flags))  # Above any progress bar.
        sys.stdout.flush()
