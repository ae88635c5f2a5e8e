"""Makes a sequence classifier's head read the mean of the tokens, and turns such a model into a stock one.

The head then reads `layer_norm(mean of the real tokens' final states)`, with no gain or bias, in place of the
first token's state. The norm is there because a stock layer can compute just that: with zero queries and
keys its attention is the mean, and if that dwarfs the residual, the layer's own norm does the rest.
ModernBERT has a plain mean of its own, which a field of its config turns on.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from .fold import check_merged
from .pooled import is_classifier, is_hooked, pooling_of, pools_natively, set_pooling
from .saving import Scope, mark, unmark
from .tree import unwrap

# The mean outweighs the residual by their product. Shrinking the residual, where growing the mean alone
# would do, keeps every value within fp16's range. Powers of two round nothing.
_SHRINK, _GROW = 1024, 64


@dataclass(frozen=True)
class _Paths:
    """`layers` from the backbone, and the others from one layer."""

    layers: str = "encoder.layer"
    value: str = "attention.self.value"
    attention_out: str = "attention.output.dense"
    last_norm: str = "output.LayerNorm"


# MPNet is absent: it adds one bias by distance to every layer's scores, so none can attend evenly.
_FAMILIES = {
    **dict.fromkeys(("bert", "roberta", "xlm-roberta", "electra"), _Paths()),
    "deberta-v2": _Paths(value="attention.self.value_proj"),
    "distilbert": _Paths("transformer.layer", "attention.v_lin", "attention.out_lin", "output_layer_norm"),
}


def can_pool_by_mean(model: nn.Module) -> bool:
    """Whether this is a `*ForSequenceClassification`, bare or wrapped, that `pool_by_mean` takes."""
    bare: Any = unwrap(model)[0]
    config = vars(bare).get("config")
    if not is_classifier(bare) or config is None or getattr(config, "is_decoder", False):
        return False
    # Some DeBERTas have a convolution after the first layer, which must then not be the last.
    if getattr(config, "conv_kernel_size", 0) and config.num_hidden_layers == 1:
        return False
    return pools_natively(bare) or config.model_type in _FAMILIES


def pool_by_mean(model: nn.Module) -> None:
    """From now on the head reads the mean of the tokens, and saving the model records that."""
    bare = unwrap(model)[0]
    if not can_pool_by_mean(model):
        raise ValueError(
            f"{type(bare).__name__} cannot pool by the mean. It must be a sequence classifier on an encoder "
            f"of one of these types: {', '.join(sorted([*_FAMILIES, 'modernbert']))}."
        )
    set_pooling(bare, "mean")
    mark(model, Scope.ADAPTERS)


def pools_by_mean(model: nn.Module) -> bool:
    """Whether the head reads the mean of the tokens."""
    return pooling_of(unwrap(model)[0]) == "mean"


def fold_pooling(model: nn.Module) -> None:
    """Turn a merged model that pools by the mean into a stock one with the same logits, in place.

    It gains a layer (ModernBERT needs none) and writes no more records. A patch stays, for `fold_patch`.
    A model that reads the first token is left as it is.
    """
    if not pools_by_mean(model):
        return
    check_merged(model, "pooling")
    bare: Any = unwrap(model)[0]
    if is_hooked(bare):
        _append_mean_layer(bare, _FAMILIES[bare.config.model_type])
        set_pooling(bare, None)
    unmark(model, Scope.EVERYTHING)


@torch.no_grad()
def _append_mean_layer(model: Any, paths: _Paths) -> None:
    layers = model.base_model.get_submodule(paths.layers)
    norm = layers[-1].get_submodule(paths.last_norm)
    with torch.device("meta"):
        layer = type(layers[-1])(model.config)
    layer.to_empty(device=norm.weight.device).to(norm.weight.dtype)
    for weight in layer.parameters():
        weight.zero_()
    for module in layer.modules():
        if isinstance(module, nn.LayerNorm):
            module.weight.fill_(1)
    layer.get_submodule(paths.value).weight.fill_diagonal_(_SHRINK)
    layer.get_submodule(paths.attention_out).weight.fill_diagonal_(_GROW)
    for weight in norm.parameters():
        weight /= _SHRINK
    layers.append(layer.train(layers[-1].training).requires_grad_(norm.weight.requires_grad))
    model.config.num_hidden_layers = len(layers)
