"""Which rows each trial trains on and scores. No row is scored by both the search and the confirmation."""

from dataclasses import dataclass, field

import numpy as np

from ..errors import UserError

_SEARCH_PILES = 5
_MOST_SEARCH_ROWS = 5_000
_FEWEST_SCORED = 4
_MOST_DRAWN = 0.8


@dataclass(frozen=True)
class StudyRows:
    """Rows are numbered from zero: the training rows, then any validation rows, then any pool."""

    labels: np.ndarray
    strata: np.ndarray
    """A number for each row. Splits keep each number's share."""
    groups: np.ndarray
    """A number for each training row. Rows that share one, such as duplicates, are never split."""
    pool_size: int = 0
    """Where the training rows are a sample of more, this many of those come last."""
    classes: int = 0

    @property
    def training(self) -> np.ndarray:
        return np.arange(len(self.groups))

    @property
    def validation(self) -> np.ndarray:
        return np.arange(len(self.groups), len(self.labels) - self.pool_size)

    @property
    def pool(self) -> np.ndarray:
        """What the confirmation draws its training rows from."""
        return np.arange(len(self.labels))[-self.pool_size :] if self.pool_size else self.training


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
    cross_validated: bool

    @property
    def confirmation_rows(self) -> int:
        return sum(len(split.scored) for split in self.confirmation[: None if self.cross_validated else 1])


def make_splits(rows: StudyRows, seeds: int, seed: int, *, same_train_rows: bool = False) -> Splits:
    """The search scores a fifth of the training rows.

    The confirmation scores the validation rows, and each of its seeds trains on a draw of its own from the
    pool: as many rows as the training rows, but at most four fifths of the pool. If there are no validation
    rows, each seed scores one fold of the rows that the search did not.
    """
    generator = np.random.default_rng(seed)
    training, validation, pool = rows.training, rows.validation, rows.pool

    def holding_out(name: str, scored: np.ndarray) -> Split:
        return Split(name, np.setdiff1d(training, scored), scored)

    piles = max(_SEARCH_PILES, len(training) // _MOST_SEARCH_ROWS)
    search = holding_out("search", _deal(rows, training, piles, generator)[0])
    if not len(validation):
        folds = _deal(rows, search.train, seeds, generator)
        confirmation = tuple(holding_out(f"fold-{k + 1}", fold) for k, fold in enumerate(folds))
    elif same_train_rows:
        confirmation = (Split("validation", training, validation),) * seeds
    else:
        size = min(len(training), round(_MOST_DRAWN * len(pool)))
        draws = (pool[draw(rows.strata[pool], size, generator)] for _ in range(seeds))
        confirmation = tuple(Split(f"draw-{k + 1}", own, validation) for k, own in enumerate(draws))
    for split in (search, *confirmation):
        if min(len(split.scored), len(split.train)) < _FEWEST_SCORED:
            raise UserError(
                f"{len(training) + len(validation):,} rows are too few, or too much alike, for a study: its "
                f"{split.name} split would train on {len(split.train)} and score {len(split.scored)}, and "
                f"needs {_FEWEST_SCORED} of each. Add rows{'' if len(validation) else ', or lower `seeds`'}."
            )
    return Splits(search, confirmation, not len(validation))


def draw(strata: np.ndarray, size: int, generator: np.random.Generator) -> np.ndarray:
    """`size` positions, in order, with each stratum in its share."""
    places = (np.arange(size) + generator.random()) * len(strata) / size
    return np.sort(_by_stratum(strata, generator)[places.astype(int)])


def _deal(
    rows: StudyRows, chosen: np.ndarray, piles: int, generator: np.random.Generator
) -> list[np.ndarray]:
    """Deal the groups out, so that each pile gets its share of every stratum."""
    _, first, group_of = np.unique(rows.groups[chosen], return_index=True, return_inverse=True)
    pile_of = np.argsort(_by_stratum(rows.strata[chosen[first]], generator)) % piles
    return [chosen[pile_of[group_of] == pile] for pile in generator.permutation(piles)]


def _by_stratum(strata: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    return np.lexsort((generator.random(len(strata)), strata))
