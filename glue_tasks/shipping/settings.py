"""The flags of `brownne predict` and `brownne export`. Standard library and tyro only."""

from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from brownne_hf.errors import UserError
from brownne_hf.text.data.options import FileSettings, Rules, check_rules, require_file
from brownne_hf.text.options import SEED_RULE, HardwareSettings
from brownne_hf.text.runs.folder import open_run


@dataclass(frozen=True, kw_only=True)
class PredictSettings(HardwareSettings, FileSettings):
    """Label a file with a trained run."""

    run_dir: Positional[str]
    """The folder that brownne train wrote."""
    test_file: str | None = None
    """The rows to label; they are scored if they have labels. Default, for a GLUE run: its test split."""
    output_file: str | None = None
    """A .csv, .tsv or .jsonl file. Default: predictions.csv, or the name that the leaderboard wants."""
    overwrite_output_file: bool = False
    """Replace --output_file if it exists."""
    samples: int | None = None
    """Also run this many passes with the Brownian noise on, and report their spread."""
    seed: int = 42
    """Seeds the noise of --samples."""
    glue_submission: bool = False
    """Write the GLUE leaderboard's file: only `index` and `prediction`."""
    test_split_name: str | None = None
    """The GLUE split to label without --test_file. Default: test, or test_matched for MNLI."""
    data_dir: str | None = None
    """Read that split from this folder. Default: where the run read its data."""

    def check(self) -> None:
        """Raise UserError for whatever is wrong that can be seen without loading anything."""
        self.check_hardware()
        check_rules(self, _PREDICT_RULES)
        require_file("test_file", self.test_file)
        open_run(self.run_dir)
        if self.test_file is not None and (self.test_split_name or self.data_dir):
            raise UserError(
                "--test_split_name and --data_dir stand in for --test_file. Keep one or the other."
            )
        if self.glue_submission and self.samples:
            raise UserError("The leaderboard's file has no place for --samples. Remove one of the two flags.")
        if self.output_file is not None:
            self.check_output(Path(self.output_file).expanduser())

    def check_output(self, path: Path) -> None:
        suffixes = (".tsv",) if self.glue_submission else (".csv", ".tsv", ".jsonl")
        if path.is_dir() or path.suffix.lower() not in suffixes:
            raise UserError(f"--output_file {path}: name a file that ends in {' or '.join(suffixes)}.")
        if path.exists() and self.test_file and path.samefile(Path(self.test_file).expanduser()):
            raise UserError(f"--output_file {path} is the input. Name another file.")
        if path.exists() and not self.overwrite_output_file:
            raise UserError(f"{path} exists. Name another --output_file, or add --overwrite_output_file.")


@dataclass(frozen=True, kw_only=True)
class ExportSettings:
    """Write a run as one checkpoint that stock transformers loads."""

    run_dir: Positional[str]
    """The folder that brownne train wrote."""
    output_dir: str
    """The folder to write the model to."""
    overwrite_output_dir: bool = False
    """Replace the export that --output_dir holds."""
    scale: int | None = None
    """The power of two that folds ReLU into the weights. Default: 256, unless the checks want another."""
    threads: int | None = None
    """CPU threads for the checks. Default: the machine's cores."""

    def check(self) -> None:
        """Raise UserError for whatever is wrong that can be seen without loading anything."""
        check_rules(self, _EXPORT_RULES)
        open_run(self.run_dir)
        folder = Path(self.output_dir).expanduser()
        if folder.exists() and not folder.is_dir():
            raise UserError(f"--output_dir {folder}: that is a file. Name a folder.")
        if folder.exists() and any(folder.iterdir()):
            if not (folder / EXPORT_RECORD).is_file():
                raise UserError(f"--output_dir {folder} holds files that are no export. Name another folder.")
            if not self.overwrite_output_dir:
                raise UserError(
                    f"--output_dir {folder} holds an export. Name another, or add --overwrite_output_dir."
                )


EXPORT_RECORD = "export.json"

_PREDICT_RULES: Rules = {
    "samples": (lambda value: 2 <= value <= 10_000, "from 2 to 10000"),
    "seed": SEED_RULE,
}
_EXPORT_RULES: Rules = {
    "scale": (
        lambda value: 2 <= value <= 2**20 and value.bit_count() == 1,
        "a power of two from 2 to 1048576",
    ),
    "threads": (lambda value: value > 0, "above 0"),
}
