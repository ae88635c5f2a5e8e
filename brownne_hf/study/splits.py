"""Which rows the search scores, and which the confirmation does. No row is scored by both."""

from dataclasses import dataclass, field

import numpy as np

_SEARCH_PILES = 5
_MOST_SEARCH_ROWS = 5_000
_FEWEST_SCORED = 4


@dataclass(frozen=True)
class Rows:
    """Rows are numbered from zero: the training rows, and then any validation rows."""

    labels: np.ndarray
    groups: np.ndarray
    """A number for each training row. Rows that share one, such as duplicates, are never split."""

    @property
    def training(self) -> np.ndarray:
        return np.arange(len(self.groups))

    @property
    def validation(self) -> np.ndarray:
        return np.arange(len(self.groups), len(self.labels))


@dataclass(frozen=True)
class Split:
    name: str
    train: np.ndarray = field(compare=False)
    scored: np.ndarray = field(compare=False)


@dataclass(frozen=True)
class Splits:
    search: Split
    confirmation: tuple[Split, ...]
    """One for each seed."""

    @property
    def cross_validated(self) -> bool:
        return len(set(self.confirmation)) > 1

    @property
    def confirmation_rows(self) -> int:
        return sum(len(split.scored) for split in set(self.confirmation))


def divide(rows: Rows, seeds: int, seed: int) -> Splits:
    """The search scores a fifth of the training rows.

    The confirmation scores the validation rows. If there are none, each of its seeds scores one fold of the
    rows that the search did not.
    """
    generator = np.random.default_rng(seed)
    training = rows.training

    def holding_out(name: str, scored: np.ndarray) -> Split:
        return Split(name, np.setdiff1d(training, scored), scored)

    piles = max(_SEARCH_PILES, len(training) // _MOST_SEARCH_ROWS)
    search = holding_out("search", _deal(rows, training, piles, generator)[0])
    if len(rows.validation):
        confirmation = (Split("validation", training, rows.validation),) * seeds
    else:
        folds = _deal(rows, search.train, seeds, generator)
        confirmation = tuple(holding_out(f"fold-{k + 1}", fold) for k, fold in enumerate(folds))
    for split in (search, *confirmation):
        if min(len(split.scored), len(split.train)) < _FEWEST_SCORED:
            raise ValueError(
                f"{len(rows.labels):,} rows are too few, or too much alike, for a study: its {split.name} "
                f"split would train on {len(split.train)} and score {len(split.scored)}, and needs "
                f"{_FEWEST_SCORED} of each. Add rows{'' if len(rows.validation) else ', or lower --seeds'}."
            )
    return Splits(search, confirmation)


def _deal(rows: Rows, chosen: np.ndarray, piles: int, generator: np.random.Generator) -> list[np.ndarray]:
    """Deal the groups out in the order of their labels, so that each pile gets its share of every label."""
    _, first, group_of = np.unique(rows.groups[chosen], return_index=True, return_inverse=True)
    order = np.lexsort((generator.random(len(first)), rows.labels[chosen[first]]))
    pile_of = np.argsort(order) % piles
    return [chosen[pile_of[group_of] == pile] for pile in generator.permutation(piles)]
