"""`brownne predict`: a run and a table of rows give a file of predictions, a chunk at a time."""

import logging
from array import array
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from brownne_hf.errors import UserError
from brownne_hf.text.data.columns import Columns, match_columns
from brownne_hf.text.data.examples import Examples, Schema
from brownne_hf.text.data.labels import BadLabelError, label_reader
from brownne_hf.text.data.rows import Rows, pick
from brownne_hf.text.data.table import Row, Table, quoted
from brownne_hf.text.model.encoding import count_cut_short, encode
from brownne_hf.text.objectives.metrics import FORMULAS, describe, metric_names, predictions_of
from brownne_hf.text.runs.folder import Run, open_run
from brownne_hf.text.runs.predictions import prediction_columns
from glue_tasks.builtin import open_for_task, task_tables
from glue_tasks.shipping.inference import Predictor
from glue_tasks.shipping.prediction_files import Chunk, submission_name, write_submission, write_table
from glue_tasks.shipping.settings import PredictSettings
from glue_tasks.shipping.spread import spread_columns
from glue_tasks.tasks import TASKS, Task

logger = logging.getLogger("brownne_hf.commands")

_CHUNK_ROWS = 1024


@dataclass(frozen=True)
class Predicted:
    path: Path
    rows: int
    metrics: dict[str, float]
    """Over the rows that have a label which the run knows; empty if there are none."""


@dataclass
class _Stream:
    """Predicts as it is iterated. Only the answers outlive a chunk, at four bytes each, to be scored."""

    table: Table
    columns: Columns
    schema: Schema
    predictor: Predictor
    samples: int | None
    progress: Any
    answers: "array[float]" = field(default_factory=lambda: array("f"))
    cut_short: int = 0

    def __iter__(self) -> Iterator[Chunk]:
        classifier, tokenizer = self.predictor.classifier, self.predictor.tokenizer
        for chunk, rows in _chunks(self.table, self.columns):
            examples = Examples(rows.texts, None)
            encoded = encode(examples, tokenizer)
            logits = classifier.logits(encoded)
            if len(broken := np.flatnonzero(~np.isfinite(logits).all(1))):
                raise UserError(
                    f"{self.table.at(rows.numbers[broken[0]])}: the model's output is not finite. "
                    "Try --mixed_precision no; if it stays so, the run's weights are damaged."
                )
            added = prediction_columns(logits, self.schema)
            if self.samples:
                added |= spread_columns(classifier, encoded, logits, self.schema, self.samples)
            self.answers.extend(predictions_of(logits).tolist())
            self.cut_short += count_cut_short(examples, encoded, tokenizer)
            yield Chunk([cells for _, cells in chunk], added)
            self.progress.update(len(chunk))


def predict(settings: PredictSettings) -> Predicted:
    """Write one row of predictions for each input row, in the input's order."""
    settings.check()
    run = open_run(settings.run_dir)
    task = _glue_task(run, settings)
    if settings.samples and not any(activation["alpha"] for activation in run.results["patch"]):
        raise UserError(
            f"--samples draws Brownian noise, and the run in {run.folder} has none. Leave it out."
        )
    table, split = _open_input(run, task, settings)
    if task and settings.glue_submission:
        path = Path(settings.output_file or submission_name(task, split)).expanduser()
        write = partial(write_submission, path, task)
    else:
        path = Path(settings.output_file or "predictions.csv").expanduser()
        write = partial(write_table, path, table.columns)
    settings.check_output(path)
    columns = match_columns(table, run.schema, settings)
    labels = _survey(table, columns, run.schema)

    predictor = Predictor.load(run, settings)
    hardware = predictor.classifier.hardware
    logger.info("Predicting %s rows on the %s; %s.", f"{len(labels):,}", predictor.classifier.path, hardware)
    torch.manual_seed(settings.seed + hardware.rank)
    with tqdm(total=len(labels), unit="row", leave=False, disable=hardware.rank > 0 or None) as progress:
        stream = _Stream(table, columns, run.schema, predictor, settings.samples, progress)
        if hardware.rank == 0:
            write(stream)
        else:
            deque(stream, maxlen=0)  # The other processes only do their share of each chunk.
    if stream.cut_short:
        logger.info(
            "Cut short at %d tokens: %s.", predictor.tokenizer.model_max_length, f"{stream.cut_short:,}"
        )
    metrics = _score(run, np.asarray(stream.answers), labels)
    logger.info("Saved in %s", path)
    return Predicted(path, len(labels), metrics)


def _glue_task(run: Run, settings: PredictSettings) -> Task | None:
    if run.task_name is not None and TASKS[run.task_name].is_glue:
        return TASKS[run.task_name]
    if settings.glue_submission:
        raise UserError(f"--glue_submission needs a run on a GLUE task, and {run.folder} is not one.")
    return None


def _open_input(run: Run, task: Task | None, settings: PredictSettings) -> tuple[Table, str | None]:
    """The table to predict, and the name of its GLUE split if it is one."""
    if settings.test_file is not None:
        return open_for_task(task, settings.test_file, settings), None
    if task is None:
        raise UserError("Name the rows to label with --test_file.")
    splits = (*task.splits("test"), *task.splits("validation"), "train")
    split = settings.test_split_name or splits[0]
    if split not in splits:
        raise UserError(f"--test_split_name {split}: the splits of {task.name} are {quoted(splits)}.")
    return task_tables(task, [split], settings.data_dir or run.results["settings"]["data_dir"])[split], split


def _chunks(table: Table, columns: Columns) -> Iterator[tuple[list[Row], Rows]]:
    source = table.rows()
    while chunk := list(islice(source, _CHUNK_ROWS)):
        yield chunk, pick(table, columns, chunk)


def _survey(table: Table, columns: Columns, schema: Schema) -> np.ndarray:
    """Each row's label, or NaN. This pass meets every bad row before the model has spent any time."""
    label_column = "" if columns.label is None else table.columns[columns.label]
    read = label_reader(table, label_column, schema.label_names)
    labels = array("f")
    odd: dict[str, tuple[int, str]] = {}

    def note(kind: str, number: int, detail: str) -> None:
        count, first = odd.get(kind) or (0, f"{table.at(number)}{detail}")
        odd[kind] = count + 1, first

    for _, rows in _chunks(table, columns):
        for number, label, *texts in zip(rows.numbers, rows.labels, *rows.texts, strict=True):
            if not all(map(str.strip, texts)):
                note("Rows with an empty text, predicted all the same", number, ".")
            try:
                labels.append(read(label) if label else np.nan)
            except BadLabelError as error:
                labels.append(np.nan)
                note("Rows that are predicted but left out of the scores", number, f": {error}")
    if not labels:
        raise UserError(f"{table.name} has no rows, only the header {quoted(table.columns)}.")
    for line in table.notes:
        logger.info("%s", line)
    for kind, (count, first) in odd.items():
        logger.warning("%s: %s. The first is %s", kind, f"{count:,}", first)
    return np.asarray(labels)


def _score(run: Run, predictions: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    known = ~np.isnan(labels)
    if not known.any():
        return {}
    names = metric_names(run.schema, run.task_name, run.results["metric_name"])
    # `metrics.score` would copy every row into Python lists and then into Arrow, at over 100 bytes a row.
    dtype = np.int16 if run.schema.label_names else np.float64
    true, predicted = labels[known].astype(dtype), predictions[known].astype(dtype)
    metrics = {name: float(FORMULAS[name](true, predicted)) for name in names}
    logger.info("On the %s rows with a label: %s", f"{known.sum():,}", describe(metrics))
    return metrics
