"""Writing files so that they are whole or absent, and Markdown in which users' text stays text."""

import contextlib
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any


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


def write_record(path: Path, format_version: int, record: dict[str, Any]) -> None:
    """One JSON object, stamped with the version of its format. Paths in it become text."""
    stamped = {"format_version": format_version, **record}
    text = json.dumps(stamped, indent=2, ensure_ascii=False, allow_nan=False, default=os.fspath)
    with replacing(path) as scratch:
        scratch.write_text(text + "\n", encoding="utf-8")


def plain(text: str) -> str:
    """Text that Markdown shows as it is, on one line."""
    return re.sub(r"[\\`*_\[\]<>|&~$#:@]", r"\\\g<0>", " ".join(text.split()))


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ("---",) * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(plain, line))} |" for line in lines)
