"""Starts a new head as a probe: a linear model of the frozen features (Kumar et al., 2022).

A random head sends gradients that distort good features before it has learned to read them. A probe is
already a fair model, so LoRA only has to improve the features, and the head stays as it is.
"""

import numpy as np
import torch
from torch.nn import functional as F

from brownne_hf.text.data.examples import Examples
from brownne_hf.text.model.encoding import Encoded, encode
from brownne_hf.text.model.head import output_layer
from brownne_hf.text.model.trainee import Trainee
from brownne_hf.text.training.linear import fit_linear


def start_as_probe(trainee: Trainee, encoded: Encoded, targets: np.ndarray) -> None:
    network, objective = trainee.network, trainee.objective
    layer = output_layer(network.model)
    features = torch.from_numpy(network.features(encoded))
    centre = features.mean(0) if layer.bias is not None else torch.zeros(features.shape[1])
    size = (features - centre).square().sum(1).mean().sqrt().clamp(min=1e-6)
    names = None
    if objective.classes is not None and not encoded.pairs:
        texts = [name.replace("_", " ") for name in objective.classes]
        names = torch.from_numpy(network.features(encode(Examples((texts,), None), network.tokenizer)))
        names = F.normalize(names - names.mean(0))
    weight, bias = network.hardware.on_main(
        lambda: fit_linear(objective, (features - centre) / size, targets, names, bias=layer.bias is not None)
    )
    layer.weight.data.copy_(weight.T / size)
    if layer.bias is not None:
        layer.bias.data.copy_(bias - centre @ weight / size)
