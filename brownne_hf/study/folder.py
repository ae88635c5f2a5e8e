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
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..writing import replacing, write_record
from .design import Trial

FORMAT_VERSION = 1

STUDY = "study.json"
TRIALS = "trials"
RESULTS = "results.json"
REPORT = "report.md"
MAP = "map.png"
SEEDS = "seeds.png"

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


def fingerprint(record: Any) -> str:
    return hashlib.sha256(json.dumps(record, sort_keys=True).encode()).hexdigest()[:12]


def claim(folder: Path, identity: dict[str, Any], team: Team) -> None:
    """Start a study in a new or empty folder, or check that the folder holds this very study."""
    path = folder / STUDY
    if team.rank == 0 and not path.exists():
        if folder.is_file() or any(not file.name.startswith(".") for file in folder.glob("*")):
            raise ValueError(f"{folder} is neither a study nor an empty folder. Name another --output_dir.")
        folder.mkdir(parents=True, exist_ok=True)
        write_record(path, FORMAT_VERSION, identity)
    if not _appears(path, _PATIENCE_SECONDS):
        raise ValueError(f"{path} did not appear. Every process must see the same --output_dir.")
    try:
        stored = dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise ValueError(f"{path} is damaged ({error}). Name another --output_dir.") from error
    if (version := stored.get("format_version")) != FORMAT_VERSION:
        raise ValueError(
            f"{path} is in format {version}, and this brownne_hf reads {FORMAT_VERSION}. "
            "Upgrade brownne-hf, or name another --output_dir."
        )
    for name, value in json.loads(json.dumps(identity)).items():
        if stored.get(name, value) != value:
            raise ValueError(
                f"{folder} holds a study with {name} = {stored[name]}, and now it is {value}. "
                "A study resumes with the data and settings that it began with. Name another --output_dir."
            )
    (folder / TRIALS).mkdir(exist_ok=True)


def trial_file(folder: Path, trial: Trial) -> Path:
    key = fingerprint([asdict(trial.setting), trial.share])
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
        raise ValueError(f"{path} is damaged. Delete it, and that trial will be run again.") from error


def _appears(path: Path, seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not path.exists():
        if time.monotonic() > deadline:
            return False
        time.sleep(_POLL_SECONDS)
    return True
