"""Seeded, stratified choices of rows, and the overlap between two sets of them."""

import numpy as np

from brownne_hf.text.data.examples import Examples
from brownne_hf.text.objectives import Objective


def hold_out(
    examples: Examples, objective: Objective, fraction: float, seed: int
) -> tuple[Examples, Examples]:
    """Split into training and validation rows, each in their original order.

    Rows with the same text move together, and every class keeps at least one training row.
    """
    groups = text_groups(examples)
    assert examples.labels is not None
    strata = objective.strata(examples.labels)
    sizes = np.bincount(groups).tolist()
    order = np.random.default_rng(seed).permutation(len(sizes))
    stratum_of = np.empty(len(sizes), dtype=np.int64)
    stratum_of[groups] = strata

    # A group may hold several labels, so each class pins the last of its groups in the order.
    last = np.zeros(strata.max() + 1, dtype=np.int64)
    np.maximum.at(last, strata, np.argsort(order)[groups])
    pinned = set(order[last].tolist())

    wanted = np.maximum(1, np.bincount(strata) * fraction).tolist()
    held = np.zeros(len(sizes), dtype=bool)
    for group, stratum in zip(order.tolist(), stratum_of[order].tolist(), strict=True):
        if group not in pinned and sizes[group] <= 2 * wanted[stratum]:  # it brings the count closer
            held[group] = True
            wanted[stratum] -= sizes[group]
    return examples.take(np.flatnonzero(~held[groups])), examples.take(np.flatnonzero(held[groups]))


def sample(examples: Examples, objective: Objective, size: int, seed: int) -> Examples:
    """At most `size` rows, in their original order, with each class in its share and none left out.

    Under one seed, a smaller sample is part of every larger one.
    """
    if size >= len(examples):
        return examples
    assert examples.labels is not None
    strata = objective.strata(examples.labels)
    shuffled = np.random.default_rng(seed).permutation(len(examples))
    rows = shuffled[np.argsort(strata[shuffled], kind="stable")]
    counts = np.bincount(strata)
    rank = np.arange(len(rows)) - (np.cumsum(counts) - counts)[strata[rows]]
    turn = np.where(rank == 0, -counts[strata[rows]], (rank + 0.5) / counts[strata[rows]])
    return examples.take(np.sort(rows[np.argsort(turn, kind="stable")[:size]]))


def overlap(train: Examples, other: Examples) -> list[int]:
    """The rows of `other` whose text is also in `train`."""
    seen = set(_keys(train))
    return [row for row, key in enumerate(_keys(other)) if key in seen]


def text_groups(examples: Examples) -> np.ndarray:
    """A number for each row, from zero, which rows with the same text share."""
    ids: dict[str, int] = {}
    return np.array([ids.setdefault(key, len(ids)) for key in _keys(examples)])


def _keys(examples: Examples) -> list[str]:
    """Texts that differ only in case or spacing count as the same."""
    columns = ([" ".join(text.casefold().split()) for text in column] for column in examples.texts)
    return list(map("\t".join, zip(*columns, strict=True)))
