"""From options to checked training, validation and test examples."""

import math
from dataclasses import replace
from pathlib import Path

from brownne_hf.errors import UserError
from brownne_hf.text.data.columnar import read_hub
from brownne_hf.text.data.columns import find_columns, match_columns, require_label
from brownne_hf.text.data.examples import Data, Examples, Schema
from brownne_hf.text.data.files import open_table
from brownne_hf.text.data.labelling import believe, label_data, overlap_notes, with_validation
from brownne_hf.text.data.options import DataOptions, FileOptions, SplitOptions, is_saved_dataset
from brownne_hf.text.data.rows import Rows, read_rows
from brownne_hf.text.data.splitting import hold_out, sample
from brownne_hf.text.data.table import Table, quoted

_HELD_OUT_SHARE = 0.2
_MAX_HELD_OUT_ROWS = 2_000


def load_data(options: DataOptions, seed: int) -> Data:
    """Read, check and split the data. The same options and seed give the same rows."""
    DataOptions.check(options)
    table, validation = _tables(options)
    data = label_data(read_rows(table, find_columns(table, options)), options)
    if validation is not None:
        data = with_validation(data, labelled_rows(validation, data.schema))
    data = divide(data, options, seed)
    return data if options.test_file is None else with_test(data, open_table(options.test_file, options))


def labelled_rows(table: Table, schema: Schema) -> Rows:
    columns = match_columns(table, schema, FileOptions())
    require_label(table, columns, schema)
    return read_rows(table, columns)


def divide(data: Data, options: SplitOptions, seed: int, *, always_validate: bool = True) -> Data:
    """Merge, hold out and sample rows as the options say."""
    seed = seed if options.data_seed is None else options.data_seed
    if options.train_on_all:
        train = Examples.joined([data.train, *data.validation.values()])
        note = f"Training on all {len(train):,} labelled rows, so there is no validation score."
        return replace(data, train=train, validation={}, notes=(*data.notes, note))
    if not data.validation and (always_validate or options.validation_fraction):
        data = _split(data, options.validation_fraction, seed)
    return _subsample(data, options, seed)


def with_test(data: Data, table: Table) -> Data:
    schema = data.schema
    rows = read_rows(table, match_columns(table, schema, FileOptions()))
    test, notes = rows.unlabelled(), list(table.notes)
    if any(rows.only(rows.believed(schema.ignore_labels, schema.rejected_rows)).labels):
        rows, notes = believe(rows, schema.ignore_labels, schema.rejected_rows)
        test = rows.examples(schema.objective)
    return replace(data, test={"test": test}, notes=(*data.notes, *notes, *overlap_notes(data.train, rows)))


def _tables(options: DataOptions) -> tuple[Table, Table | None]:
    validation = open_table(options.validation_file, options) if options.validation_file else None
    if options.train_file and not is_saved_dataset(Path(options.train_file).expanduser()):
        return open_table(options.train_file, options), validation
    if not (source := options.train_file or options.dataset_name):
        raise UserError("No data was named. Give `train_file` or `dataset_name`.")

    remedy = "Check `dataset_name` and `dataset_config_name`, or pass a downloaded file as `train_file`."
    splits = read_hub(str(source), options.dataset_config_name, remedy)
    for option in ("train_split_name", "validation_split_name"):
        if (name := getattr(options, option)) not in (None, *splits):
            raise UserError(
                f"{source} has no split {quoted([name])}. "
                f"Its splits are {quoted(splits)}; choose with `{option}`."
            )
    train = splits.pop(options.train_split_name)
    if validation is None and options.validation_fraction is None:
        validation = splits.get(options.validation_split_name or "validation")
    return train, validation


def _split(data: Data, fraction: float | None, seed: int) -> Data:
    total, objective = len(data.train), data.schema.objective
    fraction = fraction or min(_HELD_OUT_SHARE, _MAX_HELD_OUT_ROWS / total)
    train, validation = hold_out(data.train, objective, fraction, seed)
    if len(validation) < 2:
        raise UserError(
            f"{total:,} rows are too few, or too much alike, to hold some out and train on every label. "
            "Add rows, give validation rows, or train without a score with `train_on_all`."
        )
    notes = [f"Held out {len(validation):,} of {total:,} rows for validation (stratified, seed {seed})."]
    assert train.labels is not None and validation.labels is not None
    trained, held = objective.rows_by_class(train.labels), objective.rows_by_class(validation.labels)
    if unscored := [name for name, rows in trained.items() if len(rows) and not len(held[name])]:
        notes.append(f"Too few different texts to hold any out, so never scored: {quoted(unscored)}.")
    return Data(data.schema, train, {"validation": validation}, {}, (*data.notes, *notes), held_out=True)


def _subsample(data: Data, options: SplitOptions, seed: int) -> Data:
    total, objective = len(data.train), data.schema.objective
    size = min(max(2, math.floor(total * options.train_fraction + 0.5)), options.max_train_samples or total)
    train = sample(data.train, objective, size, seed)
    validation = {
        name: sample(examples, objective, options.max_eval_samples or len(examples), seed)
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
