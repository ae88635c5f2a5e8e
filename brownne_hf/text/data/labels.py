"""What labels mean: classes or scores, and the number that stands for each."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Literal

from brownne_hf.errors import UserError
from brownne_hf.text.data.table import Table, quoted

MAX_CLASSES = 1_000
_MAX_SCORE = 1e18  # squared, it still fits in float32
_FEW_CLASSES = 20
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
# 7, 7.0 or 7.0e+00; but 007 is a code, and 7,000 may be thousands.
_WHOLE = re.compile(r"(-?(?:0|[1-9]\d{0,17}))(?:\.0+|,00?)?(?:[eE]\+00)?", re.ASCII)
_FRACTION = re.compile(r"[+-]?[\d.,]*[.,]\d+([eE][+-]?\d+)?|[+-]?\d+[eE]-\d+", re.ASCII)
_LIST = re.compile(r"\[.*\]|\{.*\}", re.DOTALL)

Kind = Literal["regression", "classification"] | None


class BadLabelError(UserError):
    """One label is wrong. The caller knows its row, and adds it to the message."""

    def __init__(self, label: str, problem: str) -> None:
        super().__init__(f"the label {quoted([label])} {problem}")
        self.label = label


def choose_classes(
    table: Table, column: str, labels: Iterable[str], kind: Kind
) -> tuple[tuple[str, ...] | None, list[str]]:
    """The class names of a training column, or None if it holds scores; and notes on that choice."""
    counts = Counter(labels)
    place = f"{table.name}: column {quoted([column])}"
    if kind != "classification":
        _refuse_label_lists(counts)
    if kind == "regression":
        return None, []
    if column in table.class_names:
        return table.class_names[column], []
    if kind == "classification":
        return _checked(place, _in_order(counts)), []

    fractions = {label for label in counts if _FRACTION.fullmatch(label) and not _WHOLE.fullmatch(label)}
    numbers = sum(count for label, count in counts.items() if label in fractions or _WHOLE.fullmatch(label))
    if fractions and numbers * 2 > counts.total():
        return None, [f"{place} holds fractions, so this is a regression (or use --do_classification)."]

    names, notes = _merge_spellings(place, counts)
    if all(_WHOLE.fullmatch(name) for name in names) and len(names) > 2:
        like_ids = names[0] in ("0", "1") and int(names[-1]) <= len(names)
        if len(names) > _FEW_CLASSES and (not like_ids or re.search("score|rating", column.lower())):
            raise UserError(
                f"{place} holds {len(names):,} different whole numbers, from {names[0]} to {names[-1]}. "
                "Say what they are: --do_regression for scores, or --do_classification for classes."
            )
        notes.append(f"{place} holds whole numbers, read as classes (for scores, use --do_regression).")
    if len(names) > _FEW_CLASSES and len(names) * 2 > counts.total():
        raise UserError(
            f"{place} has {len(names):,} different labels in {counts.total():,} rows ({quoted(names, 3)}). "
            "Choose another column with --label_column_name, or confirm this one with --do_classification."
        )
    return _checked(place, names), notes


def label_reader(table: Table, column: str, names: tuple[str, ...] | None) -> Callable[[str], float]:
    """A function from a label, as this table writes it, to its class id or score."""
    if names is None:
        return lambda label: _score(label, table.decimal_comma)
    exact = {name: index for index, name in enumerate(names)}
    spellings = Counter(map(_spelling, names))
    loose = {_spelling(name): index for name, index in exact.items() if spellings[_spelling(name)] == 1}
    declared = {str(index): name for index, name in enumerate(table.class_names.get(column, ()))}

    @lru_cache(maxsize=4 * MAX_CLASSES)
    def class_id(label: str) -> int:
        for candidate in (declared.get(_spelling(label), label), label):
            if (index := exact.get(candidate, loose.get(_spelling(candidate)))) is not None:
                return index
        raise BadLabelError(label, f"was never seen in training, where the labels are {quoted(names)}.")

    return class_id


def _score(label: str, decimal_comma: bool) -> float:
    text = label.replace("\N{MINUS SIGN}", "-")
    if decimal_comma:
        if "." in text:
            raise BadLabelError(label, "has a point, but this file has decimal commas. Use one mark only.")
        text = text.replace(",", ".")
    if not _NUMBER.fullmatch(text):
        if "," in text and _NUMBER.fullmatch(text.replace(",", ".")):
            raise BadLabelError(
                label,
                "has a comma. If that is the decimal mark, add --decimal_comma. "
                "Thousands separators and multi-label data are not supported.",
            )
        raise BadLabelError(
            label,
            "is not a plain number, and the labels are read as scores. "
            "Correct it, or train on classes with --do_classification.",
        )
    if abs(score := float(text)) > _MAX_SCORE:
        raise BadLabelError(label, f"is beyond the limit of {_MAX_SCORE:g} for a score. Rescale the scores.")
    return score


def _spelling(label: str) -> str:
    """What is left of a label without the changes that spreadsheets and typing make: TRUE, 1.0."""
    label = unicodedata.normalize("NFKC", label)
    whole = _WHOLE.fullmatch(label)
    return whole[1] if whole else " ".join(label.casefold().split())


def _merge_spellings(place: str, counts: Counter[str]) -> tuple[tuple[str, ...], list[str]]:
    groups: dict[str, list[str]] = {}
    for label, _ in counts.most_common():
        groups.setdefault(_spelling(label), []).append(label)
    names = [key if _WHOLE.fullmatch(key) else group[0] for key, group in groups.items()]
    notes = [
        f"{place} has {quoted(group)}, read as one class (--do_classification keeps them apart)."
        for group in groups.values()
        if len(group) > 1
    ]
    return _in_order(names), notes


def _in_order(names: Iterable[str]) -> tuple[str, ...]:
    """Whole numbers by value, then the rest alphabetically, so that the order of rows does not matter."""

    def key(name: str) -> tuple[bool, int, str]:
        whole = _WHOLE.fullmatch(name)
        return not whole, int(whole[1]) if whole else 0, name

    return tuple(sorted(names, key=key))


def _checked(place: str, names: tuple[str, ...]) -> tuple[str, ...]:
    if len(names) > MAX_CLASSES:
        raise UserError(
            f"{place} has {len(names):,} different labels ({quoted(names, 3)}); the limit is "
            f"{MAX_CLASSES:,}. Choose another column with --label_column_name, or merge rare classes."
        )
    return names


def _refuse_label_lists(counts: Mapping[str, int]) -> None:
    """Refuse a label that is a list, or that joins labels which also stand alone, as "red|blue" does."""
    for label in counts:
        parts = [part.strip() for part in re.split(r"[,;|]", label)]
        joined = len(parts) > 1 and all(part in counts for part in parts) and not _FRACTION.fullmatch(label)
        if joined or (_LIST.fullmatch(label) and re.search(r"[\"',\d]|\[\]", label)):
            raise BadLabelError(
                label,
                "is a list of labels, and multi-label data is not supported. Give each row one label, "
                "or make each combination a class of its own with --do_classification.",
            )
