import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from brownne_hf.text.data.examples import Examples
from brownne_hf.text.data.splitting import hold_out, overlap, sample
from brownne_hf.text.objectives import MultiLabel, Regression, SingleLabel

CLASSES = SingleLabel(tuple("abcdef"))


def distinct(labels):
    return Examples(([str(row) for row in range(len(labels))],), np.asarray(labels))


UNEVEN = distinct([0] * 800 + [1] * 150 + [2] * 50)


def test_each_class_is_held_out_in_its_share():
    train, validation = hold_out(UNEVEN, CLASSES, 0.2, seed=0)
    assert np.bincount(validation.labels).tolist() == [160, 30, 10]
    assert np.bincount(train.labels).tolist() == [640, 120, 40]


def test_the_seed_alone_decides_the_split():
    first, again, other = (hold_out(UNEVEN, CLASSES, 0.2, seed)[1].texts for seed in (0, 0, 1))
    assert first == again != other


def test_scores_are_held_out_across_their_range():
    _, validation = hold_out(distinct(np.arange(200, dtype=np.float32)), Regression(("score",)), 0.2, seed=0)
    assert np.bincount(validation.labels.astype(int) // 20).tolist() == [4] * 10


@given(st.lists(st.tuples(st.text("aAb ", max_size=3), st.integers(0, 5)), min_size=1), st.integers(0, 99))
def test_a_split_keeps_every_row_trains_on_every_class_and_separates_no_duplicates(rows, seed):
    texts, labels = zip(*rows, strict=True)
    train, validation = hold_out(Examples((list(texts),), np.array(labels)), CLASSES, 0.3, seed)
    kept = [row for part in (train, validation) for row in zip(part.texts[0], part.labels, strict=True)]
    assert sorted(kept) == sorted(rows)
    assert set(train.labels) == set(labels)
    words = [{tuple(text.lower().split()) for text in part.texts[0]} for part in (train, validation)]
    assert not words[0] & words[1]


def test_samples_of_a_sorted_file_are_stratified_and_nested():
    small, large = sample(UNEVEN, CLASSES, 20, seed=3), sample(UNEVEN, CLASSES, 100, seed=3)
    assert np.bincount(large.labels).tolist() == [80, 15, 5]
    assert np.bincount(small.labels).tolist() == [16, 3, 1]
    assert set(small.texts[0]) < set(large.texts[0])
    assert sample(UNEVEN, CLASSES, 3, seed=3).labels.tolist() == [0, 1, 2]


def test_a_pair_overlaps_only_if_both_texts_do():
    train = Examples((["a b", "c"], ["x", "y"]), None)
    assert overlap(train, Examples((["c", "A  b", "a"], ["x", "X", "b x"]), None)) == [1]


def test_multi_label_rows_are_held_out_by_their_rarest_class():
    labels = np.float32([[1, 0]] * 80 + [[1, 1]] * 10 + [[0, 0]] * 10)
    _, validation = hold_out(distinct(labels), MultiLabel(("common", "rare")), 0.2, seed=0)
    assert (len(validation), validation.labels.sum(0).tolist()) == (20, [18, 2])
