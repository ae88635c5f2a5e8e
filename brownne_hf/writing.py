"""The one rule for all that we write.

A result is written aside, under a name of its own, and takes the place of an older one only when it is
complete. It never takes the place of an input, or of a file that we did not write. So a folder's record
lists the files that we put there, each with its checksum.
"""

import contextlib
import functools
import os
import re
import shutil
import uuid
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .errors import UserError, setting
from .records import dump_record, read_record

PARTIAL = ".partial"
_AGAIN = "Make room, or choose another place, and run the command again."


@contextlib.contextmanager
def replacing(path: Path, *, overwrite: bool = True, remedy: str = _AGAIN) -> Iterator[Path]:
    """A scratch file to write, which takes the place of `path` once it is complete and on disk."""
    with _aside(path, path.parent, remedy) as scratch:
        yield scratch
        _flush(scratch)
        if not overwrite:
            try:
                path.touch(exist_ok=False)
            except FileExistsError:
                raise UserError(f"{path} was written by someone else meanwhile. Name another.") from None
        scratch.replace(path)


def write_file(path: Path, content: bytes, *, overwrite: bool = True, remedy: str = _AGAIN) -> None:
    with replacing(path, overwrite=overwrite, remedy=remedy) as scratch:
        scratch.write_bytes(content)


def checksum(path: Path) -> int:
    """Blind to the line ends of text, which git may change."""
    total, ignored = 0, b"" if path.suffix in (".safetensors", ".png") else b"\r"
    with path.open("rb") as file:
        for block in iter(functools.partial(file.read, 1 << 20), b""):
            total = zlib.crc32(block.translate(None, ignored), total)
    return total


@dataclass(frozen=True)
class FolderKind:
    """One kind of result that is a folder of files."""

    title: str
    record: str
    """The JSON file that lists the others under "files"."""
    mark: str
    """A key that only this kind's record has."""
    format_version: int
    names: tuple[str, ...]
    """The other files that it always holds."""
    progress: str | None = None
    """The file from which unfinished work carries on. It goes when the result is in place."""

    def read(self, folder: Path) -> dict[str, Any]:
        record = read_record(folder / self.record, self.format_version)
        if self.mark not in record:
            raise UserError(f"{folder / self.record} does not describe {self.title}. Name another folder.")
        return record

    def listed(self, record: Mapping[str, Any]) -> Collection[str]:
        """The names of its files; with their checksums, unless an older release wrote the record."""
        return record.get("files", self.names)

    def own_files(self, folder: Path) -> set[str]:
        """The files that we wrote there, and that nobody has changed since."""
        try:
            listed = self.listed(self.read(folder))
        except UserError:
            return set()
        return {self.record} | {
            path.name
            for path in folder.iterdir()
            if path.name in listed and path.is_file()
            if not isinstance(listed, dict) or listed[path.name] == checksum(path)
        }


@dataclass(frozen=True)
class OutputFolder:
    path: Path
    kind: FolderKind
    overwrite: bool = False
    inputs: Collection[str | Path | None] = ()
    """The files and folders that the work reads."""
    remedy: str = _AGAIN
    """What to do if it cannot be written."""

    def check(self, names: Iterable[str] = ()) -> set[str]:
        """Refuse a folder that the result must not go to. Return the files that it will replace."""
        folder, place = self.path, setting("output_dir", str(self.path))
        if not folder.exists():
            return set()
        if not folder.is_dir():
            raise UserError(f"{place}: that is a file. Name a folder.")
        present = {path.name for path in folder.iterdir() if path.suffix != PARTIAL}
        own = self.kind.own_files(folder)
        inputs = {Path(name).expanduser().resolve() for name in self.inputs if name}
        if used := inputs & {path.resolve() for path in (folder, *(folder / name for name in own))}:
            raise UserError(
                f"{place} is or holds {min(used).name}, which this work starts from. Name another."
            )
        if taken := sorted(present & {self.kind.record, *self.kind.names, *names} - own):
            raise UserError(
                f"{place} holds {', '.join(taken)}, which we did not write as part of {self.kind.title}, or "
                "which changed since. Such files are never replaced: move them, or name another folder."
            )
        if present and not self.overwrite:
            raise UserError(f"{place} is not empty. Name another, or add `overwrite_output_dir`.")
        return own

    @contextlib.contextmanager
    def writing(self) -> Iterator[tuple[Path, dict[str, Any]]]:
        """A scratch folder and a record to fill, which then become the result."""
        folder = self.path.resolve()
        with _aside(self.path, folder if folder.is_dir() else folder.parent, self.remedy) as scratch:
            scratch.mkdir()
            record: dict[str, Any] = {}
            yield scratch, record
            self._seal(scratch, record)
            old = self.check(record["files"])
            if not folder.exists():
                scratch.rename(folder)
                return
            # In this order each file that is there, at any moment, is one that the record there lists.
            for name in old - {self.kind.record, self.kind.progress}:
                (folder / name).unlink()
            for name in (self.kind.record, *record["files"]):
                (scratch / name).replace(folder / name)
            if self.kind.progress in old:
                (folder / self.kind.progress).unlink()

    def _seal(self, scratch: Path, record: dict[str, Any]) -> None:
        files = sorted(scratch.iterdir())
        record["files"] = {path.name: checksum(path) for path in files}
        (last := scratch / self.kind.record).write_bytes(dump_record(self.kind.format_version, record))
        for path in (*files, last):
            # safetensors makes its files readable by their owner alone, which a server seldom is.
            shutil.copymode(last, path)
            _flush(path)


def changed_files(folder: Path, record: Mapping[str, Any], names: Iterable[str]) -> list[str]:
    """Those of `names` that `record` lists, and that are now missing or different."""
    listed = record.get("files", {})
    paths = [folder / name for name in names if name in listed]
    return [path.name for path in paths if not path.is_file() or checksum(path) != listed[path.name]]


@contextlib.contextmanager
def _aside(target: Path, parent: Path, remedy: str) -> Iterator[Path]:
    scratch = parent / f".{uuid.uuid4().hex[:12]}{PARTIAL}"
    try:
        parent.mkdir(parents=True, exist_ok=True)
        yield scratch
    except UserError:
        raise
    except Exception as error:
        # safetensors and tokenizers report a full disk in errors of their own.
        code = re.search(r"os error (\d+)|Os \{ code: (\d+)", str(error))
        number = error.errno if isinstance(error, OSError) else code and int(code[1] or code[2])
        if not number:
            raise
        raise UserError(f"{target} cannot be written: {os.strerror(number)}. {remedy}") from error
    finally:
        with contextlib.suppress(OSError):
            shutil.rmtree(scratch) if scratch.is_dir() else scratch.unlink()


def _flush(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())
