"""Turns a finished training into the files of its run folder."""

import importlib.metadata
import logging
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

import brownne_hf
from brownne_hf.text.data.examples import Data
from brownne_hf.text.model.classifier import Classifier
from brownne_hf.text.objectives.metrics import (
    LOWER_IS_BETTER,
    describe,
    predictions_of,
    score,
    score_baseline,
    score_classes,
)
from brownne_hf.text.options import TrainSettings
from brownne_hf.text.runs import folder as run_folder
from brownne_hf.text.runs.predictions import write_predictions
from brownne_hf.text.runs.storage import write_json
from brownne_hf.text.training import figures
from brownne_hf.text.training.card import model_card
from brownne_hf.text.training.checkpoint import Progress
from brownne_hf.text.training.recipe import Recipe

logger = logging.getLogger(__name__)

_LIBRARIES = ("brownne-hf", "torch", "transformers", "peft", "accelerate", "datasets", "evaluate", "numba")


@dataclass(frozen=True)
class Outcome:
    settings: TrainSettings
    data: Data
    metric_names: tuple[str, ...]
    recipe: Recipe
    progress: Progress
    classifier: Classifier
    tokenizer: Any
    logits: dict[str, np.ndarray]
    """After the last step, for each validation and test split."""
    cut_short: dict[str, int]


def save_run(folder: Path, outcome: Outcome) -> run_folder.Run:
    data, schema = outcome.data, outcome.data.schema
    results = _results(outcome)
    outcome.classifier.model.save_pretrained(folder, save_embedding_layers=False)
    outcome.tokenizer.save_pretrained(folder)
    for split, examples in (data.validation | data.test).items():
        write_predictions(folder / f"{split}_predictions.csv", examples, outcome.logits[split], schema)
    figures.learning_curve(folder / run_folder.CURVE, outcome.progress.losses, results)
    first = data.deciding
    if first and schema.label_names and (labels := data.validation[first].labels) is not None:
        predictions = predictions_of(outcome.logits[first])
        figures.confusion(folder / run_folder.CONFUSION, predictions, labels, schema.label_names)
    (folder / run_folder.CARD).write_text(model_card(results), encoding="utf-8")
    write_json(folder / run_folder.RESULTS, results)
    (folder / run_folder.CHECKPOINT).unlink(missing_ok=True)

    for split, scores in results["splits"].items():
        deciding = results["metric_name"]
        guess = "the commonest class" if schema.label_names else "the mean"
        logger.info(
            "%s: %s (always %s: %.4f)",
            split,
            describe(scores["metrics"]),
            guess,
            scores["baseline"][deciding],
        )
    logger.info("Saved in %s", folder)
    return run_folder.open_run(folder)


def _results(outcome: Outcome) -> dict[str, Any]:
    data, progress, hardware = outcome.data, outcome.progress, outcome.classifier.hardware
    splits = {
        split: _score_split(outcome, split, examples.labels)
        for split, examples in (data.validation | data.test).items()
        if examples.labels is not None
    }
    first, deciding = data.deciding, outcome.metric_names[0]
    sign = -1 if deciding in LOWER_IS_BETTER else 1
    best = max(progress.epochs, key=lambda epoch: sign * epoch["metrics"][deciding]) if first else None
    return {
        "metric_name": deciding,
        "metrics": splits[first]["metrics"] if first else {},
        "best": {"epoch": best["epoch"], **best["metrics"]} if best else {},
        "splits": splits,
        "epochs": progress.epochs,
        "rows": {"train": len(data.train), "validation": len(data.validation[first]) if first else 0}
        | {split: len(logits) for split, logits in outcome.logits.items()},
        "cut_short": outcome.cut_short,
        "notes": data.notes,
        "schema": asdict(data.schema),
        "patch": [asdict(activation) for activation in brownne_hf.status(outcome.classifier.model)],
        "recipe": asdict(outcome.recipe),
        "train_tokens_per_second": progress.timed_tokens / progress.timed_seconds
        if progress.timed_tokens
        else None,
        "world_size": hardware.world_size,
        "device": hardware.device.type,
        "precision": hardware.precision,
        "threads": hardware.threads,
        "path": "fast" if outcome.classifier.is_fast else "stock",
        "settings": run_folder.repeatable(outcome.settings),
        "versions": {name: importlib.metadata.version(name) for name in _LIBRARIES},
    }


def _score_split(outcome: Outcome, split: str, labels: np.ndarray) -> dict[str, Any]:
    predictions, classes = predictions_of(outcome.logits[split]), outcome.data.schema.label_names
    assert outcome.data.train.labels is not None
    return {
        "metrics": score(predictions, labels, outcome.metric_names),
        "baseline": score_baseline(outcome.data.train.labels, labels, outcome.metric_names),
        "classes": score_classes(predictions, labels, classes) if classes else {},
    }
