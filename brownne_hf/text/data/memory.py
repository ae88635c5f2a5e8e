"""Texts and labels in Python objects, read as the same rows in a file would be."""

from dataclasses import fields, replace
from typing import Any

import numpy as np

from brownne_hf.errors import UserError
from brownne_hf.text.data.columns import Columns
from brownne_hf.text.data.examples import Data, Examples, Schema
from brownne_hf.text.data.labelling import label_data, with_validation
from brownne_hf.text.data.load import divide
from brownne_hf.text.data.options import LabelOptions, SplitOptions
from brownne_hf.text.data.rows import Rows, pick
from brownne_hf.text.data.table import Table, as_text, quoted
from brownne_hf.text.objectives.labels import spelling

_SEVERAL = list | tuple | set | frozenset | np.ndarray


def data_from_memory(
    texts: Any,
    labels: Any,
    options: Any,
    seed: int,
    *,
    regression: bool,
    validation: tuple[Any, Any] | None = None,
) -> tuple[Data, np.ndarray | None]:
    """The data, and the user's own value for each class. `options` has the label and split options."""
    label_options = replace(_part(options, LabelOptions), do_regression=regression)
    label_options.check()
    _part(options, SplitOptions).check()
    if validation is not None and options.validation_fraction is not None:
        raise UserError("`validation_fraction` cannot be used with validation rows. Remove one of them.")

    labels_by_column = _label_columns(labels)
    rows = _rows("The training data", _text_columns(texts), labels_by_column)
    values = _values(labels_by_column)
    if not (regression or options.do_classification):
        fraction = next((x for x in values if isinstance(x, float) and x == x and not x.is_integer()), None)
        if fraction is not None:
            raise UserError(f"The label {fraction} is a score, not a class. For scores, use TextRegressor.")
    rows = replace(rows, label_column=replace(rows.label_column, may_be_scores=regression))
    data = label_data(rows, label_options)
    if validation is not None:
        data = with_validation(data, _rows_like("The validation data", data.schema, *validation))
    data = divide(data, options, seed, always_validate=False)
    if (names := data.schema.objective.classes) is None:
        return data, None
    own = {spelling(_cell(x)): x for x in values} | {_cell(x): x for x in values}
    classes = [own.get(name, own.get(spelling(name), name)) for name in names]
    return data, np.array(classes, dtype=None if len(set(map(type, classes))) == 1 else object)


def examples_from_memory(texts: Any, schema: Schema, labels: Any = None) -> Examples:
    """Rows for a model of `schema` to predict, or with `labels` to be scored on."""
    rows = _rows_like("The data", schema, texts, labels)
    return rows.unlabelled() if labels is None else rows.examples(schema.objective)


def _part(options: Any, cls: Any) -> Any:
    return cls(**{field.name: getattr(options, field.name) for field in fields(cls)})


def _rows_like(name: str, schema: Schema, texts: Any, labels: Any) -> Rows:
    if hasattr(texts, "columns") and set(schema.text_columns) <= set(texts.columns):
        texts = texts[list(schema.text_columns)]
    columns = _text_columns(texts)
    if len(columns) != len(schema.text_columns):
        raise UserError(
            f"The model reads {len(schema.text_columns)} text(s) a row ({quoted(schema.text_columns)}), "
            f"and {len(columns)} came."
        )
    labels_by_column = {} if labels is None else _label_columns(labels)
    classes = schema.objective.names
    if len(labels_by_column) > 1 and list(labels_by_column) == list(range(len(classes))):
        labels_by_column = dict(zip(classes, labels_by_column.values(), strict=True))
    return _rows(name, columns, labels_by_column)


def _rows(name: str, texts: dict[Any, list[Any]], labels: dict[Any, list[Any]]) -> Rows:
    sizes = [len(column) for column in (*texts.values(), *labels.values())]
    if not sizes[0]:
        raise UserError(f"{name} has no rows.")
    if sizes[0] != sizes[-1]:
        raise UserError(f"{name} has {sizes[0]:,} texts and {sizes[-1]:,} labels. Give one label for each.")
    for column in texts.values():
        for number, text in enumerate(column, 1):
            if not isinstance(text, str):
                raise UserError(
                    f"{name}, row {number} (counted from 1) has {text!r:.40} for a text. "
                    "Give a string for each row, or remove such rows."
                )
    cells = [*texts.values(), *(map(_cell, column) for column in labels.values())]
    table = Table(name, tuple(map(str, (*texts, *labels))), lambda: iter(()), "row")
    places = tuple(range(len(texts), len(cells)))
    label, ticks = (places[0], ()) if len(places) == 1 else (None, places)
    source = enumerate(map(list, zip(*cells, strict=True)), 1)
    return replace(pick(table, Columns(tuple(range(len(texts))), label, ticks), source), blank=set())


def _items(values: Any, what: str) -> list[Any]:
    if isinstance(values, str | bytes | dict | set) or not hasattr(values, "__iter__"):
        raise UserError(
            f"The {what} must be a list with an item for each row, not one {type(values).__name__}."
        )
    values = values.toarray() if hasattr(values, "toarray") else values  # SciPy's sparse matrices
    return values.tolist() if hasattr(values, "tolist") else list(values)


def _frame(values: Any) -> dict[Any, list[Any]] | None:
    """The columns of a DataFrame or a Dataset, by name."""
    names = getattr(values, "column_names", getattr(values, "columns", None))
    if names is not None and len(set(names)) < len(names):
        raise UserError(f"The columns {quoted(map(str, names))} need different names.")
    return None if names is None else {name: _items(values[name], "column") for name in names}


def _name(values: Any, default: str) -> str:
    name = getattr(values, "name", getattr(values, "column_name", None))
    return name if isinstance(name, str) and name else default


def _width(items: list[Any]) -> int:
    """The length of the items, if they are the rows of a matrix; else 0."""
    widths = {len(item) if isinstance(item, list | tuple | np.ndarray) else 0 for item in items}
    return widths.pop() if len(widths) == 1 else 0


def _text_columns(texts: Any) -> dict[Any, list[Any]]:
    if (columns := _frame(texts)) is None:
        items = _items(texts, "texts")
        width = _width(items)
        if not width:
            return {_name(texts, "text"): items}
        names = ["text", "text_pair", *range(2, width)]
        columns = dict(zip(names, map(list, zip(*items, strict=True)), strict=False))
    if len(columns) not in (1, 2):
        raise UserError(
            f"The texts have {len(columns)} columns, and a model reads one text or a pair. "
            'Select them, as in frame["text"], or give a list of pairs.'
        )
    return columns


def _label_columns(labels: Any) -> dict[Any, list[Any]]:
    """One column of labels, or a column of 0 and 1 for each class."""
    if (columns := _frame(labels)) is not None:
        return columns
    items = _items(labels, "labels")
    width = _width(items)
    is_matrix = isinstance(labels, np.ndarray) and labels.dtype.kind in "biuf"
    if width == 1:
        items = [item[0] for item in items]
    elif width and (is_matrix or all(value in (0, 1) for item in items for value in item)):
        return dict(enumerate(map(list, zip(*items, strict=True))))
    return {_name(labels, "label"): items}


def _values(columns: dict[Any, list[Any]]) -> list[Any]:
    """The user's own values for the classes."""
    if len(columns) != 1:
        return list(columns)
    (labels,) = columns.values()
    values = (x for label in labels for x in (label if isinstance(label, _SEVERAL) else [label]))
    return list({_cell(x): x.item() if isinstance(x, np.generic) else x for x in values}.values())


def _cell(label: Any) -> str:
    """A label as pandas would write it in a CSV file, and several as a list."""
    if isinstance(label, _SEVERAL):
        return as_text(sorted(map(_cell, label)))
    if label is None or type(label).__name__ in ("NAType", "NaTType"):
        return ""
    return str(label).strip() if isinstance(label, dict) or label == label else ""
