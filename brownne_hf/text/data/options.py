"""Which data to read, and how. Standard library only, so that --help is quick."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal

from brownne_hf.errors import UserError, setting

Rules = Mapping[str, tuple[Callable[[Any], bool], str]]
FILES = ("train_file", "validation_file", "test_file")
HUB_OPTIONS = ("dataset_config_name", "train_split_name", "validation_split_name")


@dataclass(kw_only=True, eq=False)
class Checked:
    def check(self) -> None:
        """Raise UserError for whatever is wrong that can be seen without loading anything."""


@dataclass(kw_only=True, eq=False)
class FileOptions(Checked):
    """How to read a file."""

    text_column_names: tuple[str, ...] = ()
    """The text column, or two for a pair. Obvious ones are found."""
    label_column_name: str | None = None
    """The label column. An obvious one is found."""
    label_column_names: tuple[str, ...] = ()
    """For multi-label data with a column of 0 and 1 for each class: those columns."""
    column_names: tuple[str, ...] = ()
    """For a CSV, TSV or Excel file without a header: a name for each column, such as: label text."""
    encoding: str = "utf-8"
    """The encoding of text files, such as cp1252 or utf-16."""
    sheet_name: str | None = None
    """The sheet of an Excel file. Default: the only one that holds a table."""
    tsv_quotes: Literal["cells", "text"] | None = None
    """Whether quotes in a TSV file enclose cells, as from pandas, or are text. Default: as the file shows."""
    decimal_comma: bool = False
    """Read a score such as 3,5 as 3.5, and 1.250 as 1250."""
    decimal_point: bool = False
    """Read a score such as 1.250 as 1.25, and 1,250 as 1250."""

    def check(self) -> None:
        super().check()
        check_excludes(
            self, {"decimal_comma": ["decimal_point"], "label_column_name": ["label_column_names"]}
        )
        check_rules(self, _FILE_RULES)


@dataclass(kw_only=True, eq=False)
class LabelOptions(Checked):
    """What the labels mean."""

    do_regression: bool = False
    """Read the labels as scores, even if they are whole numbers."""
    do_classification: bool = False
    """Read each distinct label as a class, exactly as it is written."""
    do_multi_label: bool = False
    """Let a row have any number of labels, even if none has two."""
    label_separator: str | None = None
    """For multi-label data: the sign between the labels in a cell, such as |. An obvious one is found."""
    ignore_labels: tuple[str, ...] = ()
    """Leave out the rows whose label is one of these marks, such as - or -1; "" is an empty cell."""
    rejected_rows: Literal["drop", "keep"] | None = None
    """What to do with rows that an annotation tool marks as rejected or skipped. Prodigy's are dropped."""

    def check(self) -> None:
        super().check()
        several = ("do_multi_label", "label_separator", "label_column_names")
        check_excludes(self, {"do_regression": ("do_classification", *several), "do_classification": several})
        check_rules(self, _LABEL_RULES)


@dataclass(kw_only=True, eq=False)
class SplitOptions(Checked):
    """Which rows to train on, and which to score."""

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
    """Seeds the split and the samples, so that runs with other seeds share them. Default: the seed."""

    def check(self) -> None:
        super().check()
        parts = ("validation_fraction", "train_fraction", "max_train_samples", "max_eval_samples")
        check_excludes(self, {"train_on_all": parts})
        check_rules(self, _SPLIT_RULES)


@dataclass(kw_only=True, eq=False)
class SourceOptions(FileOptions):
    """Your own files, or a data set on the Hub."""

    train_file: str | None = None
    """Your labelled rows: .csv, .tsv, .xlsx, .jsonl, .json, .parquet, or a folder from save_to_disk."""
    validation_file: str | None = None
    """Rows to score after each epoch. Without it, a share of the training rows is held out."""
    test_file: str | None = None
    """Rows to predict once, after training; they are scored if they have labels."""
    dataset_name: str | None = None
    """A data set on the Hub, such as fancyzhx/ag_news, or in a folder."""
    dataset_config_name: str | None = None
    """The data set's configuration, where it has several."""
    train_split_name: str = "train"
    """The data set's split to train on."""
    validation_split_name: str | None = None
    """The data set's split to score. Default: "validation" if it exists, else held-out rows."""

    def check(self) -> None:
        super().check()
        excludes = {
            "train_file": ("dataset_name", *HUB_OPTIONS),
            "validation_file": ("validation_fraction", "validation_split_name"),
            "validation_split_name": ("validation_fraction",),
        }
        check_excludes(self, excludes)
        for name in FILES:
            require_file(name, getattr(self, name))


@dataclass(kw_only=True, eq=False)
class DataOptions(SourceOptions, LabelOptions, SplitOptions):
    """The data."""


def given(options: Any, name: str) -> bool:
    """Whether `options` has this setting, at another value than its default."""
    defaults = {field.name: field.default for field in fields(options)}
    return name in defaults and getattr(options, name) not in (defaults[name], [])


def check_excludes(options: object, excludes: Mapping[str, Sequence[str]]) -> None:
    """Raise UserError for the first setting that is given beside one that it excludes."""
    for name, others in excludes.items():
        for other in others:
            if given(options, name) and given(options, other):
                raise UserError(f"`{other}` cannot be used with `{name}`. Remove one of them.")


def check_rules(options: object, rules: Rules) -> None:
    """Raise UserError for the first setting that has a value and breaks its rule."""
    for name, (allowed, rule) in rules.items():
        value = getattr(options, name)
        if value is not None and not allowed(value):
            raise UserError(f"{setting(name, value)}: it must be {rule}.")


def require_file(name: str, path: str | None) -> None:
    """Raise UserError if the setting has a value that is no file and no saved data set."""
    if path is not None and not ((full := Path(path).expanduser()).is_file() or is_saved_dataset(full)):
        problem = "that is a folder; name a file in it" if full.is_dir() else "there is no such file"
        raise UserError(f"{setting(name, str(path))}: {problem}.")


def is_saved_dataset(path: Path) -> bool:
    """Whether this is a folder from the datasets library's `save_to_disk`."""
    return (path / "state.json").is_file() or (path / "dataset_dict.json").is_file()


def _is_encoding(name: str) -> bool:
    try:
        return bool("a".encode(name))
    except (LookupError, ValueError):
        return False


_FILE_RULES: Rules = {
    "encoding": (_is_encoding, "an encoding that Python knows, such as cp1252 or utf-16"),
    "tsv_quotes": (lambda value: value in ("cells", "text"), '"cells" or "text"'),
}
_LABEL_RULES: Rules = {
    "label_separator": (bool, "one character or more"),
    "ignore_labels": (lambda value: isinstance(value, list | tuple), "a list of labels"),
    "rejected_rows": (lambda value: value in ("drop", "keep"), '"drop" or "keep"'),
}
_SPLIT_RULES: Rules = {
    "validation_fraction": (lambda value: 0 < value < 1, "above 0 and below 1"),
    "train_fraction": (lambda value: 0 < value <= 1, "above 0 and at most 1"),
    "max_train_samples": (lambda value: value >= 2, "at least 2"),
    "max_eval_samples": (lambda value: value >= 2, "at least 2"),
    "data_seed": (lambda value: value >= 0, "zero or more"),
}
