"""A table of any length as chunks of rows to predict. Memory does not grow with the number of rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np

from brownne_hf.text.data.columns import Columns, match_columns
from brownne_hf.text.data.examples import Examples, Schema
from brownne_hf.text.data.options import FileOptions
from brownne_hf.text.data.rows import no_rows, pick
from brownne_hf.text.data.table import Table
from brownne_hf.text.objectives.labels import BadLabelError

CHUNK_ROWS = 1024
_EMPTY = "Rows with an empty text, predicted all the same"
_UNSCORED = "Rows that are predicted but left out of the scores"


@dataclass(frozen=True)
class InputChunk:
    cells: list[list[Any]]
    examples: Examples
    """With lines, and without labels."""
    known: np.ndarray
    """Whether each row has a label that the run knows."""
    labels: np.ndarray
    """For every row; arbitrary where it is not known."""
    written: bool
    """Whether any known label is more than an empty cell."""
    oddities: list[tuple[str, int, str]]
    """The kind, the line and the end of a sentence, for each row that the user should hear of."""


@dataclass(frozen=True)
class Survey:
    table: Table
    columns: Columns
    schema: Schema
    rows: int = 0
    labelled: bool = True
    """Whether any row has a label that the run knows."""
    notes: tuple[str, ...] = ()

    def chunks(self, *, verbatim: bool = True) -> Iterator[InputChunk]:
        schema, objective = self.schema, self.schema.objective
        source = self.table.rows()
        copies = self.table.verbatim() if verbatim and self.table.verbatim else None
        ahead = list(islice(source, CHUNK_ROWS))
        while chunk := ahead:
            ahead = list(islice(source, CHUNK_ROWS))
            rows = pick(self.table, self.columns, chunk)
            read = objective.reader(rows.label_column)
            labels, known = objective.zeros(len(chunk)), np.zeros(len(chunk), bool)
            believed = rows.believed(schema.ignore_labels, schema.rejected_rows)
            believed[-1] &= bool(ahead) or not rows.ends_with_a_total(objective)
            oddities = []
            for row, (number, label) in enumerate(zip(rows.numbers, rows.labels, strict=True)):
                if not all(texts[row].strip() for texts in rows.texts):
                    oddities.append((_EMPTY, number, "."))
                if label and not believed[row]:
                    oddities.append(
                        (
                            _UNSCORED,
                            number,
                            f", with {rows.rejected.get(number, 'a total or a mark for no label')}.",
                        )
                    )
                elif believed[row] and (label or objective.reads_empty_cells):
                    try:
                        labels[row], known[row] = read(label), self.labelled
                    except BadLabelError as error:
                        oddities.append((_UNSCORED, number, f": {error}"))
            cells = [cells for _, cells in (islice(copies, len(chunk)) if copies else chunk)]
            written = any(rows.only(known.tolist()).labels)
            yield InputChunk(cells, rows.unlabelled(), known, labels, written, oddities)


def survey(table: Table, schema: Schema, options: FileOptions) -> Survey:
    """One pass that meets every bad row before the model has spent any time."""
    found = Survey(table, match_columns(table, schema, options), schema)
    rows, labelled = 0, False
    odd: dict[str, tuple[int, str]] = {}
    for chunk in found.chunks(verbatim=False):
        rows += len(chunk.cells)
        labelled |= chunk.written
        for kind, number, detail in chunk.oddities:
            count, first = odd.get(kind) or (0, f"{table.at(number)}{detail}")
            odd[kind] = count + 1, first
    if not rows:
        raise no_rows(table)
    notes = [f"{kind}: {count:,}. The first is {first}" for kind, (count, first) in odd.items()]
    return replace(found, rows=rows, labelled=labelled, notes=(*table.notes, *notes))


def added_columns(
    chunk: InputChunk, outputs: np.ndarray, schema: Schema, labelled: bool
) -> dict[str, list[Any]]:
    """The objective's columns and `line`. Those that need a label are blank where it is not known."""
    columns = schema.objective.columns(outputs, chunk.labels if labelled else None)
    for name in columns.keys() - schema.objective.columns(outputs[:1]).keys():
        columns[name] = [x if known else None for x, known in zip(columns[name], chunk.known, strict=True)]
    assert chunk.examples.lines is not None
    return columns | {"line": chunk.examples.lines.tolist()}
