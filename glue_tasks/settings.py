"""The flags of each command. Nothing heavy is imported, so that --help and flag errors are quick."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tyro.conf import Positional

from brownne_hf.errors import UserError, setting
from brownne_hf.text.data.options import (
    HUB_OPTIONS,
    Checked,
    DataOptions,
    FileOptions,
    LabelOptions,
    check_rules,
    given,
    require_file,
)
from brownne_hf.text.options import (
    POSITIVE,
    SEED_RULE,
    FitOptions,
    FolderOptions,
    HardwareOptions,
    check_model_name,
    names_of,
)
from brownne_hf.text.runs.folder import chosen_output, open_run
from glue_tasks.tasks import TASKS

_NOT_FOR_TASKS = (
    *(*HUB_OPTIONS, "validation_file", "validation_fraction", "text_column_names", "label_column_name"),
    *("label_column_names", *names_of(LabelOptions)),
)


@dataclass(kw_only=True, eq=False)
class Configured(Checked):
    config: str | None = None
    """Read settings from this JSON file, such as a run's settings.json. Flags override it."""

    @classmethod
    def from_file(cls, stored: dict[str, Any]) -> dict[str, Any]:
        """What this command takes from a settings file."""
        return stored


@dataclass(kw_only=True, eq=False)
class TaskOptions(DataOptions):
    """The data: a built-in task, your own files, or a data set on the Hub."""

    task_name: str | None = None
    """A built-in task: demo, mrpc, rte, cola, qnli, stsb, sst2, mnli, qqp or wnli."""
    data_dir: str | None = None
    """Read the GLUE task from this folder (GLUE's TSV files or the Hub's parquet files), not the Hub."""

    def check(self) -> None:
        sources = [f"`{name}`" for name in ("task_name", "train_file", "dataset_name") if getattr(self, name)]
        if not sources:
            raise UserError(
                "No data was named. Give `train_file` FILE, `dataset_name` NAME or `task_name` TASK; "
                "the rows of the task demo need no download."
            )
        if len(sources) > 1:
            raise UserError(f"{' and '.join(sources)} each name the training data. Keep one of them.")
        check_rules(self, {"task_name": (TASKS.__contains__, f"one of {', '.join(TASKS)}")})
        for name in _NOT_FOR_TASKS if self.task_name else ():
            if given(self, name):
                raise UserError(f"`{name}` cannot be used with `task_name`. Remove one of them.")
        if self.data_dir is not None and not (self.task_name and TASKS[self.task_name].is_glue):
            raise UserError("`data_dir` needs a GLUE `task_name`. For your own files, use `train_file`.")
        if self.data_dir is not None and not Path(self.data_dir).expanduser().is_dir():
            raise UserError(f"{setting('data_dir', self.data_dir)}: there is no such folder.")
        super().check()


@dataclass(kw_only=True, eq=False)
class TrainSettings(Configured, FolderOptions, FitOptions, TaskOptions):
    """Fine-tune a text classifier with LoRA and Brownian layers."""

    report_to: tuple[str, ...] = ()
    """Accelerate's trackers to log to, such as tensorboard or wandb."""

    def check(self) -> None:
        super().check()
        if os.environ.get("RANK", "0") == "0":  # The others could see what the first has begun to write.
            chosen_output(self)


@dataclass(kw_only=True, eq=False)
class _OfARun(Configured):
    run_dir: Positional[str]
    """The folder that training wrote."""
    model_name_or_path: str | None = None
    """Where the run's pretrained model is now, if it has moved."""

    def check(self) -> None:
        super().check()
        check_model_name("model_name_or_path", self.model_name_or_path)
        open_run(self.run_dir)


@dataclass(kw_only=True, eq=False)
class PredictSettings(HardwareOptions, FileOptions, _OfARun):
    """Label a file with a trained run."""

    test_file: str | None = None
    """The rows to label; they are scored if they have labels. Default, for a GLUE run: its test split."""
    output_file: str | None = None
    """A .csv, .tsv or .jsonl file. Default: predictions.csv, or the name that the leaderboard wants."""
    overwrite_output_file: bool = False
    """Replace --output_file if it holds earlier predictions."""
    samples: int | None = None
    """Also run this many passes with the Brownian noise on, and report their spread."""
    seed: int = 42
    """Seeds the noise of --samples."""
    glue_submission: bool = False
    """Write the GLUE leaderboard's file: only the index and the prediction."""
    test_split_name: str | None = None
    """The GLUE split to label without --test_file. Default: test, or test_matched for MNLI."""
    data_dir: str | None = None
    """Read that split from this folder. Default: where the run read its data."""

    def check(self) -> None:
        super().check()
        check_rules(
            self, {"samples": (lambda value: 2 <= value <= 10_000, "from 2 to 10000"), "seed": SEED_RULE}
        )
        require_file("test_file", self.test_file)
        if self.test_file is not None and (self.test_split_name or self.data_dir):
            raise UserError(
                "`test_split_name` and `data_dir` stand in for `test_file`. Keep one or the other."
            )
        if self.glue_submission and self.samples:
            raise UserError("The leaderboard's file has no place for `samples`. Remove one of the two flags.")


@dataclass(kw_only=True, eq=False)
class ExportSettings(_OfARun):
    """Write a run as one checkpoint that stock transformers loads."""

    output_dir: str
    """The folder to write the model to."""
    overwrite_output_dir: bool = False
    """Replace the export that --output_dir holds."""
    scale: int | None = None
    """The power of two that folds ReLU into the weights. Default: 256, unless the checks want another."""
    threads: int | None = None
    """CPU threads for the checks. Default: the cores that it may use."""
    push_to_hub: bool = False
    """Upload the export, and nothing else, to the Hub. A new repository is private."""
    hub_model_id: str | None = None
    """The repository to upload to. Default: the name of --output_dir, under your account."""

    def check(self) -> None:
        super().check()
        power = (
            lambda value: 2 <= value <= 2**20 and value.bit_count() == 1,
            "a power of two from 2 to 1048576",
        )
        check_rules(self, {"scale": power, "threads": POSITIVE})
        if self.hub_model_id and not self.push_to_hub:
            raise UserError("`hub_model_id` needs `push_to_hub`. Add it, or leave both out.")


@dataclass(kw_only=True, eq=False)
class CheckSettings(Configured, HardwareOptions):
    """Check and time the package on this machine's own device. It downloads nothing."""
