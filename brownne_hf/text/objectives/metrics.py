"""Formulas that objectives share. scikit-learn is slow to import, so that waits for the first score."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from brownne_hf.text.objectives.base import Metric

_CALIBRATION_BINS = 10


def scikit_metric(function: str, **keywords: Any) -> Metric:
    def score(true: np.ndarray, predicted: np.ndarray) -> float:
        from sklearn import metrics

        return getattr(metrics, function)(true, predicted, **keywords)

    return Metric(score)


ACCURACY = scikit_metric("accuracy_score")
MACRO_F1 = scikit_metric("f1_score", average="macro", zero_division=0)


def calibration_scores(log_losses: np.ndarray, confidence: np.ndarray, right: np.ndarray) -> dict[str, float]:
    """The error is the gap between confidence and accuracy in ten equal bins, weighted by their sizes."""
    bins = np.minimum(confidence * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).astype(int)
    gaps = np.bincount(bins.ravel(), (confidence - right).ravel())
    return {"log_loss": float(log_losses.mean()), "calibration_error": float(abs(gaps).sum() / right.size)}


def describe(scores: Mapping[str, float]) -> str:
    return ", ".join(f"{name} {value:.4f}" for name, value in scores.items())
