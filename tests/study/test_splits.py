import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from brownne_hf.study import Rows
from brownne_hf.study.splits import divide


@given(st.integers(100, 300), st.integers(2, 8), st.integers(0, 2**32 - 1))
def test_cross_validation_scores_each_row_once_and_never_splits_duplicates(size, seeds, seed):
    groups = np.random.default_rng(seed).integers(0, 4 * size, size)
    splits = divide(Rows(groups % 3, groups), seeds, seed)
    every = (splits.search, *splits.confirmation)
    assert sorted(row for split in every for row in split.scored) == list(range(size))
    for split in every:
        assert len(split.train) + len(split.scored) == size
        assert not set(groups[split.train]) & set(groups[split.scored])


def test_each_split_gets_its_share_of_a_rare_class():
    labels = (np.arange(500) < 25).astype(int)
    splits = divide(Rows(labels, np.arange(500)), 5, 0)
    assert [labels[split.scored].sum() for split in (splits.search, *splits.confirmation)] == [
        5,
        4,
        4,
        4,
        4,
        4,
    ]


def test_too_few_rows_are_refused():
    with pytest.raises(ValueError, match=r"20 rows are too few.*lower --seeds"):
        divide(Rows(np.arange(20) % 2, np.arange(20)), 5, 0)
