"""The classifier's last layer: finding it, carrying it over to new labels, and scaling its scores."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn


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


def head_modules(model: Any) -> dict[str, nn.Module]:
    """All that runs after the last layer: a pooler, and whatever lies outside the pretrained model."""
    pooler = getattr(model.base_model, "pooler", None) or nn.Identity()
    inner = {*model.base_model.modules()} - {*pooler.modules()}
    return {name: module for name, module in model.named_modules() if module not in inner}


@torch.no_grad()
def pass_through(model: Any) -> set[str]:
    """Make the head's hidden layer, if it has one, hand on its input almost unchanged. Returns its name."""
    output = output_layer(model)
    linears = {name: m for name, m in head_modules(model).items() if isinstance(m, nn.Linear)}
    hidden = {name: m for name, m in linears.items() if m is not output and m.in_features == m.out_features}
    for name, layer in hidden.items():
        # Small values stay where tanh and GELU are straight. DistilBERT's ReLU needs them positive too.
        layer.weight.zero_().fill_diagonal_(0.1)
        if layer.bias is not None:
            layer.bias.fill_(0.5 * (name == "pre_classifier"))
    return set(hidden)


def label_order(old_labels: Sequence[str] | None, labels: Sequence[str]) -> list[int] | None:
    """Where each of `labels` stands among `old_labels`; None unless those are just the same ones."""
    old, new = list(old_labels or ()), list(labels)
    if sorted(old) != sorted(new):
        old, new = [name.casefold() for name in old], [name.casefold() for name in new]
    return [old.index(name) for name in new] if sorted(old) == sorted(set(new)) == sorted(new) else None


@torch.no_grad()
def realign(layer: nn.Linear, order: list[int] | None) -> bool:
    """Put a trained output layer in a new order. With none it is wiped, to be drawn afresh."""
    for weight in layer.parameters():
        weight.copy_(torch.zeros_like(weight) if order is None else weight[order])
    return order is not None


@dataclass(frozen=True)
class TargetScale:
    """Regression trains on `(score - centre) / spread`, so that one recipe suits scores of any size.

    The saved model has the scale folded into its last layer, and predicts the scores themselves.
    """

    centre: float = 0.0
    spread: float = 1.0

    def within_reach(self, layer: nn.Linear) -> "TargetScale":
        """A layer with no bias cannot add a centre."""
        return self if layer.bias is not None else TargetScale(0.0, math.hypot(self.centre, self.spread))

    def inverse(self) -> "TargetScale":
        return TargetScale(-self.centre / self.spread, 1 / self.spread)

    def apply(self, values: np.ndarray) -> np.ndarray:
        """From the trained scale to the user's."""
        return values if self == TargetScale() else values * self.spread + self.centre

    @torch.no_grad()
    def fold_into(self, layer: nn.Linear) -> None:
        """Make `layer` compute `apply` of what it did."""
        layer.weight.mul_(self.spread)
        if layer.bias is not None:
            layer.bias.mul_(self.spread).add_(self.centre)
