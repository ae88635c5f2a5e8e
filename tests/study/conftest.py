"""A simulated workload, whose true effects are known."""

import zlib
from dataclasses import replace

import numpy as np
import pytest

from brownne_hf.study import Metric, Plan, Rows, Workload


def _correlation(true, guess):
    true, guess = true - true.mean(), guess - guess.mean()
    return true @ guess / (np.sqrt((true @ true) * (guess @ guess)) or 1)


def _macro_f1(true, guess):
    counts = np.bincount(2 * true + guess, minlength=4)
    return (counts[::3] / np.maximum(counts[::3] + (counts[1] + counts[2]) / 2, 1)).mean()


# scikit-learn's take a millisecond a call, and a simulation makes a hundred thousand.
METRICS = {
    "accuracy": Metric("accuracy", lambda true, guess: np.count_nonzero(true == guess) / len(true), 0.35),
    "matthews": Metric("matthews", _correlation, 0.8),
    "macro_f1": Metric("macro_f1", _macro_f1, 0.45),
    "pearson": Metric("pearson", _correlation, 0.2),
    "rmse": Metric(
        "rmse", lambda true, guess: np.sqrt((true - guess) @ (true - guess) / len(true)), 0.2, True
    ),
}
PLAN = Plan((("0",), ("1",)), (0.01, 0.1, 0.5), (4, 0), ("keep", "relu"), (0.0, 0.2), 0.33, 5, 0)


def simulate(
    world, metric="accuracy", validation=400, training=500, effect=lambda setting: 0, luck=0.15, quirk=0.3
):
    """A model sees each row's label through noise, which `effect(setting)` shrinks by that share.

    The noise has a part for the row, for the setting on that row (`quirk`), and for the run on that row. Its
    size also varies from run to run (`luck`). With no effect, all settings are equally good.
    """
    size = training + validation
    generator = np.random.default_rng(world)
    regression = metric in ("pearson", "rmse")
    labels = generator.normal(size=size) if regression else (generator.random(size) < 0.7).astype(int)
    hardness = generator.normal(size=size)

    def predict(trial):
        key = zlib.crc32(str(trial.setting).encode())
        run = np.random.default_rng([world, key, trial.seed, len(trial.split.name)])
        noise = hardness + quirk * np.random.default_rng([world, key]).normal(size=size)
        noise += 0.4 * run.normal(size=size)
        noise *= np.exp(luck * run.normal()) * (1 - effect(trial.setting))
        guesses = labels + 0.5 * noise if regression else (2 * labels - 1 + noise > 0).astype(int)
        return guesses[trial.split.scored]

    rows = Rows(labels, np.arange(training))
    return Workload(
        "a model", rows, (METRICS[metric],), predict, lambda trial: 60, lambda s: f"train {s}", {}
    )


@pytest.fixture(scope="session")
def simulated():
    return simulate


@pytest.fixture(scope="session")
def plan():
    return lambda **changes: replace(PLAN, **changes)
