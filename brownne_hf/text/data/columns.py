"""Which columns hold the texts and the label."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice

from brownne_hf.errors import UserError, setting
from brownne_hf.text.data.examples import Schema
from brownne_hf.text.data.options import FileOptions
from brownne_hf.text.data.table import Table, as_text, quoted
from brownne_hf.text.objectives.labels import tick

# Names as `plain_name` writes them. In each list, a match in the first group beats any in the second.
_LABEL_NAMES = (
    "label labels goldlabel",
    "class category target y sentiment intent topic emotion tag score rating stars similarity isduplicate",
)
_TEXT_NAMES = "text sentence review comment message tweet content body document utterance description input"
_PAIRS = (
    ("sentence1", "sentence2"),
    ("text1", "text2"),
    ("texta", "textb"),
    ("sentencea", "sentenceb"),
    ("text", "textpair"),
    ("premise", "hypothesis"),
    ("question1", "question2"),
    ("question", "sentence"),
    ("question", "answer"),
    ("question", "passage"),
    ("query", "passage"),
    ("query", "document"),
)
_ROW_NUMBER = re.compile(r"|id|idx|index|row|uid|uuid|unnamed\d*|indexlevel\d+")


@dataclass(frozen=True)
class Columns:
    """Positions in a table's rows."""

    texts: tuple[int, ...]
    label: int | None
    ticks: tuple[int, ...] = ()
    """In place of `label`: a column of 0 and 1 for each class."""


def find_columns(table: Table, options: FileOptions) -> Columns:
    """The columns of a training table: those that the user named, or else the obvious ones."""
    texts = _named_texts(table, options.text_column_names)
    label = _named_label(table, options.label_column_name)
    ticks = _named_ticks(table, options.label_column_names)
    taken = {*texts, label, *ticks}
    free = [index for index in _content_columns(table) if index not in taken]
    if label is None and not ticks:
        label = _known_label(table, free)
    if not texts:
        texts = _known_texts(table, [index for index in free if index != label])

    # Once one role is certain, a single column that is left over must have the other.
    free = [index for index in free if index not in (*texts, label)]
    if len(free) == 1 and texts and label is None and not ticks:
        label = free[0]
    elif len(free) == 1 and (label is not None or ticks) and not texts:
        texts = (free[0],)

    if label is None and not ticks:
        _suggest_ticks(table, free)
    if not texts:
        raise _not_found(table, "no obvious text column", "text_column_names")
    if label is None and not ticks:
        raise _not_found(table, "no obvious label column", "label_column_name")
    if both := [table.columns[index] for index in texts if index in (label, *ticks)]:
        raise UserError(f"Column {quoted(both)} cannot be both a text and the label.")
    return Columns(texts, label, ticks)


def match_columns(table: Table, schema: Schema, options: FileOptions) -> Columns:
    """The columns of a table that a model of `schema` will read. It may have no label column."""
    texts = _named_texts(table, options.text_column_names or schema.text_columns)
    if len(texts) != len(schema.text_columns):
        raise UserError(
            f"`text_column_names` names {quoted(table.columns[index] for index in texts)}, "
            f"but the model was trained on {quoted(schema.text_columns)}. Name as many columns."
        )
    if options.label_column_name is not None:
        return Columns(texts, _named_label(table, options.label_column_name))
    if options.label_column_names or any(position(table, name) is not None for name in schema.label_columns):
        return Columns(texts, None, _named_ticks(table, options.label_column_names or schema.label_columns))
    return Columns(texts, position(table, schema.label_column))


def require_label(table: Table, columns: Columns, schema: Schema) -> None:
    if columns.label is None and not columns.ticks:
        wanted = quoted(schema.label_columns or [schema.label_column])
        raise _not_found(table, f"no column {wanted}", "label_column_name")


def is_header(cells: Sequence[str], options: FileOptions) -> bool:
    """Whether any of these is a name that the user gave, or a usual one for a text or a label."""
    named = [*",".join(options.text_column_names).split(","), options.label_column_name or ""]
    usual = " ".join([*_LABEL_NAMES, _TEXT_NAMES, *map(" ".join, _PAIRS)]).split()
    known = {*usual, *map(plain_name, [*named, *options.label_column_names])} - {""}
    return not known.isdisjoint(map(plain_name, cells))


def position(table: Table, name: str) -> int | None:
    """Where a column is. An exact name wins; otherwise case, spaces and punctuation do not count."""
    found = [index for index, column in enumerate(table.columns) if column == name] or [
        index for index, column in enumerate(table.columns) if plain_name(column) == plain_name(name)
    ]
    if len(found) > 1:
        raise UserError(f"{table.name} has {len(found)} columns named {quoted([name])}. Rename all but one.")
    return found[0] if found else None


def plain_name(name: str) -> str:
    return re.sub(r"[\W_]+", "", name).casefold()


def _content_columns(table: Table) -> list[int]:
    return [index for index, name in enumerate(table.columns) if not _ROW_NUMBER.fullmatch(plain_name(name))]


def _require(table: Table, name: str, option: str) -> int:
    index = position(table, name)
    if index is None:
        raise _not_found(table, f"no column {quoted([name])}", option)
    return index


def _named_label(table: Table, name: str | None) -> int | None:
    return None if name is None else _require(table, name, "label_column_name")


def _named_ticks(table: Table, names: Sequence[str]) -> tuple[int, ...]:
    return tuple(dict.fromkeys(_require(table, name, "label_column_names") for name in names))


def _suggest_ticks(table: Table, free: list[int]) -> None:
    """Columns of 0 and 1 may be a class each, or one may be the label and the rest beside the point."""
    head = [cells for _, cells in islice(table.rows(), 200)]
    found = [
        table.columns[index]
        for index in free
        if (cells := {as_text(row[index]).strip() for row in head} - {""}) and None not in map(tick, cells)
    ]
    if len(found) > 1:
        raise UserError(
            f"{table.name} has {len(found)} columns of 0 and 1. If each is a class of multi-label data, give "
            f"{setting('label_column_names', found)}. Otherwise choose one with `label_column_name`."
        )


def _named_texts(table: Table, names: Sequence[str]) -> tuple[int, ...]:
    if len(names) == 1 and names[0] not in table.columns:
        names = names[0].split(",")  # as transformers' run_classification.py takes them
    if len(names) > 2:
        raise UserError(f"`text_column_names` names {quoted(names)}. A model reads one text or a pair.")
    return tuple(_require(table, name, "text_column_names") for name in names)


def _known_label(table: Table, free: list[int]) -> int | None:
    declared = " ".join(map(plain_name, table.class_names))
    for names in (_LABEL_NAMES[0], declared, _LABEL_NAMES[1]):
        found = [index for index in free if plain_name(table.columns[index]) in names.split()]
        if len(found) > 1:
            raise _ambiguous(table, found, "label", "one with `label_column_name`")
        if found:
            return found[0]
    return None


def _known_texts(table: Table, free: list[int]) -> tuple[int, ...]:
    names = {index: plain_name(table.columns[index]) for index in free}
    pairs = [pair for pair in _PAIRS if set(pair) <= set(names.values())]
    wanted = dict.fromkeys([*(name for pair in pairs for name in pair), *_TEXT_NAMES.split()])
    found = [index for name in wanted for index in free if names[index] == name]
    if len(found) > (2 if pairs else 1):
        raise _ambiguous(table, sorted(found), "text", "one, or two for a pair, with `text_column_names`")
    return tuple(found)


def _ambiguous(table: Table, found: list[int], role: str, choice: str) -> UserError:
    names = quoted(table.columns[index] for index in found)
    return UserError(f"{table.name}: {names} could each be the {role}. Choose {choice}.")


def _not_found(table: Table, problem: str, option: str) -> UserError:
    message = (
        f"{table.name} has {problem}. Its columns are {quoted(table.columns, 30)}; choose with `{option}`."
    )
    if table.name.lower().endswith((".csv", ".tsv", ".tab", ".txt", ".xlsx")):
        message += " If the file has no header, name its columns in order with `column_names`."
    return UserError(" ".join([message, *table.notes]))
