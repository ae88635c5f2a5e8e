"""A run's folder: the names of its files, claiming it, and what a finished one says about its model.

results.json is written last, so a folder that has it holds a whole run.
"""

import itertools
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

from brownne_hf.errors import UserError
from brownne_hf.text.data.examples import Schema
from brownne_hf.text.options import RunSettings, TrainSettings
from brownne_hf.text.runs.storage import read_json, write_json

SETTINGS = "settings.json"
RESULTS = "results.json"
CHECKPOINT = "checkpoint.safetensors"
CURVE = "learning_curve.png"
CONFUSION = "confusion.png"
CARD = "README.md"

# What --overwrite_output_dir removes. Anything else in the folder is the user's.
_RUN_FILES = (
    *(RESULTS, CHECKPOINT, SETTINGS, CURVE, CONFUSION, CARD),
    *("adapter_config.json", "adapter_model.safetensors"),
    *("tokenizer.json", "tokenizer_config.json", "chat_template.jinja"),
    *(
        f"{split}_predictions.csv"
        for split in ("validation", "validation_matched", "validation_mismatched", "test")
    ),
)


def check_folder(settings: TrainSettings) -> None:
    """Refuse a folder that the run must not write to, before anything is loaded."""
    folder = Path(settings.output_dir).expanduser() if settings.output_dir else None
    if settings.resume_from_checkpoint is not None:
        resumed = folder_to_resume(settings.resume_from_checkpoint)
        if folder is not None and folder.resolve() != resumed.resolve():
            raise UserError(
                f"--output_dir {folder}: a run resumes in its own folder, {resumed}. Leave it out."
            )
    elif folder is not None and folder.exists():
        if not folder.is_dir():
            raise UserError(f"--output_dir {folder}: that is a file. Name a folder.")
        inputs = (settings.init_adapter, settings.model_name_or_path)
        if any(name and Path(name).expanduser().resolve() == folder.resolve() for name in inputs):
            raise UserError(f"--output_dir {folder} holds the model that this run starts from. Name another.")
        if any(folder.iterdir()) and not settings.overwrite_output_dir:
            stopped = (
                f"carry on with --resume_from_checkpoint {folder}, " if (folder / CHECKPOINT).exists() else ""
            )
            raise UserError(
                f"--output_dir {folder} is not empty. Name another, {stopped}or add --overwrite_output_dir."
            )


def folder_to_resume(name: str) -> Path:
    """The run folder, given it or its checkpoint."""
    path = Path(name).expanduser()
    folder = path.parent if path.name == CHECKPOINT else path
    if not ((folder / CHECKPOINT).is_file() or (folder / RESULTS).is_file()):
        raise UserError(
            f"--resume_from_checkpoint {name}: it holds no {CHECKPOINT}. Name a stopped run's folder."
        )
    return folder


def claim_folder(settings: TrainSettings) -> Path:
    """Make the folder of a new run, and save the settings in it."""
    try:
        if settings.output_dir is None:
            source = settings.task_name or Path(settings.train_file or settings.dataset_name or "run").stem
            folder = new_folder(source)
        else:
            check_folder(settings)
            folder = Path(settings.output_dir).expanduser()
            folder.mkdir(parents=True, exist_ok=True)
            for name in _RUN_FILES:
                (folder / name).unlink(missing_ok=True)
        write_json(folder / SETTINGS, repeatable(settings))
    except OSError as error:
        raise UserError(
            f"{error.filename} cannot be written: {error.strerror}. Name another --output_dir."
        ) from error
    return folder


def new_folder(name: str) -> Path:
    """runs/NAME, or runs/NAME-2 and so on: a folder that no other run has, even one that starts at once."""
    Path("runs").mkdir(exist_ok=True)
    for number in itertools.count(1):
        folder = Path("runs", name if number == 1 else f"{name}-{number}")
        try:
            folder.mkdir()
        except FileExistsError:
            continue
        break
    return folder


def repeatable(settings: TrainSettings) -> dict[str, Any]:
    """The settings without those that tie them to one folder."""
    own = {field.name for field in fields(RunSettings)} - {"checkpointing_steps", "report_to"}
    return {name: value for name, value in asdict(settings).items() if name not in own}


@dataclass(frozen=True)
class Run:
    """A finished run."""

    folder: Path
    schema: Schema
    results: dict[str, Any]

    @property
    def task_name(self) -> str | None:
        return self.results["settings"]["task_name"]


def open_run(name: str | Path) -> Run:
    folder = Path(name).expanduser()
    if (folder / CHECKPOINT).is_file() and not (folder / RESULTS).is_file():
        raise UserError(
            f"The run in {name} is not finished. Carry on with: brownne train --resume_from_checkpoint {name}"
        )
    if not (folder / RESULTS).is_file():
        raise UserError(
            f"{name} is no run folder: it has no {RESULTS}. Name the folder that brownne train wrote."
        )
    results = read_json(folder / RESULTS)
    if "schema" not in results:
        raise UserError(f"{folder / RESULTS} was not written by brownne train. Name a folder that was.")
    return Run(folder, Schema.from_dict(results["schema"]), results)
