"""Starts a new head as a probe: a linear model of the frozen features (Kumar et al., 2022).

A random head sends gradients that distort good features before it has learned to read them. A probe is
already a fair model, so the head stays as it is, and LoRA only has to improve the features.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from brownne_hf.text.data.examples import Examples
from brownne_hf.text.model.encoding import encode
from brownne_hf.text.model.head import output_layer
from brownne_hf.text.model.network import Network
from brownne_hf.text.training.learner import Learner
from brownne_hf.text.training.linear import Problem, evenly

_MOST_ROWS, _GAUGED_ROWS = 10_000, 100
# Where the rows' features barely differ, magnifying that would also magnify the first step of LoRA.
_LEAST_SPREAD = 0.1
# Training spreads the outputs on its own rows, and new rows bear out only a little of that.
_OVERCONFIDENCE = 0.8


def start_as_probe(learner: Learner) -> float | None:
    """Set the output layer. Returns what `temperature` needs later, where there are probabilities."""
    network, objective, layer = learner.network, learner.objective, output_layer(learner.network.model)
    rows = evenly(objective, learner.targets, _MOST_ROWS)
    features = torch.from_numpy(network.features(learner.encoded.take(rows)))
    centre = features.mean(0) * (layer.bias is not None)
    spread, extent = (_norm(features - middle) for middle in (centre, features.mean(1, keepdim=True)))
    size = max(spread, _LEAST_SPREAD * extent, 1e-6)
    names = None if objective.classes is None or learner.encoded.pairs else _names(network, objective.classes)
    weights = (
        objective.balance(learner.targets) if learner.plan.class_weight == "balanced" else learner.weighting
    )
    given = (features - centre) / size, learner.targets[rows], weights[rows], names
    model = network.hardware.on_main(Problem(objective, *given, layer.bias is not None).solve)

    layer.weight.data.copy_(model.weight.T / size)
    if layer.bias is not None:
        layer.bias.data.copy_(model.bias - centre @ model.weight / size)
    if objective.classes is None:
        return None
    return model.temperature / _spread(learner) ** _OVERCONFIDENCE


def temperature(learner: Learner, from_probe: float) -> float:
    """What to divide the trained outputs by: the probe's temperature, raised as they have spread."""
    return from_probe * _spread(learner) ** _OVERCONFIDENCE


def _names(network: Network, classes: tuple[str, ...]) -> Tensor:
    texts = Examples(([name.replace("_", " ") for name in classes],), None)
    features = torch.from_numpy(network.features(encode(texts, network.tokenizer)))
    return F.normalize(features - features.mean(0))


def _spread(learner: Learner) -> float:
    rows = np.arange(0, len(learner.encoded), 1 + len(learner.encoded) // _GAUGED_ROWS)
    return float(learner.network.outputs(learner.encoded.take(rows)).var(1).mean()) ** 0.5 or 1.0


def _norm(rows: Tensor) -> float:
    return float(rows.square().sum(1).mean().sqrt())
