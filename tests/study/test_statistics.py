import numpy as np
import pytest
from scipy import stats

from brownne_hf.study.design import Measure
from brownne_hf.study.statistics import contrast, score_arm

MEAN = Measure("mean", lambda _, guess: guess.mean())


def against_zero(values):
    labels = np.zeros_like(values)
    return contrast(MEAN, score_arm(MEAN, labels, values), score_arm(MEAN, labels, labels))


def test_when_only_the_seeds_vary_it_is_students_paired_interval():
    by_seed = np.array([0.3, 0.1, 0.25])
    found = against_zero(np.repeat(by_seed[:, None], 200, axis=1))
    assert found.interval == pytest.approx(tuple(stats.ttest_1samp(by_seed, 0).confidence_interval()))


def test_when_only_the_rows_vary_more_seeds_do_not_narrow_it():
    by_row = np.random.default_rng(0).normal(size=40)
    expected = tuple(stats.ttest_1samp(by_row, 0).confidence_interval())
    for seeds in (2, 20):
        assert against_zero(np.tile(by_row, (seeds, 1))).interval == pytest.approx(expected)


def test_it_covers_the_truth_when_seeds_and_rows_both_vary():
    generator = np.random.default_rng(0)
    covered = 0
    for _ in range(400):
        seeds, rows = generator.normal(0, 0.15, (5, 1)), generator.normal(0, 0.6, 80)
        low, high = against_zero(1 + seeds + rows + generator.normal(size=(5, 80))).interval
        covered += low <= 1 <= high
    assert 0.94 <= covered / 400 <= 0.99


def test_equal_arms_are_inconclusive():
    assert against_zero(np.zeros((3, 10))).verdict == "inconclusive"
