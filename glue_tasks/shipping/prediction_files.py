"""Streams of predictions as files: beside the input's columns, or as the GLUE leaderboard wants them."""

import csv
import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from brownne_hf.errors import UserError
from brownne_hf.text.data.table import as_text
from brownne_hf.text.runs.predictions import inert
from brownne_hf.writing import replacing
from glue_tasks.tasks import Task

_SUBMISSION_ENDINGS = {"test": "", "test_matched": "-m", "test_mismatched": "-mm"}
_STSB_RANGE = (0.0, 5.0)


@dataclass(frozen=True)
class Chunk:
    cells: list[list[Any]]
    """The input's rows."""
    added: dict[str, list[Any]]
    """The columns of predictions, `prediction` first."""


def write_table(path: Path, columns: Sequence[str], chunks: Iterable[Chunk]) -> None:
    """CSV, TSV or JSON Lines, by the suffix. Only JSON Lines leaves a formula-like text as it is."""
    suffix = path.suffix.lower()
    with _writing(path) as file:
        writer = csv.writer(file, delimiter="\t" if suffix == ".tsv" else ",")
        header: list[str] = []
        for chunk in chunks:
            if not header:
                header = _header(columns, chunk.added)
                if suffix != ".jsonl":
                    writer.writerow(map(inert, header))
            for cells, *added in zip(chunk.cells, *chunk.added.values(), strict=True):
                if suffix == ".jsonl":
                    values = [*(cell if cell == cell else None for cell in cells), *added]  # JSON has no NaN
                    record = dict(zip(header, values, strict=True))
                    file.write(json.dumps(record, ensure_ascii=False, default=str) + "\n")
                else:
                    writer.writerow(map(inert, [*map(as_text, cells), *added]))


def submission_name(task: Task, split: str | None) -> str:
    """The leaderboard knows a file by its name alone."""
    if split is None and len(task.variants) == 1:
        split = "test"
    if split not in _SUBMISSION_ENDINGS:
        raise UserError(
            f"The leaderboard's name for these rows of {task.name} is not known. Give --output_file."
        )
    return f"{task.folder}{_SUBMISSION_ENDINGS[split]}.tsv"


def write_submission(path: Path, task: Task, chunks: Iterable[Chunk]) -> None:
    """Labels are spelled as in the task's own training file."""
    low, high = _STSB_RANGE
    with _writing(path) as file:
        file.write("index\tprediction\n")
        for index, answer in enumerate(answer for chunk in chunks for answer in chunk.added["prediction"]):
            if task.label_names is None:
                answer = f"{min(max(answer, low), high):.3f}"
            elif not task.tsv_spells_labels:
                answer = task.label_names.index(answer)
            file.write(f"{index}\t{answer}\n")


def _header(columns: Sequence[str], added: Iterable[str]) -> list[str]:
    """The added columns keep their names; an input column that has a taken name gets `input_` before it."""
    taken = set(added)
    names = []
    for name in columns:
        while name in taken:
            name = f"input_{name}"
        taken.add(name)
        names.append(name)
    return [*names, *added]


@contextmanager
def _writing(path: Path) -> Iterator[TextIO]:
    path.parent.mkdir(parents=True, exist_ok=True)
    # JSON can spell half of a surrogate pair, which UTF-8 cannot; it goes out as it came in, escaped.
    with (
        replacing(path) as scratch,
        scratch.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        yield file
