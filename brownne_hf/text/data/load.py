"""From settings to checked training, validation and test examples."""

import math
from dataclasses import replace

import numpy as np

from brownne_hf.errors import UserError
from brownne_hf.text.data.columnar import read_hub
from brownne_hf.text.data.columns import find_columns, match_columns, require_label
from brownne_hf.text.data.examples import Data, Examples, Schema
from brownne_hf.text.data.files import open_table
from brownne_hf.text.data.labels import Kind, choose_classes
from brownne_hf.text.data.options import DataSettings, FileSettings
from brownne_hf.text.data.rows import Rows, read_rows
from brownne_hf.text.data.splitting import hold_out, overlap, sample
from brownne_hf.text.data.table import Table, quoted
from glue_tasks.builtin import open_for_task, task_schema, task_tables
from glue_tasks.tasks import TASKS, Task

_HELD_OUT_SHARE = 0.2
_MAX_HELD_OUT_ROWS = 2_000


def load_data(settings: DataSettings, seed: int) -> Data:
    """Read, check and split the data. The same settings and seed give the same rows."""
    settings.check()
    seed = seed if settings.data_seed is None else settings.data_seed
    task = TASKS[settings.task_name] if settings.task_name else None
    data = _load_task(task, settings) if task else _load_own(settings)
    if settings.train_on_all:
        data = _merge(data)
    elif not data.validation:
        data = _split(data, settings.validation_fraction, seed)
    data = _subsample(data, settings, seed)
    if settings.test_file is not None:
        data = _add_test(data, open_for_task(task, settings.test_file, settings))
    return data


def _load_task(task: Task, settings: DataSettings) -> Data:
    schema = task_schema(task)
    tables = task_tables(task, ["train", *task.splits("validation")], settings.data_dir)
    splits = {name: _labelled(table, schema).examples(schema.label_names) for name, table in tables.items()}
    notes = () if task.is_glue else ("The demo's rows are model-written and model-labelled.",)
    return Data(schema, splits.pop("train"), splits, {}, notes)


def _load_own(settings: DataSettings) -> Data:
    table, validation_table = _own_tables(settings)
    rows = read_rows(table, find_columns(table, settings))
    rows.require_labels()
    kind: Kind = "regression" if settings.do_regression else None
    kind = "classification" if settings.do_classification else kind
    with rows.naming_the_row():
        names, label_notes = choose_classes(table, rows.label_column, rows.labels, kind)
    schema = Schema(tuple(table.columns[index] for index in rows.columns.texts), rows.label_column, names)
    train = _own_examples(rows, schema)
    if len(_distinct(train)) == 1:
        raise UserError(
            f"{table.name}: every row, from {table.unit} {rows.numbers[0]} to {rows.numbers[-1]}, "
            f"has the label {quoted(rows.labels[:1])}. A model needs two or more labels to learn from."
        )
    notes = (
        *table.notes,
        f"{table.name}: text from {quoted(schema.text_columns)}, labels from {quoted([rows.label_column])}.",
        *label_notes,
        *(_lone_label_notes(train, rows) if names else ()),
    )
    if validation_table is None:
        return Data(schema, train, {}, {}, notes)

    held = _labelled(validation_table, schema)
    validation = _own_examples(held, schema)
    notes += (*validation_table.notes, *_overlap_notes(train, held))
    return Data(schema, train, {"validation": validation}, {}, notes)


def _own_examples(rows: Rows, schema: Schema) -> Examples:
    rows.require_texts()
    if schema.label_names is None:
        rows.refuse_a_total()
    return rows.examples(schema.label_names)


def _lone_label_notes(train: Examples, rows: Rows) -> list[str]:
    assert train.labels is not None
    lone = np.flatnonzero(np.bincount(train.labels)[train.labels] == 1).tolist()
    if not lone:
        return []
    return [
        f"{rows.table.name}: only one row has {quoted(rows.labels[row] for row in lone)} "
        f"(first at {rows.table.unit} {rows.numbers[lone[0]]}). A typing slip becomes a class of its own."
    ]


def _own_tables(settings: DataSettings) -> tuple[Table, Table | None]:
    validation = open_table(settings.validation_file, settings) if settings.validation_file else None
    if settings.train_file is not None:
        return open_table(settings.train_file, settings), validation

    assert settings.dataset_name is not None
    remedy = "Check --dataset_name and --dataset_config_name, or pass a downloaded file as --train_file."
    splits = read_hub(settings.dataset_name, settings.dataset_config_name, remedy)
    for flag in ("train_split_name", "validation_split_name"):
        if (name := getattr(settings, flag)) not in (None, *splits):
            raise UserError(
                f"{settings.dataset_name} has no split {quoted([name])}. "
                f"Its splits are {quoted(splits)}; choose with --{flag}."
            )
    train = splits.pop(settings.train_split_name)
    if validation is None and settings.validation_fraction is None:
        validation = splits.get(settings.validation_split_name or "validation")
    return train, validation


def _labelled(table: Table, schema: Schema) -> Rows:
    columns = match_columns(table, schema, FileSettings())
    require_label(table, columns, schema)
    return read_rows(table, columns)


def _add_test(data: Data, table: Table) -> Data:
    rows = read_rows(table, match_columns(table, data.schema, FileSettings()))
    test = rows.examples(data.schema.label_names) if any(rows.labels) else Examples(rows.texts, None)
    notes = (*data.notes, *table.notes, *_overlap_notes(data.train, rows))
    return replace(data, test={"test": test}, notes=notes)


def _overlap_notes(train: Examples, rows: Rows) -> list[str]:
    shared = overlap(train, Examples(rows.texts, None))
    if not shared:
        return []
    return [
        f"{rows.table.name} shares {len(shared):,} of its {len(rows.numbers):,} texts with the training rows "
        f"(first at {rows.table.unit} {rows.numbers[shared[0]]}), which makes its scores optimistic."
    ]


def _distinct(examples: Examples) -> list[float]:
    assert examples.labels is not None
    return np.unique(examples.labels).tolist()


def _merge(data: Data) -> Data:
    train = Examples.joined([data.train, *data.validation.values()])
    note = f"Training on all {len(train):,} labelled rows, so there is no validation score."
    return replace(data, train=train, validation={}, notes=(*data.notes, note))


def _split(data: Data, fraction: float | None, seed: int) -> Data:
    total = len(data.train)
    train, validation = hold_out(
        data.train, fraction or min(_HELD_OUT_SHARE, _MAX_HELD_OUT_ROWS / total), seed
    )
    if len(validation) < 2:
        raise UserError(
            f"{total:,} rows are too few, or too much alike, to hold some out and train on every label. "
            "Add rows, give a --validation_file, or train without a score with --train_on_all."
        )
    notes = [f"Held out {len(validation):,} of {total:,} rows for validation (stratified, seed {seed})."]
    if names := data.schema.label_names:
        unscored = [names[int(label)] for label in sorted({*_distinct(train)} - {*_distinct(validation)})]
        if unscored:
            notes.append(f"Too few different texts to hold any out, so never scored: {quoted(unscored)}.")
    return Data(data.schema, train, {"validation": validation}, {}, (*data.notes, *notes), held_out=True)


def _subsample(data: Data, settings: DataSettings, seed: int) -> Data:
    total = len(data.train)
    size = min(max(2, math.floor(total * settings.train_fraction + 0.5)), settings.max_train_samples or total)
    train = sample(data.train, size, seed)
    validation = {
        name: sample(examples, settings.max_eval_samples or len(examples), seed)
        for name, examples in data.validation.items()
    }
    sizes = {"training": (len(train), total)}
    sizes |= {name: (len(validation[name]), len(full)) for name, full in data.validation.items()}
    notes = [
        f"Using {used:,} of {full:,} {name} rows (stratified, seed {seed})."
        for name, (used, full) in sizes.items()
        if used < full
    ]
    return replace(data, train=train, validation=validation, notes=(*data.notes, *notes))
