"""The classifier's last layer: finding it, carrying it over to new labels, and scaling its scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn


def output_layer_name(model: Any) -> str:
    """The last linear layer with an output for each label. Under PEFT, that is the trained copy."""
    return [
        name
        for name, module in model.named_modules()
        if isinstance(module, nn.Linear) and module.out_features == model.config.num_labels
        if "lora_" not in name and "original_module" not in name
    ][-1]


def output_layer(model: Any) -> Any:
    return model.get_submodule(output_layer_name(model))


def carry_over(rows: Tensor, old_labels: Sequence[str] | None, labels: Sequence[str]) -> Tensor | None:
    """An old output layer's weight or bias in the order of `labels`; None unless it has just those labels."""
    old, new = list(old_labels or ()), list(labels)
    if sorted(old) != sorted(new):
        old, new = [name.casefold() for name in old], [name.casefold() for name in new]
    if sorted(old) != sorted(new) or len(set(new)) != len(rows):
        return None
    return rows[[old.index(name) for name in new]]


@dataclass(frozen=True)
class TargetScale:
    """Regression trains on `(score - centre) / spread`, so that one recipe suits scores of any size.

    The saved model has the scale folded into its last layer, and predicts the scores themselves.
    """

    centre: float = 0.0
    spread: float = 1.0

    @classmethod
    def fit(cls, scores: np.ndarray, layer: nn.Linear) -> "TargetScale":
        scores = scores.astype(np.float64)
        centre = 0.0 if layer.bias is None else float(scores.mean())
        return cls(centre, float(np.sqrt(np.mean((scores - centre) ** 2))) or 1.0)

    def inverse(self) -> "TargetScale":
        return TargetScale(-self.centre / self.spread, 1 / self.spread)

    def apply(self, values: np.ndarray) -> np.ndarray:
        """From the trained scale to the user's."""
        return values * self.spread + self.centre

    @torch.no_grad()
    def fold_into(self, layer: nn.Linear) -> None:
        """Make `layer` compute `apply` of what it did."""
        layer.weight.mul_(self.spread)
        if layer.bias is not None:
            layer.bias.mul_(self.spread).add_(self.centre)
