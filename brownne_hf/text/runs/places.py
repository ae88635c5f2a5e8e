"""Paths in stored files. They are relative to the file's folder, so they travel with it and tell nothing.

A run may also move away from what it names. So it stores a token for the folder that it was written to, and
this machine's cache knows which folder that was.
"""

import contextlib
import hashlib
import os
from pathlib import Path


def relative(path: str, folder: Path) -> str:
    """Always with a leading dot, which no name on the Hub has."""
    place = Path(path).expanduser().absolute()
    try:
        route = Path(os.path.relpath(place.parent.resolve() / place.name, folder.resolve())).as_posix()
    except ValueError:  # On another drive.
        return str(place)
    return route if route.partition("/")[0] in (".", "..") else f"./{route}"


def locate(stored: str, folder: Path, origin: str | None) -> str:
    """Where a stored path leads now. Without `origin` it is as a user wrote it, and is left alone."""
    if origin is None or not stored.startswith("."):
        return stored
    path = os.path.normpath(folder.resolve() / stored)
    if not Path(path).exists():
        with contextlib.suppress(OSError, ValueError):
            before = os.path.normpath(Path(os.fsdecode(_note(origin).read_bytes()), stored))
            return before if Path(before).exists() else path
    return path


def token_of(folder: Path) -> str:
    return hashlib.sha256(os.fsencode(folder.resolve())).hexdigest()[:16]


def remember(folder: Path) -> None:
    with contextlib.suppress(OSError):
        note = _note(token_of(folder))
        note.parent.mkdir(parents=True, exist_ok=True)
        note.write_bytes(os.fsencode(folder.resolve()))


def _note(token: str) -> Path:
    from huggingface_hub.constants import HF_ASSETS_CACHE

    return Path(HF_ASSETS_CACHE, "brownne_hf", "folders", f"{int(token, 16):x}")
