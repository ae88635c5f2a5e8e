"""A run's pictures, drawn from its results: the learning curve, and the classes that it gets wrong."""

import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from brownne_hf.text.runs.card import weakest_classes
from brownne_hf.text.runs.folder import CONFUSION, CURVE

_MOST_CLASSES = 24
_LONGEST_NAME = 32


def draw_figures(folder: Path, results: dict[str, Any]) -> list[str]:
    """Returns the files' names."""
    scores: dict[str, Any] = next(iter(results["splits"].values()), {})
    figures = {CURVE: _learning_curve(results, scores)}
    if "confused" in scores:
        figures[CONFUSION] = _confusion(scores)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        for name, figure in figures.items():
            figure.savefig(folder / name, dpi=110)
    return list(figures)


def _figure(width: float, height: float) -> Any:
    from matplotlib.figure import Figure  # Slow to import, and prediction never draws.

    return Figure(figsize=(width, height), layout="constrained")


def _learning_curve(results: dict[str, Any], scores: dict[str, Any]) -> Any:
    epochs, name, losses = results["epochs"], results["metric_name"], results.get("losses", [])
    figure = _figure(9, 3.4)
    left, *right = figure.subplots(1, 2 if results["metrics"] else 1, sharex=True, squeeze=False)[0]
    ends = [epoch["epoch"] for epoch in epochs]
    left.plot(
        np.linspace(0, ends[-1], len(losses) + 1)[1:], losses, color="0.8", linewidth=0.8, label="each step"
    )
    left.plot(ends, [epoch["train_loss"] for epoch in epochs], "o-", label="mean of the epoch")
    left.set(xlabel="epoch", ylabel="training loss", ylim=(0, None))
    left.legend(frameon=False)
    for axes in right:
        points = [(epoch["epoch"], epoch["metrics"][name]) for epoch in epochs if epoch["metrics"]]
        axes.plot(*zip(*points, strict=True), "o-", label="model")
        if scores.get("probe"):
            axes.axhline(scores["probe"][name], color="C1", linestyle=":", label="frozen probe")
        axes.axhline(scores["baseline"][name], color="0.5", linestyle="--", label="always the same answer")
        axes.set(xlabel="epoch", ylabel=f"validation {name}")
        axes.legend(frameon=False)
    return figure


def pictured_classes(scores: dict[str, Any]) -> list[str]:
    """Every class, or else those of the most confused pairs and then the weakest."""
    if len(scores["classes"]) <= _MOST_CLASSES:
        return list(scores["classes"])
    confused = [
        pair[side] for pair in scores["confused"][: _MOST_CLASSES // 3] for side in ("true", "predicted")
    ]
    return list(dict.fromkeys([*confused, *weakest_classes(scores)]))[:_MOST_CLASSES]


def _confusion(scores: dict[str, Any]) -> Any:
    """Shades are shares of each true class's rows."""
    classes, shown = scores["classes"], pictured_classes(scores)
    places = {name: place for place, name in enumerate(shown)}
    others = len(shown) < len(classes)
    counts = np.zeros((len(shown), len(shown) + others), dtype=int)
    for pair in scores["confused"]:
        if pair["true"] in places:
            counts[places[pair["true"]], places.get(pair["predicted"], -1)] += pair["rows"]
    for name, place in places.items():
        counts[place, place] = classes[name]["rows"] - counts[place].sum()
    shares = counts / counts.sum(1, keepdims=True).clip(1)

    figure = _figure(*[4 + 0.3 * len(shown)] * 2)
    axes = figure.subplots()
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for row, column in zip(*counts.nonzero(), strict=True):
        colour = "white" if shares[row, column] > 0.5 else "black"
        axes.text(column, row, counts[row, column], ha="center", va="center", color=colour, fontsize=8)
    names = distinct_labels(shown)
    slanted = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
    axes.set_xticks(range(counts.shape[1]), names + ["(another)"] * others, parse_math=False, **slanted)
    axes.set_yticks(range(len(names)), names, parse_math=False)
    title = f"The {len(shown)} most mistaken of {len(classes)} classes" if others else "Scored rows"
    axes.set(xlabel="predicted", ylabel="true", title=title)
    return figure


def distinct_labels(names: Sequence[str]) -> list[str]:
    """Long names lose their middle. Any that are then alike get a number."""
    half = _LONGEST_NAME // 2
    spaced = [" ".join(name.split()) for name in names]
    short = [name if len(name) <= _LONGEST_NAME else f"{name[: half - 1]}…{name[-half:]}" for name in spaced]
    counts = Counter(short)
    return [name if counts[name] == 1 else f"{name} ({place})" for place, name in enumerate(short, 1)]
