"""The flags that say which data to read, and how. Standard library only, so that --help is quick."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from brownne_hf.errors import UserError
from glue_tasks.tasks import TASKS

Rules = Mapping[str, tuple[Callable[[Any], bool], str]]


@dataclass(frozen=True)
class FileSettings:
    """How to read a file. Training and prediction share these flags."""

    text_column_names: tuple[str, ...] = ()
    """The text column, or two for a pair. Obvious ones are found."""
    label_column_name: str | None = None
    """The label column. An obvious one is found."""
    column_names: tuple[str, ...] = ()
    """For CSV and TSV files without a header: a name for each column, such as `label text`."""
    decimal_comma: bool = False
    """Read a score such as 3,5 as 3.5."""


@dataclass(frozen=True)
class DataSettings(FileSettings):
    """The data: a built-in task, your own files, or a data set on the Hub."""

    task_name: str | None = None
    """A built-in task: demo, mrpc, rte, cola, qnli, stsb, sst2, mnli, qqp or wnli."""
    data_dir: str | None = None
    """Read the GLUE task from this folder (GLUE's TSV files or the Hub's parquet files), not the Hub."""
    train_file: str | None = None
    """Your labelled rows: .csv, .tsv, .jsonl, .json or .parquet."""
    validation_file: str | None = None
    """Rows to score after each epoch. Without it, a share of the training rows is held out."""
    test_file: str | None = None
    """Rows to predict once, after training; they are scored if they have labels."""
    dataset_name: str | None = None
    """A data set on the Hub, such as fancyzhx/ag_news."""
    dataset_config_name: str | None = None
    """The configuration of --dataset_name, where it has several."""
    train_split_name: str = "train"
    """The split of --dataset_name to train on."""
    validation_split_name: str | None = None
    """The split of --dataset_name to score. Default: "validation" if it exists, else held-out rows."""
    do_regression: bool = False
    """Read the labels as scores, even if they are whole numbers."""
    do_classification: bool = False
    """Read each distinct label as a class, exactly as it is written."""
    validation_fraction: float | None = None
    """The share to hold out when no validation rows are given. Default: 0.2, up to 2,000 rows."""
    train_fraction: float = 1.0
    """Train on a seeded, stratified share of the training rows."""
    max_train_samples: int | None = None
    """Train on a seeded, stratified sample of at most this many rows."""
    max_eval_samples: int | None = None
    """Score a seeded, stratified sample of at most this many validation rows."""
    train_on_all: bool = False
    """A last fit: train on the validation rows too, and report no validation score."""
    data_seed: int | None = None
    """Seeds the split and the samples, so that runs with other seeds share them. Default: --seed."""

    def check(self) -> None:
        """Raise UserError for flags that contradict each other and for missing files."""
        self._check_source()
        for flag, others in _EXCLUDES.items():
            for other in others:
                if self._given(flag) and self._given(other):
                    raise UserError(f"--{other} cannot be used with --{flag}. Remove one of them.")
        check_rules(self, _RULES)
        for flag in _FILES:
            require_file(flag, getattr(self, flag))
        if self.data_dir is not None and not Path(self.data_dir).expanduser().is_dir():
            raise UserError(f"--data_dir {self.data_dir}: there is no such folder.")

    def resolved(self) -> "DataSettings":
        """A copy with absolute paths, which reads the same files from any working folder."""
        paths: dict[str, Any] = {
            flag: str(Path(getattr(self, flag)).expanduser().absolute())
            for flag in (*_FILES, "data_dir")
            if self._given(flag)
        }
        return replace(self, **paths)

    def _given(self, flag: str) -> bool:
        return getattr(self, flag) not in (getattr(DataSettings, flag), [])

    def _check_source(self) -> None:
        sources = [f"--{flag}" for flag in ("task_name", "train_file", "dataset_name") if self._given(flag)]
        if not sources:
            raise UserError(
                "No data was named. Give --train_file FILE, --dataset_name NAME or --task_name TASK; "
                "--task_name demo needs no download."
            )
        if len(sources) > 1:
            raise UserError(f"{' and '.join(sources)} each name the training data. Keep one of them.")
        if self.task_name is not None and self.task_name not in TASKS:
            raise UserError(f"--task_name {self.task_name}: the tasks are {', '.join(TASKS)}.")
        if self.data_dir is not None and not (self.task_name and TASKS[self.task_name].is_glue):
            raise UserError(
                "--data_dir holds GLUE's files, so it needs a GLUE --task_name. "
                "For your own files, use --train_file."
            )


def check_rules(settings: object, rules: Rules) -> None:
    """Raise UserError for the first flag that is set and breaks its rule."""
    for flag, (allowed, rule) in rules.items():
        value = getattr(settings, flag)
        if value is not None and not allowed(value):
            shown = " ".join(map(str, value)) if isinstance(value, tuple) else value
            raise UserError(f"--{flag} {shown}: it must be {rule}.")


def require_file(flag: str, path: str | None) -> None:
    """Raise UserError if `--flag` was given and names no file."""
    if path is not None and not Path(path).expanduser().is_file():
        problem = "that is a folder; name a file in it" if Path(path).is_dir() else "there is no such file"
        raise UserError(f"--{flag} {path}: {problem}.")


_FILES = ("train_file", "validation_file", "test_file")
_HUB_FLAGS = ("dataset_config_name", "train_split_name", "validation_split_name")
_EXCLUDES = {
    "task_name": (
        *_HUB_FLAGS,
        "validation_file",
        "validation_fraction",
        "text_column_names",
        "label_column_name",
        "do_regression",
        "do_classification",
    ),
    "train_file": _HUB_FLAGS,
    "validation_file": ("validation_fraction", "validation_split_name"),
    "validation_split_name": ("validation_fraction",),
    "do_regression": ("do_classification",),
    "train_on_all": ("validation_fraction", "train_fraction", "max_train_samples", "max_eval_samples"),
}
_RULES: Rules = {
    "validation_fraction": (lambda value: 0 < value < 1, "above 0 and below 1"),
    "train_fraction": (lambda value: 0 < value <= 1, "above 0 and at most 1"),
    "max_train_samples": (lambda value: value >= 2, "at least 2"),
    "max_eval_samples": (lambda value: value >= 2, "at least 2"),
    "data_seed": (lambda value: value >= 0, "zero or more"),
}
