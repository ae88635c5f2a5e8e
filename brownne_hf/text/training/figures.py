"""A run's pictures: the learning curve and the confusion matrix."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from sklearn.metrics import confusion_matrix

_MOST_CLASSES = 25
_LONGEST_NAME = 24


def learning_curve(path: Path, losses: Sequence[float], results: dict[str, Any]) -> None:
    epochs, name = results["epochs"], results["metric_name"]
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    left, *right = figure.subplots(1, 2 if results["metrics"] else 1, sharex=True, squeeze=False)[0]
    ends = [epoch["epoch"] for epoch in epochs]
    left.plot(
        np.linspace(0, ends[-1], len(losses) + 1)[1:], losses, color="0.8", linewidth=0.8, label="each step"
    )
    left.plot(ends, [epoch["train_loss"] for epoch in epochs], "o-", label="mean of the epoch")
    left.set(xlabel="epoch", ylabel="training loss", ylim=(0, None))
    left.legend(frameon=False)
    for axes in right:
        axes.plot(ends, [epoch["metrics"][name] for epoch in epochs], "o-", label="model")
        baseline = next(iter(results["splits"].values()))["baseline"][name]
        axes.axhline(baseline, color="0.5", linestyle="--", label="always the same answer")
        axes.set(xlabel="epoch", ylabel=f"validation {name}")
        axes.legend(frameon=False)
    figure.savefig(path, dpi=110)


def confusion(path: Path, predictions: np.ndarray, labels: np.ndarray, classes: Sequence[str]) -> None:
    """The commonest classes, with the rest as one. Shades are shares of each row."""
    shown = np.sort(np.argsort(-np.bincount(labels, minlength=len(classes)), kind="stable")[:_MOST_CLASSES])
    places = np.full(len(classes), len(shown))
    places[shown] = range(len(shown))
    names = [_shortened(classes[index]) for index in shown] + ["(others)"] * (len(shown) < len(classes))
    counts = confusion_matrix(places[labels], places[predictions], labels=range(len(names)))
    shares = counts / counts.sum(1, keepdims=True).clip(1)

    side = 3.2 + 0.32 * len(names)
    figure = Figure(figsize=(side, side), layout="constrained")
    axes = figure.subplots()
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for row, column in zip(*counts.nonzero(), strict=True):
        colour = "white" if shares[row, column] > 0.5 else "black"
        axes.text(column, row, counts[row, column], ha="center", va="center", color=colour, fontsize=8)
    axes.set_xticks(
        range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor", parse_math=False
    )
    axes.set_yticks(range(len(names)), names, parse_math=False)
    axes.set(xlabel="predicted", ylabel="true", title="Validation rows")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure.savefig(path, dpi=110)


def _shortened(name: str) -> str:
    name = " ".join(name.split())
    return name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…"
