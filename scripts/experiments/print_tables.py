"""Prints the tables of docs/results.md from the scores in results/, beside the paper's figures."""

import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from statistics import mean
from typing import Any

from scipy import stats

RESULTS = Path(__file__).parents[2] / "results"

# The paper's baseline and its best Brownian model, in percent. For the MLPs, top-1 and then top-3.
PAPER_MLPS = {
    "standard": {
        10: ("60.5, 62.1", "80.6, 81.2"),
        50: ("62.2, 63.0", "79.8, 80.6"),
        100: ("81.7, 82.1", "95.2, 95.4"),
    },
    "adversarial": {
        10: ("24.0, 39.4", "50.6, 64.0"),
        50: ("36.7, 51.3", "59.3, 72.0"),
        100: ("64.3, 70.7", "86.4, 89.8"),
    },
}
PAPER_GLUE = {
    "MRPC": "90.1, 90.5",
    "RTE": "86.5, 86.4",
    "CoLA": "63, 64.3",
    "QNLI": "92.8, 92.9",
    "STS-B": "91.7, 91.9",
}
LOW_DATA = {"cola-1000": "CoLA", "stsb-200": "STS-B", "stsb-200-again": "STS-B, again"}
METRICS = {"accuracy": "accuracy", "matthews_correlation": "Matthews", "pearson": "Pearson"}
GLUE_ARMS = {"brownian": "7 and 10", "one_layer": "10", "keep": "7 and 10, `keep`"}
LANGUAGE_MODELS = {
    "lm-clinc-128": ("SmolLM2", "CLINC"),
    "lm-trec-128": ("SmolLM2", "TREC"),
    "lm-e2e-64": ("SmolLM2", "E2E"),
    "lm-distilgpt2": ("distilgpt2", "CLINC"),
}
RECIPES = (
    ("few_rows", "noisy", "layers 7 and 10, alpha 0.01, n 10"),
    ("few_rows", "noisy_all", "layers all, alpha 0.05, n 0"),
    ("modernbert", "noisy_all", "layers all, alpha 0.05, n 0"),
)

Row = Sequence[str]


def read(name: str) -> dict[str, Any]:
    return json.loads((RESULTS / f"{name}.json").read_bytes())


def score(arm: dict[str, Any]) -> str:
    return f"{100 * arm['score']:.1f}"


def gain(comparison: dict[str, Any], scale: int = 100, digits: int = 1) -> str:
    """In bold where the interval excludes zero."""
    low, high = (scale * end for end in comparison["interval"])
    text = f"{scale * comparison['difference']:+.{digits}f} ({low:.{digits}f} to {high:.{digits}f})"
    return text if low <= 0 <= high else f"**{text}**"


def study_cells(record: dict[str, Any], metric: str) -> list[str]:
    arms, controls = record["metrics"][metric], record["brownian_minus"][metric]
    scores = [score(arms[arm]) for arm in ("baseline", "dropout", "brownian")]
    return [*scores, gain(controls["baseline"]), gain(controls["dropout"])]


def chosen(record: dict[str, Any]) -> list[str]:
    arms = next(iter(record["metrics"].values()))
    return [arms["brownian"]["description"], arms["dropout"]["description"].removeprefix("dropout ")]


def mlp_rows(architecture: str) -> Iterator[Row]:
    yield "Data", "Top", "ReLU", "Dropout", "Brownian", "Minus ReLU", "Minus dropout", "Paper"
    for share, papers in PAPER_MLPS[architecture].items():
        for k, paper in zip((1, 3), papers, strict=True):
            yield f"{share}%", str(k), *study_cells(read(f"{architecture}-{share}"), f"top{k}"), paper


def mlp_setting_rows() -> Iterator[Row]:
    yield "MLP", "Data", "Images", "Brownian", "Dropout"
    for architecture, shares in PAPER_MLPS.items():
        for share in shares:
            record = read(f"{architecture}-{share}")
            yield architecture, f"{share}%", f"{record['rows']['train']:,}", *chosen(record)


def glue_rows() -> Iterator[Row]:
    yield "Task", "Metric", "Epochs", "Layers", "Baseline", "Brownian", "Minus baseline", "Paper"
    for task, paper in PAPER_GLUE.items():
        record = read(task.lower().replace("-", ""))
        ((metric, arms),) = record["metrics"].items()
        for name, layers in GLUE_ARMS.items():
            if arm := arms.get(name):
                recipe = (task, METRICS[metric], str(record["epochs"]), layers)
                yield *recipe, score(arms["baseline"]), score(arm), gain(arm), paper


def low_data_rows() -> Iterator[Row]:
    figures = ("Baseline", "Dropout", "Brownian", "Minus baseline", "Minus dropout")
    yield "Task", "Rows", "Metric", *figures, "Chosen noise", "Chosen dropout"
    for name, task in LOW_DATA.items():
        record = read(name)
        metric, rows = next(iter(record["metrics"])), f"{record['rows']['train']:,}"
        yield task, rows, METRICS[metric], *study_cells(record, metric), *chosen(record)


def language_model_rows() -> Iterator[Row]:
    others = ("unpatched", "dropout", "NEFTune", "shorter")
    yield "Model", "Corpus", "Texts", "Seeds", "Unpatched", "Brownian", *(f"Minus {arm}" for arm in others)
    for name, titles in LANGUAGE_MODELS.items():
        record = read(name)
        arms, minus = record["metrics"]["loss"], record["brownian_minus"]["loss"]
        sizes = str(record["rows"]["train"]), str(len(record["seeds"]))
        losses = (f"{arms[arm]['score']:.3f}" for arm in ("baseline", "brownian"))
        yield *titles, *sizes, *losses, *(gain(minus[arm], 1, 3) for arm in arms if arm != "brownian")


def recipe_rows() -> Iterator[Row]:
    yield "Model", "Noise", "Pairs of runs", "Unpatched", "Brownian", "Minus unpatched"
    for name, contender, noise in RECIPES:
        runs = read(f"benchmarks/{name}")
        keys = [key.removesuffix(contender) for key in runs if key.endswith(f"/{contender}")]
        plain, noisy = ([runs[key + arm]["score"] / 100 for key in keys] for arm in ("ours", contender))
        interval = stats.ttest_rel(noisy, plain).confidence_interval()
        minus = gain({"difference": mean(noisy) - mean(plain), "interval": interval})
        model = Path(runs[keys[0] + contender]["model"]).name
        yield model, noise, str(len(keys)), *(score({"score": mean(arm)}) for arm in (plain, noisy)), minus


def markdown(rows: Iterable[Row]) -> str:
    header, *lines = (f"| {' | '.join(row)} |" for row in rows)
    return "\n".join([header, "|" + "---|" * (header.count("|") - 1), *lines])


if __name__ == "__main__":
    tables = (*map(mlp_rows, PAPER_MLPS), mlp_setting_rows(), glue_rows(), low_data_rows())
    print(*map(markdown, (language_model_rows(), *tables, recipe_rows())), sep="\n\n")
