"""A study's folder: what the study is, and a file for each finished trial.

Processes share their work through this folder alone. None waits inside a collective call, which would time
out during another's long trial.
"""

import hashlib
import json
import os
import time
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import UserError, setting
from ..records import dump_record, first_difference
from ..writing import FolderKind, OutputFolder, replacing, write_file
from .design import Trial

FORMAT_VERSION = 2

STUDY = "study.json"
TRIALS = "trials"
RESULTS = "results.json"
REPORT = "report.md"
MAP = "map.png"
SEEDS = "seeds.png"

_STUDY = FolderKind("a study", STUDY, "screening_share", FORMAT_VERSION, ())
_REPORT = FolderKind("a study's report", RESULTS, "verdict", FORMAT_VERSION, (REPORT, MAP, SEEDS))

_POLL_SECONDS = 0.2
_PATIENCE_SECONDS = 600


@dataclass(frozen=True)
class Team:
    """This process's place among those that share a study."""

    rank: int = 0
    size: int = 1

    @classmethod
    def from_environment(cls) -> "Team":
        """As `accelerate launch` and `torchrun` set it."""
        return cls(int(os.environ.get("RANK", "0")), int(os.environ.get("WORLD_SIZE", "1")))


def short_hash(record: Any) -> str:
    return hashlib.sha256(json.dumps(record, sort_keys=True).encode()).hexdigest()[:12]


def read_study(folder: Path | None) -> dict[str, Any] | None:
    """What the study in `folder` is, or None where one may start."""
    if folder is None:
        return None
    # Listed first, because another process may start the study at any moment.
    taken = folder.is_file() or any(not file.name.startswith(".") for file in folder.glob("*"))
    if (folder / STUDY).exists():
        return _STUDY.read(folder)
    if taken:
        place = setting("output_dir", str(folder))
        raise UserError(f"{place} is neither a study nor an empty folder. Name another.")
    return None


def report_output(folder: Path) -> OutputFolder:
    return OutputFolder(folder, _REPORT, overwrite=True)


def claim(
    folder: Path, identity: dict[str, Any], team: Team, upgrade: Callable[[dict[str, Any]], dict[str, Any]]
) -> None:
    """Start a study in a new or empty folder, or check that the folder holds this very study."""
    if team.rank == 0:
        if read_study(folder) is None:
            write_file(folder / STUDY, dump_record(FORMAT_VERSION, identity))
        report_output(folder).check()
    if not _appears(folder / STUDY, _PATIENCE_SECONDS):
        raise UserError(f"{folder / STUDY} did not appear. Every process must see the same `output_dir`.")
    stored = _STUDY.read(folder)
    if stored["format_version"] == 1:
        stored = upgrade(stored) | {"controls": {"dropout": stored["dropouts"]}}
    if difference := first_difference(stored, identity):
        raise UserError(
            f"{folder} holds a study with {difference}. A study resumes with the data and settings that it "
            "began with. Name another `output_dir`."
        )


def trial_file(folder: Path, trial: Trial) -> Path:
    key = short_hash([trial.candidate.record, trial.screening])
    return folder / TRIALS / f"{trial.split.name}-seed{trial.seed}-{key}.npz"


def count_finished(folder: Path) -> int:
    return len(list((folder / TRIALS).glob("*.npz")))


def save_trial(path: Path, predictions: np.ndarray | None) -> None:
    arrays: dict[str, Any] = {} if predictions is None else {"predictions": predictions}
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.savez_compressed(file, **arrays)


def load_trial(path: Path) -> np.ndarray | None:
    """Wait until some process has saved the trial. None says that it diverged."""
    _appears(path, np.inf)
    try:
        with path.open("rb") as file, np.load(file) as arrays:
            return arrays.get("predictions")
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(f"{path} is damaged. Delete it, and that trial will be run again.") from error


def _appears(path: Path, seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not path.exists():
        if time.monotonic() > deadline:
            return False
        time.sleep(_POLL_SECONDS)
    return True
