"""How labels are written in cells: spellings, numbers and lists."""

import ast
import json
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

from brownne_hf.errors import UserError, setting
from brownne_hf.text.data.table import as_text, quoted

# 7, 7.0 or 7.0e+00; but 007 is a code, and 7,000 may be thousands.
WHOLE = re.compile(r"(-?(?:0|[1-9]\d{0,17}))(?:\.0+|,00?)?(?:[eE]\+00)?", re.ASCII)
FRACTION = re.compile(r"[+-]?[\d.,]*[.,]\d+([eE][+-]?\d+)?|[+-]?\d+[eE]-\d+", re.ASCII)
_LIST = re.compile(r"\[.*\]|\{.*\}|\(['\"].*,.*\)", re.DOTALL)
_ITEM = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|-?[\d.]+(?=[\s,]|$)|[^,\s][^,]*""")
_TICKS = {"1": True, "true": True, "yes": True, "x": True, "0": False, "false": False, "no": False}


@dataclass(frozen=True)
class LabelColumn:
    """What a source says about its labels, apart from the cells."""

    source: str
    name: str
    class_names: tuple[str, ...] | None = None
    """Declared by the source, whose cells may then be positions in them."""
    decimal_mark: str = "."
    """A point, a comma, or "?" where 1.250 could be a thousand and more."""
    mark_is_stated: bool = False
    """The user named the decimal mark, so the other mark groups thousands."""
    may_be_scores: bool = True
    multi_hot: bool = False
    """The cells were gathered from a 0/1 column for each class."""

    def __str__(self) -> str:
        return f"{self.source}: column {quoted([self.name])}"


class BadLabelError(UserError):
    """One label is wrong. The caller knows its row, and adds it to the message."""

    def __init__(self, label: str, problem: str) -> None:
        super().__init__(f"the label {quoted([label])} {problem}")
        self.label = label


def doubtful_mark(label: str, keeping: str) -> BadLabelError:
    return BadLabelError(
        label,
        f"may mark a row that has no label. Leave such rows out with {setting('ignore_labels', [label])}, "
        f"or confirm that it is a real label with `{keeping}`.",
    )


@lru_cache(maxsize=4096)
def spelling(label: str) -> str:
    """What is left of a label without the changes that spreadsheets and typing make: TRUE, 1.0."""
    label = unicodedata.normalize("NFKC", label)
    whole = WHOLE.fullmatch(label)
    return whole[1] if whole else " ".join(label.casefold().split())


def tick(cell: str) -> bool | None:
    """What a cell of a 0/1 column says, if it is one."""
    return _TICKS.get(spelling(cell))


def in_order(names: Iterable[str]) -> tuple[str, ...]:
    """Whole numbers by value, then the rest alphabetically, so that the order of rows does not matter."""

    def key(name: str) -> tuple[bool, int, str]:
        whole = WHOLE.fullmatch(name)
        return not whole, int(whole[1]) if whole else 0, name

    return tuple(sorted(names, key=key))


def listed(cell: str) -> list[str] | None:
    """The labels in a list as JSON, Python or NumPy writes it, or in {"red": 1, "blue": 0}; else None."""
    if not (_LIST.fullmatch(cell) and re.search(r"[\"',\d]|\[\]", cell)):  # [spam] is a plain label
        return None
    try:
        try:
            items = json.loads(cell)
        except ValueError:
            # Python's own parser would join the items of NumPy's ['red' 'blue'].
            words = _ITEM.findall(cell[1:-1])
            items = [ast.literal_eval(word) if word[0] in "'\"" else word for word in words]
            if cell[0] == "{" and any(word[0] == ":" for word in words):
                items = ast.literal_eval(cell)
        if isinstance(items, dict) and all(tick(as_text(value)) is not None for value in items.values()):
            items = [name for name, value in items.items() if tick(as_text(value))]
        if isinstance(items, list) and not any(isinstance(item, list | dict) for item in items):
            return list(filter(None, (as_text(item).strip() for item in items)))
    except (ValueError, SyntaxError, RecursionError):
        pass
    raise BadLabelError(
        cell,
        "is neither one label nor a plain list of them. Write the labels' names, "
        "or take each such cell as a class with `do_classification`.",
    )
