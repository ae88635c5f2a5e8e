"""A study's pictures, drawn from its results: the map of layers by alpha, and the paired seeds."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from .arms import title_of
from .results import distinct_arms


def draw_map(results: dict[str, Any]) -> Figure:
    design, screened = results["settings"], results["map"]
    layers, alphas = design["layers"], design["alphas"]
    gains = np.array(screened["scores"], dtype=float).reshape(len(layers), -1) - screened["baseline"]
    # One ruined setting would wash out the colours of the rest.
    limit = np.quantile(np.abs(np.nan_to_num(gains)), 0.75) * 1.5 or 1.0

    figure = Figure(figsize=(4 + 0.9 * len(alphas), 2 + 0.55 * len(layers)), dpi=120, layout="constrained")
    axes = figure.subplots()
    colours = "RdBu_r" if screened["lower_is_better"] else "RdBu"
    image = axes.imshow(gains, cmap=colours, vmin=-limit, vmax=limit, aspect="auto")
    for (row, column), gain in np.ndenumerate(gains):
        text = "diverged" if np.isnan(gain) else f"{gain:+.2g}"
        axes.text(column, row, text, ha="center", va="center", c="w" if abs(gain) > 0.6 * limit else "k")
    axes.set_xticks(range(len(alphas)), [f"{alpha:g}" for alpha in alphas])
    axes.set_yticks(range(len(layers)), [" ".join(chosen) for chosen in layers])
    axes.set(xlabel="alpha", ylabel="layers")
    axes.set_title(
        f"{screened['metric_name']} minus the baseline's, on the search's rows (blue is better)\n"
        f"one seed, {design['screening_share']:.0%} of the steps, "
        f"n {design['ns'][0]}, base {design['bases'][0]}",
        fontsize=10,
    )
    figure.colorbar(image, extend="both")
    return figure


def draw_seeds(results: dict[str, Any]) -> Figure:
    arms, name = distinct_arms(results), results["metric_name"]
    labels = [title_of(arm).removeprefix("the ").replace(" ", "\n", 1) for arm in arms]
    by_seed = np.array([own["by_seed"] for own in arms.values()])

    figure = Figure(figsize=(10, 3.8), dpi=120, layout="constrained")
    left, right = figure.subplots(1, 2)
    left.plot(labels, by_seed, "o-", alpha=0.7, linewidth=1, markersize=4)
    left.set(ylabel=name, title=f"A line for each {'fold' if results['cross_validated'] else 'seed'}")
    right.axhline(0, color="0.5", linewidth=1)
    right.plot(np.arange(len(arms) - 1) + 0.12, by_seed[1:] - by_seed[0], "o", alpha=0.7, markersize=4)
    for place, own in enumerate(list(arms.values())[1:]):
        half = own["interval"][1] - own["difference"]
        right.errorbar(place, own["difference"], half, fmt="s", color="black", capsize=5)
    right.set_xticks(range(len(arms) - 1), labels[1:])
    right.set(xlim=(-0.5, len(arms) - 1.5), title="Minus the baseline, with 95% intervals")
    return figure
