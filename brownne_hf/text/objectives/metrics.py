"""Scores, under the names that `evaluate`'s GLUE metric uses."""

from collections.abc import Callable, Sequence
from typing import Any

import datasets
import evaluate
import numpy as np
from scipy import stats
from sklearn import metrics as sk

from brownne_hf.errors import UserError
from brownne_hf.text.data.examples import Schema
from glue_tasks.tasks import TASKS

Formula = Callable[[np.ndarray, np.ndarray], float]


def _correlation(statistic: Any) -> Formula:
    # Like Matthews' coefficient, it is 0 where one side never varies.
    return lambda true, predicted: (
        statistic(true, predicted)[0] if np.ptp(true) and np.ptp(predicted) else 0.0
    )


def _matthews(true: np.ndarray, predicted: np.ndarray) -> float:
    return sk.matthews_corrcoef(true, predicted) if len(np.unique(true)) > 1 else 0.0


_FOR_CLASSES: dict[str, Formula] = {
    "accuracy": sk.accuracy_score,
    "f1": lambda true, predicted: sk.f1_score(true, predicted, zero_division=0),
    "macro_f1": lambda true, predicted: sk.f1_score(true, predicted, average="macro", zero_division=0),
    "matthews_correlation": _matthews,
}
_FOR_SCORES: dict[str, Formula] = {
    "pearson": _correlation(stats.pearsonr),
    "spearmanr": _correlation(stats.spearmanr),
    "rmse": sk.root_mean_squared_error,
}
FORMULAS = _FOR_CLASSES | _FOR_SCORES
LOWER_IS_BETTER = ("rmse",)


class _Scores(evaluate.Metric):
    """A local metric, since `evaluate.load` downloads a script and so fails offline."""

    def _info(self) -> Any:
        features = datasets.Features(dict.fromkeys(("predictions", "references"), datasets.Value("float64")))
        return evaluate.MetricInfo(description="", citation="", features=features, format="numpy")

    def _compute(self, predictions: Any, references: Any, names: Sequence[str]) -> dict[str, float]:
        return {
            name: float(FORMULAS[name](np.asarray(references), np.asarray(predictions))) for name in names
        }


def metric_names(schema: Schema, task_name: str | None, deciding: str | None = None) -> tuple[str, ...]:
    """The metrics to report, with the deciding one first."""
    classes = schema.label_names
    possible = [
        name for name in (_FOR_CLASSES if classes else _FOR_SCORES) if name != "f1" or len(classes or ()) == 2
    ]
    if deciding not in (None, *possible):
        raise UserError(f"--metric_name {deciding}: for these labels, choose among {', '.join(possible)}.")
    if task_name is not None:
        usual = (TASKS[task_name].deciding_metric, *TASKS[task_name].metrics)
    else:
        usual = ("macro_f1", "accuracy", "matthews_correlation") if classes else tuple(possible)
    return tuple(dict.fromkeys((deciding or usual[0], *usual)))


def predictions_of(logits: np.ndarray) -> np.ndarray:
    """Class ids, or scores where there is one output."""
    return logits[:, 0] if logits.shape[1] == 1 else logits.argmax(1)


def score(predictions: np.ndarray, labels: np.ndarray, names: Sequence[str]) -> dict[str, float]:
    # In memory, because runs that share a cache folder would otherwise share one file of predictions.
    return _Scores(keep_in_memory=True).compute(predictions=predictions, references=labels, names=names)


def score_classes(
    predictions: np.ndarray, labels: np.ndarray, classes: Sequence[str]
) -> dict[str, dict[str, float]]:
    columns = sk.precision_recall_fscore_support(
        labels, predictions, labels=range(len(classes)), zero_division=0
    )
    return {
        name: {"precision": float(precision), "recall": float(recall), "f1": float(f1), "rows": int(rows)}
        for name, precision, recall, f1, rows in zip(classes, *columns, strict=True)
    }


def score_baseline(train_labels: np.ndarray, labels: np.ndarray, names: Sequence[str]) -> dict[str, float]:
    """The scores of always answering the training rows' commonest class, or their mean score."""
    answer = train_labels.mean() if train_labels.dtype.kind == "f" else np.bincount(train_labels).argmax()
    return score(np.full(len(labels), answer), labels, names)


def describe(scores: dict[str, float]) -> str:
    return ", ".join(f"{name} {value:.4f}" for name, value in scores.items())
