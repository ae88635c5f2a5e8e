"""Predictions as the GLUE leaderboard wants them."""

from collections.abc import Iterable
from typing import TextIO

from brownne_hf.errors import UserError
from brownne_hf.text.data.prediction_files import Chunk
from glue_tasks.tasks import Task

_ENDINGS = {"test": "", "test_matched": "-m", "test_mismatched": "-mm"}
_STSB_RANGE = (0.0, 5.0)


def submission_name(task: Task, split: str | None) -> str:
    """The leaderboard knows a file by its name alone."""
    if split is None and len(task.variants) == 1:
        split = "test"
    if split == "ax":
        return "AX.tsv"
    if split not in _ENDINGS:
        raise UserError(
            f"The leaderboard's name for these rows of {task.name} is not known. Give `output_file`."
        )
    return f"{task.folder}{_ENDINGS[split]}.tsv"


def write_submission(file: TextIO, task: Task, chunks: Iterable[Chunk]) -> None:
    """Labels are spelled as in the task's own training file."""
    low, high = _STSB_RANGE
    file.write("index\tprediction\n")
    for index, answer in enumerate(answer for chunk in chunks for answer in chunk.added["prediction"]):
        if task.label_names is None:
            answer = f"{min(max(answer, low), high):.3f}"
        elif not task.tsv_spells_labels:
            answer = task.label_names.index(answer)
        file.write(f"{index}\t{answer}\n")
