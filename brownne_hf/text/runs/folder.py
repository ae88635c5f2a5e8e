"""A run's folder: its files, which of them are ours to replace, and what a finished run says about itself."""

import contextlib
import functools
import itertools
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from brownne_hf.errors import UserError, setting
from brownne_hf.records import read_record
from brownne_hf.shell import command_line
from brownne_hf.text.options import FolderOptions
from brownne_hf.text.runs import places
from brownne_hf.text.runs.settings import FORMAT_VERSION, PATHS, read_settings, usable
from brownne_hf.writing import FolderKind, OutputFolder, changed_files

if TYPE_CHECKING:
    from brownne_hf.text.data.examples import Schema

SETTINGS = "settings.json"
RESULTS = "results.json"
CHECKPOINT = "checkpoint.safetensors"
WEIGHTS = "adapter_model.safetensors"
CURVE = "learning_curve.png"
CONFUSION = "confusion.png"
CARD = "README.md"
IGNORED = ".gitignore"
MODEL_FILES = (WEIGHTS, "adapter_config.json", "tokenizer.json", "tokenizer_config.json")


def predictions_file(split: str) -> str:
    return f"{split}_predictions.csv"


class _RunKind(FolderKind):
    def listed(self, record: Mapping[str, Any]) -> Collection[str]:
        unlisted = (SETTINGS, CARD, CURVE, CONFUSION, "chat_template.jinja", *MODEL_FILES)
        return record.get("files") or (*unlisted, *map(predictions_file, record["rows"]))

    def own_files(self, folder: Path) -> set[str]:
        """An unfinished run has only its checkpoint and its settings."""
        own = super().own_files(folder)
        stopped = _checkpoint_metadata(folder) is not None
        with contextlib.suppress(UserError):
            origin = read_record(folder / SETTINGS, FORMAT_VERSION).get("origin")
            own |= {SETTINGS} if stopped or origin == places.token_of(folder) else set()
        return own | ({CHECKPOINT} if stopped else set())


RUN = _RunKind(
    "a run",
    RESULTS,
    "schema",
    FORMAT_VERSION,
    (SETTINGS, CARD, IGNORED, CHECKPOINT, *MODEL_FILES),
    CHECKPOINT,
)


EXPORT = FolderKind(
    "an export", "export.json", "tolerance", FORMAT_VERSION, (CARD, "config.json", "model.safetensors")
)


def run_output(folder: str | Path, settings: Mapping[str, Any], *, overwrite: bool) -> OutputFolder:
    return OutputFolder(Path(folder).expanduser(), RUN, overwrite, [settings.get(name) for name in PATHS])


def chosen_output(options: FolderOptions) -> OutputFolder | None:
    """The folder that the options name, if they name one and the run may write to it."""
    if options.resume_from_checkpoint is not None:
        folder = folder_to_resume(options.resume_from_checkpoint)
        if options.output_dir and Path(options.output_dir).expanduser().resolve() != folder.resolve():
            asked = setting("output_dir", options.output_dir)
            raise UserError(f"{asked}: a run resumes in its own folder, {folder}. Leave it out.")
        return run_output(folder, vars(options), overwrite=True)
    if options.output_dir is None:
        return None
    output = run_output(options.output_dir, vars(options), overwrite=options.overwrite_output_dir)
    if not output.overwrite and (output.path / CHECKPOINT).exists():
        raise UserError(
            f"{output.path} holds a stopped run. Name another `output_dir`, add `overwrite_output_dir`, "
            f"or carry on with: {how_to_resume(output.path)}"
        )
    output.check()
    return output


def new_folder(name: str) -> Path:
    """runs/NAME, or runs/NAME-2 and so on: a folder that no other run has, even one that starts at once."""
    for number in itertools.count(1):
        folder = Path("runs", name if number == 1 else f"{name}-{number}")
        with contextlib.suppress(FileExistsError):
            folder.mkdir(parents=True)
            break
    return folder


def how_to_resume(folder: Path) -> str:
    return command_line(["brownne", "train", "--resume_from_checkpoint", folder])


def how_to_restart(folder: Path) -> str:
    return f"To train the run again, use {setting('config', str(folder / SETTINGS))}."


def folder_to_resume(name: str) -> Path:
    """The run folder, given it or its checkpoint."""
    path = Path(name).expanduser()
    folder = path.parent if path.name == CHECKPOINT else path
    if not ((folder / CHECKPOINT).is_file() or (folder / RESULTS).is_file()):
        asked = setting("resume_from_checkpoint", name)
        raise UserError(f"{asked}: it holds no {CHECKPOINT}. Name a stopped run's folder.")
    return folder


def settings_to_resume(folder: Path) -> dict[str, Any]:
    if (metadata := _checkpoint_metadata(folder)) is None and (folder / CHECKPOINT).exists():
        raise UserError(f"{folder / CHECKPOINT} is damaged. {how_to_restart(folder)}")
    return read_settings(folder / SETTINGS, (metadata or {}).get(SETTINGS))


def _checkpoint_metadata(folder: Path) -> dict[str, str] | None:
    """None unless the folder has a checkpoint of ours."""
    if not (folder / CHECKPOINT).is_file():
        return None
    from safetensors import SafetensorError, safe_open

    with contextlib.suppress(SafetensorError), safe_open(folder / CHECKPOINT, "numpy") as file:
        return (file.metadata() or {}) if {"progress", "checksum"} <= {*file.keys()} else None
    return None


@dataclass(frozen=True)
class Run:
    """A finished run."""

    folder: Path
    results: dict[str, Any]

    @functools.cached_property
    def schema(self) -> "Schema":
        from brownne_hf.text.data.examples import Schema

        return Schema.from_dict(self.results["schema"])

    @functools.cached_property
    def settings(self) -> dict[str, Any]:
        return usable(self.results["settings"], self.results["format_version"], self.folder)

    def base(self) -> str:
        """The pretrained model's name on the Hub, or its folder."""
        name = self.settings["model_name_or_path"]
        if Path(name).is_absolute() and not Path(name).is_dir():
            raise UserError(
                f"The run in {self.folder} was trained on the model in {name}, which is not there. "
                "Say where it is now with `model_name_or_path`."
            )
        return name

    def export_output(self, folder: str | Path, base: str | None, *, overwrite: bool) -> OutputFolder:
        inputs = (self.folder, base, self.settings["model_name_or_path"])
        return OutputFolder(Path(folder).expanduser(), EXPORT, overwrite, inputs)

    def require_whole(self) -> None:
        changed = changed_files(self.folder, self.results, MODEL_FILES)
        if changed and (self.folder / CHECKPOINT).is_file():
            raise _unfinished(self.folder)
        if changed:
            raise UserError(
                f"The run in {self.folder} is damaged: {', '.join(changed)} went missing or has changed. "
                f"Restore it from a copy. {how_to_restart(self.folder)}"
            )


def open_run(name: str | Path) -> Run:
    folder = Path(name).expanduser()
    if (folder / RESULTS).is_file():
        return Run(folder, RUN.read(folder))
    if (folder / CHECKPOINT).is_file():
        raise _unfinished(folder)
    raise UserError(f"{name} is no run folder: it has no {RESULTS}. Name the folder that training wrote.")


def _unfinished(folder: Path) -> UserError:
    return UserError(f"The run in {folder} is not finished. Carry on with: {how_to_resume(folder)}")
