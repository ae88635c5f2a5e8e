"""Scores and times of classifiers that learn from few rows: ours, SetFit, a frozen probe and TF-IDF.

python scripts/benchmarks/few_rows.py --data_dir DATA --setfit_python ENV/bin/python
python scripts/benchmarks/few_rows.py --data_dir DATA --contenders probe ours --cells trec-8 rte-300

DATA holds few_rows/TASK/ (train and test, as .csv or .jsonl) and glue/TASK/ (train.tsv and dev.tsv).
A cell is a task and a size; a draw is one sample of its training rows, the same for every contender.
The contender `noisy` is ours with the paper's noise, and `noisy_all` with stronger noise in every layer.
Results that the output file already holds are kept. A fit's time includes loading the model, not importing.
"""

import argparse
import csv
import functools
import importlib
import json
import platform
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.sparse import hstack
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import accuracy_score, f1_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_union
from sklearn.preprocessing import MultiLabelBinarizer
from transformers import AutoModel, AutoTokenizer

TEXT_MODEL = "intfloat/e5-base-v2"
PAIR_MODEL = "cross-encoder/nli-MiniLM2-L6-H768"
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
FAST_BF16 = torch.cuda.is_bf16_supported() if DEVICE == "cuda" else torch.cpu._is_avx512_bf16_supported()
# The folder, then the columns of the two texts and of the label.
GLUE = {"rte": ("RTE", 1, 2, 3), "mrpc": ("MRPC", 3, 4, 0), "stsb": ("STS-B", 7, 8, 9)}

Predict = Callable[[list[Any]], Any]
# The frozen probe's, by model and task: every size and draw scores the same rows.
TEST_FEATURES: dict[tuple[str, str], np.ndarray] = {}


@dataclass(frozen=True)
class Cell:
    task: str
    rows: int
    metric: str = "accuracy"
    sampling: str = "per_class"  # or "random", or "rare": one class gets 5% of the rows


@dataclass(frozen=True)
class Trial:
    cell: Cell
    draw: int
    texts: list[Any]
    labels: list[Any]
    model: str
    options: argparse.Namespace

    @property
    def prefix(self) -> str:
        """What the model's card says to put before each text."""
        return "query: " if "e5-" in self.model.lower() else ""


CELLS = {
    **{f"{task}-{n}": Cell(task, n) for n in (8, 64) for task in ("cr", "sst5", "trec", "agnews")},
    **{f"clinc-{n}": Cell("clinc", n) for n in (5, 10)},
    "agnews-rare": Cell("agnews", 400, "macro_f1", "rare"),
    "nlupp": Cell("nlupp", 1450, "micro_f1", "random"),
    **{
        f"{task}-{n}": Cell(task, n, "pearson" if task == "stsb" else "accuracy", "random")
        for task in GLUE
        for n in (300, 1000)
    },
}


def read(data_dir: Path, task: str, split: str) -> tuple[list[Any], list[Any]]:
    if task in GLUE:
        folder, first, second, label = GLUE[task]
        path = data_dir / "glue" / folder / ("dev.tsv" if split == "test" else "train.tsv")
        with path.open(encoding="utf-8-sig") as file:
            fields = [line.rstrip("\n").split("\t") for line in file][1:]
        convert = float if task == "stsb" else str
        return [(row[first], row[second]) for row in fields], [convert(row[label]) for row in fields]
    suffix, column = ("jsonl", "labels") if task == "nlupp" else ("csv", "label")
    with (data_dir / "few_rows" / task / f"{split}.{suffix}").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file) if suffix == "csv" else map(json.loads, file))
    return [row["text"] for row in rows], [row[column] for row in rows]


def sample(cell: Cell, labels: list[Any], draw: int) -> list[int]:
    generator = np.random.default_rng(draw)
    order = generator.permutation(len(labels)).tolist()
    if cell.sampling == "random":
        return order[: cell.rows]
    classes = sorted(set(labels))
    if cell.sampling == "rare":
        rare, count = classes[draw % len(classes)], cell.rows // 20
        rows = [i for i in order if labels[i] == rare][:count]
        rows += [i for i in order if labels[i] != rare][: cell.rows - count]
    else:
        rows = [i for name in classes for i in [j for j in order if labels[j] == name][: cell.rows]]
    return generator.permutation(rows).tolist()


def score(metric: str, labels: list[Any], predictions: list[Any]) -> float:
    if metric == "pearson":
        return np.corrcoef(labels, predictions)[0, 1]
    if metric == "micro_f1":
        sets = MultiLabelBinarizer().fit(labels + predictions)
        return f1_score(sets.transform(labels), sets.transform(predictions), average="micro")
    if metric == "macro_f1":
        return f1_score(labels, predictions, average="macro")
    return accuracy_score(labels, predictions)


def linear(trial: Trial, features: Any, c: float) -> Callable[[Any], Any]:
    """Ridge or logistic regression, class-balanced where the metric is an F1."""
    if trial.cell.metric == "pearson":
        return Ridge(alpha=1 / c).fit(features, trial.labels).predict
    weight = None if trial.cell.metric == "accuracy" else "balanced"
    model = LogisticRegression(C=c, class_weight=weight, max_iter=1000)
    if trial.cell.metric != "micro_f1":
        return model.fit(features, trial.labels).predict
    sets = MultiLabelBinarizer()
    model = OneVsRestClassifier(model).fit(features, sets.fit_transform(trial.labels))
    return lambda features: sets.inverse_transform(model.predict(features))


def tfidf(trial: Trial) -> Predict:
    """Word and character n-grams; for pairs, the two vectors' product and absolute difference."""
    pairs = trial.cell.task in GLUE
    grams = make_union(
        TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True),
        TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True),
    ).fit([text for pair in trial.texts for text in pair] if pairs else trial.texts)

    def features(texts: list[Any]) -> Any:
        if not pairs:
            return grams.transform(texts)
        a, b = (grams.transform(side) for side in zip(*texts, strict=True))
        return hstack([a.multiply(b), a.multiply(b).sum(1), abs(a - b)]).tocsr()

    head = linear(trial, features(trial.texts), 10)
    return lambda texts: head(features(texts))


def probe(trial: Trial) -> Predict:
    """A linear model on the frozen tokens' mean state, centred and scaled to unit mean norm."""
    tokenizer = AutoTokenizer.from_pretrained(trial.model)
    model = AutoModel.from_pretrained(trial.model, dtype=torch.float32).to(DEVICE).eval()

    @torch.inference_mode()
    def embed(texts: list[Any]) -> np.ndarray:
        texts = [trial.prefix + t if isinstance(t, str) else (trial.prefix + t[0], t[1]) for t in texts]
        order = np.argsort([len("".join(text)) for text in texts])
        means = []
        for start in range(0, len(order), 32):
            rows = [texts[i] for i in order[start : start + 32]]
            batch = tokenizer(rows, padding=True, truncation=True, return_tensors="pt").to(DEVICE)
            mask = batch["attention_mask"][..., None]
            means.append((model(**batch).last_hidden_state * mask).sum(1) / mask.sum(1))
        return torch.cat(means).cpu().numpy()[np.argsort(order)]

    features = embed(trial.texts)
    centre = features.mean(0)
    scale = np.linalg.norm(features - centre, axis=1).mean()
    many_classes = trial.cell.task in ("clinc", "nlupp")
    head = linear(trial, (features - centre) / scale, 10 if many_classes else 3)

    def predict(texts: list[Any]) -> Any:
        if (key := (trial.model, trial.cell.task)) not in TEST_FEATURES:
            TEST_FEATURES[key] = embed(texts)
        return head((TEST_FEATURES[key] - centre) / scale)

    return predict


def setfit(trial: Trial) -> Predict:
    """SetFit's defaults, with a cap on the steps, and in bf16 where that is faster."""
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    sets = MultiLabelBinarizer() if trial.cell.metric == "micro_f1" else None
    labels = sets.fit_transform(trial.labels).tolist() if sets else trial.labels
    rows = Dataset.from_dict({"text": [trial.prefix + text for text in trial.texts], "label": labels})
    strategy = "one-vs-rest" if sets else None
    model = SetFitModel.from_pretrained(trial.model, multi_target_strategy=strategy, device=DEVICE)
    with tempfile.TemporaryDirectory() as folder:
        steps = setfit_steps(trial)
        arguments = TrainingArguments(
            output_dir=folder, max_steps=steps, seed=trial.draw, save_strategy="no", report_to="none"
        )
        with torch.autocast(DEVICE, torch.bfloat16, enabled=FAST_BF16, cache_enabled=False):
            Trainer(model=model, args=arguments, train_dataset=rows).train()

    def predict(texts: list[Any]) -> Any:
        predictions = model.predict([trial.prefix + text for text in texts], as_numpy=True)
        return sets.inverse_transform(predictions) if sets else predictions

    return predict


def setfit_steps(trial: Trial) -> int:
    """The cap, or -1 where SetFit's one epoch (16 pairs a step, alike and unlike balanced) is shorter."""
    _, counts = np.unique([str(label) for label in trial.labels], return_counts=True)
    pairs = max((counts * (counts + 1)).sum(), counts.sum() ** 2 - (counts**2).sum())
    return trial.options.setfit_max_steps if pairs > 16 * trial.options.setfit_max_steps else -1


def ours(trial: Trial, **flags: Any) -> Predict:
    name = "TextRegressor" if trial.cell.metric == "pearson" else "TextClassifier"
    estimator = getattr(importlib.import_module("brownne_hf"), name)
    model = estimator(model_name_or_path=trial.model, seed=trial.draw, disable_tqdm=True, **flags)
    return model.fit(trial.texts, trial.labels).predict


CONTENDERS: dict[str, Callable[[Trial], Predict]] = {
    "tfidf": tfidf,
    "probe": probe,
    "setfit": setfit,
    "ours": ours,
    "noisy": functools.partial(ours, alpha=0.01),
    "noisy_all": functools.partial(ours, layers="all", alpha=0.05, brownian_n=0),
}
TITLES = {"tfidf": "TF-IDF", "probe": "Frozen probe", "setfit": "SetFit", "ours": "Ours"}
IMPORTS = {"setfit": "setfit", **dict.fromkeys(("ours", "noisy", "noisy_all"), "brownne_hf.text.estimator")}


def timed(function: Callable[[Any], Any], argument: Any) -> tuple[Any, dict[str, float]]:
    wall, cpu = time.perf_counter(), time.process_time()
    result = function(argument)
    return result, {"wall": round(time.perf_counter() - wall, 2), "cpu": round(time.process_time() - cpu, 2)}


def measure(options: argparse.Namespace, name: str, draw: int, contender: str) -> dict[str, Any]:
    cell = CELLS[name]
    texts, labels = read(options.data_dir, cell.task, "train")
    test_texts, test_labels = read(options.data_dir, cell.task, "test")
    rows = sample(cell, labels, draw)
    trial = Trial(
        cell, draw, [texts[i] for i in rows], [labels[i] for i in rows], backbone(options, name), options
    )
    if contender in IMPORTS:
        importlib.import_module(IMPORTS[contender])
    predict, fit_seconds = timed(CONTENDERS[contender], trial)
    predictions = predict(test_texts)
    return {
        "rows": len(rows),
        "metric": cell.metric,
        "score": round(100 * float(score(cell.metric, test_labels, list(predictions))), 2),
        "fit_seconds": fit_seconds,
        **({"max_steps": setfit_steps(trial)} if contender == "setfit" else {}),
        "model": trial.model,
        "device": torch.cuda.get_device_name() if DEVICE == "cuda" else f"{platform.machine()} CPU",
        "threads": torch.get_num_threads(),
    }


def backbone(options: argparse.Namespace, name: str) -> str:
    if CELLS[name].task in GLUE:
        return options.pair_model or PAIR_MODEL
    return options.model_name_or_path or TEXT_MODEL


def measure_apart(python: str, key: str) -> dict[str, Any]:
    """Measure in another interpreter, whose last line of output is the result."""
    command = [python, __file__, *sys.argv[1:], "--only", key]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return json.loads(output.splitlines()[-1])


def table(results: dict[str, Any]) -> str:
    """Means over the draws, with the seconds to fit: on a CPU all cores' added up, else the clock's."""

    def means(name: str, contender: str) -> tuple[float, float, int]:
        runs = [run for key, run in results.items() if key.split("/")[::2] == [name, contender]]
        pairs = [(r["score"], r["fit_seconds"]["cpu" if "CPU" in r["device"] else "wall"]) for r in runs]
        score, seconds = np.mean(pairs or [(np.nan, np.nan)], axis=0)
        return score, seconds, len(runs)

    lines = [["Cell", "Metric", "Draws", *TITLES.values()], ["---"] * (3 + len(TITLES))]
    for name, cell in CELLS.items():
        values = [means(name, contender) for contender in TITLES]
        if draws := max(count for *_, count in values):
            cells = (f"{score:.1f} ({seconds:.0f} s)" if count else "" for score, seconds, count in values)
            lines.append([name, cell.metric, str(draws), *cells])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data_dir", type=Path, required=True)
    parser.add_argument("--model_name_or_path", help=f"for single texts (default: {TEXT_MODEL})")
    parser.add_argument("--pair_model", help=f"for pairs (default: {PAIR_MODEL})")
    parser.add_argument("--contenders", nargs="*", choices=CONTENDERS, default=list(TITLES))
    parser.add_argument("--cells", nargs="+", choices=CELLS, default=list(CELLS), metavar="CELL")
    parser.add_argument("--draws", nargs="+", type=int, default=[0, 1, 2], help="the draws' seeds")
    parser.add_argument("--setfit_draws", type=int, default=1, help="SetFit runs only this many of them")
    parser.add_argument("--setfit_python", help="an interpreter that has setfit (default: this one)")
    parser.add_argument("--setfit_max_steps", type=int, default=120)
    parser.add_argument("--output", type=Path, default=Path("results/benchmarks/few_rows.json"))
    parser.add_argument("--only", help=argparse.SUPPRESS)
    return parser.parse_args()


def main() -> None:
    options = parse()
    if options.only:
        name, draw, contender = options.only.split("/")
        print("\n" + json.dumps(measure(options, name, int(draw), contender)))
        return
    results = json.loads(options.output.read_text()) if options.output.exists() else {}
    for key, run in results.items():
        if run["model"] != (model := backbone(options, key.split("/")[0])):
            sys.exit(f"{options.output} has results of {run['model']}, not {model}; choose another --output.")
    options.output.parent.mkdir(parents=True, exist_ok=True)
    for name, draw, contender in product(options.cells, options.draws, options.contenders):
        key = f"{name}/{draw}/{contender}"
        # SetFit takes no pairs.
        skipped = CELLS[name].task in GLUE or draw not in options.draws[: options.setfit_draws]
        if key in results or (contender == "setfit" and skipped):
            continue
        if contender == "setfit" and options.setfit_python:
            run = measure_apart(options.setfit_python, key)
        else:
            run = measure(options, name, draw, contender)
        results[key] = {**run, "command": shlex.join(["python", *sys.argv])}
        print(key, run["score"], file=sys.stderr)
        partial = options.output.with_suffix(".partial")
        partial.write_text(json.dumps(results, indent=1) + "\n")
        partial.replace(options.output)
    print(table(results))


if __name__ == "__main__":
    main()
