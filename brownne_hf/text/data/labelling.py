"""From rows as they were written to labelled examples: which labels to believe, and what they mean."""

from collections import Counter
from dataclasses import replace

from brownne_hf.errors import UserError
from brownne_hf.text.data.examples import Data, Examples, Schema
from brownne_hf.text.data.options import LabelOptions
from brownne_hf.text.data.rows import Rows
from brownne_hf.text.data.splitting import overlap
from brownne_hf.text.data.table import quoted
from brownne_hf.text.objectives import OBJECTIVES, Objective


def label_data(rows: Rows, options: LabelOptions) -> Data:
    """Choose the objective from the training `rows`, and read them by it."""
    table, column = rows.table, rows.label_column
    ignored = tuple(map(str, options.ignore_labels))
    rows, notes = believe(rows, ignored, options.rejected_rows)
    if not (counts := Counter(filter(None, rows.labels))):
        rows.require_labels()
    with rows.naming_the_row():
        answers = (cls.recognise(column, counts, options) for cls in OBJECTIVES.values())
        objective, label_notes = next(filter(None, answers))
    texts, ticks = (
        tuple(table.columns[i] for i in part) for part in (rows.columns.texts, rows.columns.ticks)
    )
    schema = Schema(texts, column.name, objective, ticks, ignored, options.rejected_rows)
    train = _examples(rows, objective)
    assert train.labels is not None
    if (train.labels == train.labels[0]).all():
        raise UserError(
            f"{table.name}: every row, from {table.unit} {rows.numbers[0]} to {rows.numbers[-1]}, "
            f"has the label {quoted(rows.labels[:1])}. A model needs two or more labels to learn from."
        )
    notes += [f"{table.name}: text from {quoted(texts)}, labels from {quoted(ticks or [column.name])}."]
    notes += label_notes
    lone = {
        name: found[0] for name, found in objective.rows_by_class(train.labels).items() if len(found) == 1
    }
    if lone:
        notes.append(
            f"{table.name}: only one row has {quoted(lone)} (first at {table.unit} "
            f"{rows.numbers[min(lone.values())]}). A typing slip becomes a class of its own."
        )
    return Data(schema, train, {}, {}, tuple(notes))


def with_validation(data: Data, rows: Rows) -> Data:
    schema = data.schema
    rows, notes = believe(rows, schema.ignore_labels, schema.rejected_rows)
    validation = {"validation": _examples(rows, schema.objective)}
    return replace(data, validation=validation, notes=(*data.notes, *notes, *overlap_notes(data.train, rows)))


def believe(rows: Rows, ignore_labels: tuple[str, ...], rejected_rows: str | None) -> tuple[Rows, list[str]]:
    """The rows whose labels are true ones, and the table's notes with one on the rest."""
    table, notes = rows.table, list(rows.table.notes)
    if rows.rejected and rejected_rows != "keep":
        number, verdict = next(iter(rows.rejected.items()))
        if rejected_rows is None and not {"_input_hash", "_task_hash"} & set(table.columns):  # Prodigy's
            raise UserError(
                f"{table.at(number)} has {verdict}, which may say that its label is wrong. Leave such rows "
                "out with `rejected_rows='drop'`, or train on them with `rejected_rows='keep'`."
            )
        notes.append(
            f"{table.name}: left out {len(rows.rejected):,} rejected or skipped rows "
            f"(first at {table.unit} {number}, with {verdict})."
        )
    kept = rows.only(rows.believed(ignore_labels, rejected_rows))
    if ignore_labels and (count := sum(rows.believed((), rejected_rows)) - len(kept.numbers)):
        notes.append(f"{table.name}: left out {count:,} rows that are labelled {quoted(ignore_labels)}.")
    if not kept.numbers:
        raise UserError(" ".join([f"{table.name} has no rows with a label.", *notes]))
    return kept, notes


def overlap_notes(train: Examples, rows: Rows) -> list[str]:
    shared = overlap(train, Examples(rows.texts, None))
    if not shared:
        return []
    return [
        f"{rows.table.name} shares {len(shared):,} of its {len(rows.numbers):,} texts with the training rows "
        f"(first at {rows.table.unit} {rows.numbers[shared[0]]}), which makes its scores optimistic."
    ]


def _examples(rows: Rows, objective: Objective) -> Examples:
    rows.require_texts()
    if rows.ends_with_a_total(objective):
        raise UserError(
            f"{rows.table.at(rows.numbers[-1])} looks like a row of totals. "
            "Remove it, or move it up if it is an example."
        )
    return rows.examples(objective)
