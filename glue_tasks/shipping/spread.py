"""How far the Brownian noise moves a model's answers."""

from typing import Any

import numpy as np
from scipy.special import softmax

import brownne_hf
from brownne_hf.text.data.examples import Schema
from brownne_hf.text.model.classifier import Classifier
from brownne_hf.text.model.encoding import Encoded


def spread_columns(
    classifier: Classifier, encoded: Encoded, quiet_logits: np.ndarray, schema: Schema, samples: int
) -> dict[str, list[Any]]:
    """The deviation of each probability or score over noisy passes, and how often the class holds."""

    def answers(logits: np.ndarray) -> np.ndarray:
        wide = logits.astype(np.float64)
        return wide if schema.label_names is None else softmax(wide, axis=1)

    # Sums of distances from the quiet answer keep their digits, and their size does not grow with `samples`.
    quiet = answers(quiet_logits)
    total, squares, same = np.zeros_like(quiet), np.zeros_like(quiet), np.zeros(len(quiet))
    with brownne_hf.sampling(classifier.model):
        for _ in range(samples):
            logits = classifier.logits(encoded)
            distance = answers(logits) - quiet
            total += distance
            squares += distance**2
            same += logits.argmax(1) == quiet_logits.argmax(1)
    deviations = np.sqrt(np.maximum(squares - total**2 / samples, 0) / (samples - 1))

    if schema.label_names is None:
        columns = {"std": deviations[:, 0]}
    else:
        columns = {"agreement": same / samples}
        columns |= {
            f"std_{name}": column for name, column in zip(schema.label_names, deviations.T, strict=True)
        }
    return {name: [float(f"{value:.4g}") for value in column] for name, column in columns.items()}
