"""A simulated workload, whose true effects are known."""

import zlib
from dataclasses import replace

import numpy as np
import pytest

from brownne_hf.study.arms import control_arm
from brownne_hf.study.design import Design, Measure, Workload
from brownne_hf.study.splits import StudyRows


def _correlation(true, guess):
    true, guess = true - true.mean(), guess - guess.mean()
    return true @ guess / (np.sqrt((true @ true) * (guess @ guess)) or 1)


def _macro_f1(true, guess):
    counts = np.bincount(2 * true + guess, minlength=4)
    return (counts[::3] / np.maximum(counts[::3] + (counts[1] + counts[2]) / 2, 1)).mean()


# scikit-learn's take a millisecond a call, and a simulation makes a hundred thousand.
MEASURES = {
    "accuracy": Measure("accuracy", lambda true, guess: np.count_nonzero(true == guess) / len(true)),
    "matthews": Measure("matthews", _correlation),
    "macro_f1": Measure("macro_f1", _macro_f1),
    "pearson": Measure("pearson", _correlation),
    "rmse": Measure("rmse", lambda true, guess: np.sqrt((true - guess) @ (true - guess) / len(true)), True),
}
CONTROLS = {
    "dropout": (0.0, 0.2),
    "activation_dropout": (0.05, 0.1),
    "neftune": (5, 10),
    "shorter": (0.5, 0.75),
}
ARMS = tuple(control_arm(name, values, "controls") for name, values in CONTROLS.items())
DESIGN = Design((("0",), ("1",)), (0.01, 0.1, 0.5), (4, 0), ("keep", "relu"), ARMS, 0.33, 5, 0)


def simulate(
    world,
    metric="accuracy",
    validation=400,
    training=500,
    effect=lambda candidate: 0,
    luck=0.15,
    quirk=0.3,
    pool=0,
    taste=0.1,
):
    """A model sees each row's label through noise, which `effect(candidate)` shrinks by that share.

    The noise has a part for the row, for the candidate on that row (`quirk`), and for the run on that row.
    Its size also varies from run to run (`luck`), and with how well the training rows happen to suit the
    candidate (`taste`, over all draws of them). With no effect, all candidates are equally good.
    """
    size = training + validation + pool
    generator = np.random.default_rng(world)
    regression = metric in ("pearson", "rmse")
    labels = generator.normal(size=size) if regression else (generator.random(size) < 0.7).astype(int)
    hardness = generator.normal(size=size)

    def predict(trial):
        key = zlib.crc32(str(trial.candidate).encode())
        run = np.random.default_rng([world, key, trial.seed, len(trial.split.name)])
        quirks, suits = np.random.default_rng([world, key]).normal(size=(2, size))
        # Without a pool there is no other draw, so these rows as a whole suit every candidate alike.
        suited = (suits[trial.split.train] - (0 if pool else suits[:training].mean())).sum()
        noise = hardness + quirk * quirks
        noise += 0.4 * run.normal(size=size)
        noise *= np.exp(luck * run.normal() + taste * suited / training**0.5) * (1 - effect(trial.candidate))
        guesses = labels + 0.5 * noise if regression else (2 * labels - 1 + noise > 0).astype(int)
        return guesses[trial.split.scored]

    rows = StudyRows(labels, labels, np.arange(training), pool)
    return Workload(
        "a model", rows, (MEASURES[metric],), predict, lambda trial: 60, lambda s: f"train {s}", {}
    )


@pytest.fixture(scope="session")
def simulated():
    return simulate


@pytest.fixture(scope="session")
def design():
    return lambda **changes: replace(DESIGN, **changes)
