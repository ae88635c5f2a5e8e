"""Commands that we print for the user to run."""

import shlex
import subprocess
import sys
from collections.abc import Iterable, Mapping
from typing import Any


def command_line(words: Iterable[object]) -> str:
    """Quoted for this system's shell."""
    return (subprocess.list2cmdline if sys.platform == "win32" else shlex.join)([str(word) for word in words])


def as_flags(values: Mapping[str, Any]) -> list[str]:
    words = []
    for name, value in values.items():
        if isinstance(value, bool):
            words += [f"--{name}" if value else f"--no_{name}"]
        elif isinstance(value, list | tuple):
            words += [f"--{name}", *map(str, value)]
        else:
            like_a_flag = isinstance(value, str) and value.startswith("-")
            words += [f"--{name}={value}"] if like_a_flag else [f"--{name}", str(value)]
    return words
