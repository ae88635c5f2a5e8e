"""What a study compares. An arm is a name and candidates, of which the search chooses one."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from ..errors import UserError, setting

MOST_VALUES = 100
SHORTER = "shorter"


@dataclass(frozen=True)
class _Control:
    title: str
    template: str
    allows: Callable[[float], bool]
    rule: str


_RATE = (lambda rate: 0 <= rate < 1, "at least 0 and below 1")
_CONTROLS = {
    "dropout": _Control("tuned dropout", "dropout {:g}", *_RATE),
    "activation_dropout": _Control("activation dropout", "dropout {:g} after the activations", *_RATE),
    "neftune": _Control("NEFTune", "NEFTune alpha {:g}", lambda alpha: 0 < alpha < math.inf, "above 0"),
    SHORTER: _Control("shorter training", "{:.0%} of the steps", lambda s: 0 < s < 1, "above 0 and below 1"),
}
_FIXED_ARMS = {"baseline": "the baseline", "no_noise": "the ReLU swap alone", "brownian": "Brownian noise"}


@dataclass(frozen=True)
class Candidate:
    """One way to train: a patch, or one value of a control, or neither."""

    layers: tuple[str, ...] = ()
    """Layer numbers, or "all"."""
    alpha: float = 0.0
    n: int = 0
    base: Literal["relu", "keep"] = "keep"
    control: str | None = None
    value: float = 0.0

    def get(self, control: str, default: Any = None) -> Any:
        return self.value if control == self.control else default

    def without_noise(self) -> "Candidate":
        """The swap to ReLU alone; where nothing is swapped, that is the baseline."""
        return Candidate(self.layers, base="relu") if self.base == "relu" else BASELINE

    @property
    def record(self) -> dict[str, Any]:
        """Trials' files are named after this, so it must not change."""
        patch = {"layers": self.layers, "alpha": self.alpha, "n": self.n, "base": self.base, "dropout": None}
        return patch | ({self.control: self.value} if self.control else {})

    def __str__(self) -> str:
        if self.control:
            known = _CONTROLS.get(self.control)
            return known.template.format(self.value) if known else f"{self.control} {self.value:g}"
        parts = [
            self.layers and f"layers {' '.join(self.layers)}",
            self.base == "relu" and "swapped to ReLU",
            self.alpha and f"alpha {self.alpha:g}, n {self.n}",
        ]
        return ", ".join(str(part) for part in parts if part) or "unpatched"


BASELINE = Candidate()


@dataclass(frozen=True)
class Arm:
    name: str
    candidates: tuple[Candidate, ...]


def control_arm(name: str, values: Iterable[float], source: str) -> Arm:
    """`source` is the setting that gave the values. With none, the arm is left out of the study."""
    values = tuple(values)
    if name in _FIXED_ARMS:
        raise UserError(f'`{source}` names "{name}", which is an arm of every study. Choose another name.')
    known = _CONTROLS.get(name, _Control(name, "", math.isfinite, "a finite number"))
    if values:
        check_values(source, values, known.allows, known.rule)
    return Arm(name, tuple(Candidate(control=name, value=value) for value in values))


def check_values(name: str, values: Sequence[Any], allows: Callable[[Any], bool], rule: str) -> None:
    if not 0 < len(set(values)) == len(values) <= MOST_VALUES:
        raise UserError(f"{setting(name, values)}: give 1 to {MOST_VALUES} distinct values.")
    if not all(map(allows, values)):
        raise UserError(f"{setting(name, values)}: each must be {rule}.")


def title_of(arm: str) -> str:
    return _CONTROLS[arm].title if arm in _CONTROLS else _FIXED_ARMS.get(arm, arm)


def parse_layer_sets(words: Sequence[str]) -> tuple[tuple[str, ...], ...]:
    """The words 3, 7,10 and all name three sets."""
    pattern = re.compile(r"all|-?[0-9]+(,-?[0-9]+)*")
    rule = "a layer, or several as in 7,10, or all"
    check_values("search_layers", words, lambda word: bool(pattern.fullmatch(word)), rule)
    return tuple(tuple(word.split(",")) for word in words)
