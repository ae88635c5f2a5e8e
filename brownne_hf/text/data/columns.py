"""Which columns hold the texts and the label."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from brownne_hf.errors import UserError
from brownne_hf.text.data.examples import Schema
from brownne_hf.text.data.options import FileSettings
from brownne_hf.text.data.table import Table, quoted

# Names as `_plain` writes them. In each list, a match in the first group beats any in the second.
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


def find_columns(table: Table, settings: FileSettings) -> Columns:
    """The columns of a training table: those that the user named, or else the obvious ones."""
    texts = _named_texts(table, settings.text_column_names)
    label = _named_label(table, settings.label_column_name)
    free = [index for index in _content_columns(table) if index not in (*texts, label)]
    if label is None:
        label = _known_label(table, free)
    if not texts:
        texts = _known_texts(table, [index for index in free if index != label])

    # Once one role is certain, a single column that is left over must have the other.
    free = [index for index in free if index not in (*texts, label)]
    if len(free) == 1 and texts and label is None:
        label = free[0]
    elif len(free) == 1 and label is not None and not texts:
        texts = (free[0],)

    if not texts:
        raise _not_found(table, "no obvious text column", "--text_column_names")
    if label is None:
        raise _not_found(table, "no obvious label column", "--label_column_name")
    if label in texts:
        raise UserError(f"Column {quoted([table.columns[label]])} cannot be both a text and the label.")
    return Columns(texts, label)


def match_columns(table: Table, schema: Schema, settings: FileSettings) -> Columns:
    """The columns of a table that a model of `schema` will read. It may have no label column."""
    texts = _named_texts(table, settings.text_column_names or schema.text_columns)
    if len(texts) != len(schema.text_columns):
        raise UserError(
            f"--text_column_names names {quoted(table.columns[index] for index in texts)}, "
            f"but the model was trained on {quoted(schema.text_columns)}. Name as many columns."
        )
    if settings.label_column_name is None:
        return Columns(texts, position(table, schema.label_column))
    return Columns(texts, _named_label(table, settings.label_column_name))


def require_label(table: Table, columns: Columns, schema: Schema) -> None:
    if columns.label is None:
        raise _not_found(table, f"no column {quoted([schema.label_column])}", "--label_column_name")


def position(table: Table, name: str) -> int | None:
    """Where a column is. An exact name wins; otherwise case, spaces and punctuation do not count."""
    found = [index for index, column in enumerate(table.columns) if column == name] or [
        index for index, column in enumerate(table.columns) if _plain(column) == _plain(name)
    ]
    if len(found) > 1:
        raise UserError(f"{table.name} has {len(found)} columns named {quoted([name])}. Rename all but one.")
    return found[0] if found else None


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", name).casefold()


def _content_columns(table: Table) -> list[int]:
    return [index for index, name in enumerate(table.columns) if not _ROW_NUMBER.fullmatch(_plain(name))]


def _require(table: Table, name: str, flag: str) -> int:
    index = position(table, name)
    if index is None:
        raise _not_found(table, f"no column {quoted([name])}", flag)
    return index


def _named_label(table: Table, name: str | None) -> int | None:
    return None if name is None else _require(table, name, "--label_column_name")


def _named_texts(table: Table, names: Sequence[str]) -> tuple[int, ...]:
    if len(names) == 1 and names[0] not in table.columns:
        names = names[0].split(",")  # as transformers' run_classification.py takes them
    if len(names) > 2:
        raise UserError(f"--text_column_names names {quoted(names)}. A model reads one text or a pair.")
    return tuple(_require(table, name, "--text_column_names") for name in names)


def _known_label(table: Table, free: list[int]) -> int | None:
    declared = " ".join(map(_plain, table.class_names))
    for names in (_LABEL_NAMES[0], declared, _LABEL_NAMES[1]):
        found = [index for index in free if _plain(table.columns[index]) in names.split()]
        if len(found) > 1:
            raise _ambiguous(table, found, "label", "one with --label_column_name")
        if found:
            return found[0]
    return None


def _known_texts(table: Table, free: list[int]) -> tuple[int, ...]:
    names = {index: _plain(table.columns[index]) for index in free}
    pairs = [pair for pair in _PAIRS if set(pair) <= set(names.values())]
    wanted = dict.fromkeys([*(name for pair in pairs for name in pair), *_TEXT_NAMES.split()])
    found = [index for name in wanted for index in free if names[index] == name]
    if len(found) > (2 if pairs else 1):
        raise _ambiguous(table, sorted(found), "text", "one, or two for a pair, with --text_column_names")
    return tuple(found)


def _ambiguous(table: Table, found: list[int], role: str, choice: str) -> UserError:
    names = quoted(table.columns[index] for index in found)
    return UserError(f"{table.name}: {names} could each be the {role}. Choose {choice}.")


def _not_found(table: Table, problem: str, flag: str) -> UserError:
    message = f"{table.name} has {problem}. Its columns are {quoted(table.columns, 30)}; choose with {flag}."
    if table.name.lower().endswith((".csv", ".tsv", ".tab", ".txt")):
        message += " If the file has no header, name its columns in order with --column_names."
    return UserError(" ".join([message, *table.notes]))
