import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from brownne_hf.study.splits import StudyRows, make_splits


@given(st.integers(100, 300), st.integers(2, 8), st.integers(0, 2**32 - 1))
def test_cross_validation_scores_each_row_once_and_never_splits_duplicates(size, seeds, seed):
    groups = np.random.default_rng(seed).integers(0, 4 * size, size)
    splits = make_splits(StudyRows(groups % 3, groups % 3, groups), seeds, seed)
    every = (splits.search, *splits.confirmation)
    assert sorted(row for split in every for row in split.scored) == list(range(size))
    for split in every:
        assert len(split.train) + len(split.scored) == size
        assert not set(groups[split.train]) & set(groups[split.scored])


def test_each_split_gets_its_share_of_a_rare_class():
    labels = (np.arange(500) < 25).astype(int)
    splits = make_splits(StudyRows(labels, labels, np.arange(500)), 5, 0)
    assert [labels[split.scored].sum() for split in (splits.search, *splits.confirmation)] == [
        5,
        4,
        4,
        4,
        4,
        4,
    ]


def test_too_few_rows_are_refused():
    with pytest.raises(ValueError, match=r"20 rows are too few.*lower `seeds`"):
        make_splits(StudyRows(np.zeros(20), np.zeros(20), np.arange(20)), 5, 0)


@pytest.mark.parametrize(("pool", "size", "first"), [(0, 80, 0), (1000, 100, 140), (100, 80, 140)])
def test_each_seed_trains_on_its_own_stratified_draw(pool, size, first):
    labels = (np.arange(140 + pool) % 10 == 0).astype(int)
    splits = make_splits(StudyRows(labels, labels, np.arange(100), pool), 5, 0)
    assert len({tuple(split.train) for split in splits.confirmation}) == 5
    for split in splits.confirmation:
        assert split.scored.tolist() == list(range(100, 140))
        assert len(set(split.train) & set(range(first, first + (pool or 100)))) == len(split.train) == size
        assert labels[split.train].sum() == size // 10
