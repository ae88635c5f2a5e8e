"""Where each BERT-like family keeps the parts of one shared computation, and which models fit it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from peft.tuners.lora import Linear as LoraLinear
from torch import Tensor, nn


@dataclass(frozen=True)
class Layout:
    """Paths to modules: `layers` from the backbone, and the others from one layer."""

    head: Callable[[Any, Tensor], Tensor]
    """From the model and the first tokens' states, shaped (rows, 1, width), to logits."""
    layers: str = "encoder.layer"
    attention_dropout: str = "attention.self.dropout"
    qkv: tuple[str, ...] = ("attention.self.query", "attention.self.key", "attention.self.value")
    attention_out: str = "attention.output.dense"
    attention_out_dropout: str | None = "attention.output.dropout"
    attention_norm: str = "attention.output.LayerNorm"
    up: str = "intermediate.dense"
    activation: str = "intermediate.intermediate_act_fn"
    down: str = "output.dense"
    down_dropout: str = "output.dropout"
    norm: str = "output.LayerNorm"


_ROBERTA = Layout(head=lambda model, first: model.classifier(first))

LAYOUTS = {
    "RobertaForSequenceClassification": _ROBERTA,
    "XLMRobertaForSequenceClassification": _ROBERTA,
    "ElectraForSequenceClassification": _ROBERTA,
    "BertForSequenceClassification": replace(
        _ROBERTA, head=lambda model, first: model.classifier(model.dropout(model.bert.pooler(first)))
    ),
    "DistilBertForSequenceClassification": Layout(
        head=lambda model, first: model.classifier(model.dropout(model.pre_classifier(first[:, 0]).relu())),
        layers="transformer.layer",
        attention_dropout="attention.dropout",
        qkv=("attention.q_lin", "attention.k_lin", "attention.v_lin"),
        attention_out="attention.out_lin",
        attention_out_dropout=None,
        attention_norm="sa_layer_norm",
        up="ffn.lin1",
        activation="ffn.activation",
        down="ffn.lin2",
        down_dropout="ffn.dropout",
        norm="output_layer_norm",
    ),
}


def obstacle(model: Any, dtype: torch.dtype) -> str | None:
    """Why the fast path cannot run this transformers model, with or without LoRA; None if it can."""
    layout = LAYOUTS.get(type(model).__name__)
    if layout is None or getattr(model.config, "is_decoder", False):
        return "the fast path covers BERT, RoBERTa, XLM-R, DistilBERT and ELECTRA encoders"
    if dtype == torch.float16:
        return "the fast path runs in bf16 or fp32"
    layers = model.base_model.get_submodule(layout.layers)
    if any(weight.requires_grad and "lora_" not in name for name, weight in layers.named_parameters()):
        return "the fast path needs the encoder's own weights frozen"
    for layer in layers:
        for path in (*layout.qkv, layout.attention_out, layout.up, layout.down):
            if not _is_plain(layer.get_submodule(path)):
                return "the fast path covers plain LoRA, without --lora_dropout"
    return None


def _is_plain(linear: Any) -> bool:
    if type(linear) is not LoraLinear:
        return type(linear) is nn.Linear
    if linear.merged or linear.lora_variant or len(linear.active_adapters) != 1:
        return False
    name = linear.active_adapters[0]
    return isinstance(linear.lora_dropout[name], nn.Identity) and linear.lora_B[name].bias is None
