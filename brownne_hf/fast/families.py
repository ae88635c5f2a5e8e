"""Where each family of models keeps the parts of the shared computation."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from .geometry import Geometry, absolute, bucketed, rotary


@dataclass(frozen=True)
class Family:
    """The defaults are RoBERTa's. Strings are paths to modules, and None means that there is none."""

    head: Callable[[Any, Tensor], Tensor] = lambda model, pooled: model.classifier(pooled)
    """From the model and the pooled states, shaped (rows, 1, width), to logits."""
    geometry: Callable[..., Geometry] = absolute
    embedded: tuple[str, ...] = ("input_ids", "position_ids", "token_type_ids")
    """What the embeddings take."""
    pre_norm: bool = False
    """Whether each half of a layer normalises its input, and not its sum with the residual."""
    gated: bool = False
    """Whether the second half of `up`'s output multiplies the activation of the first."""

    # From the backbone.
    embedding_dropout: str = "embeddings.dropout"
    layers: str = "encoder.layer"
    final_norm: str | None = None

    # From one layer.
    qkv: tuple[str, ...] = ("attention.self.query", "attention.self.key", "attention.self.value")
    attention_dropout: str = "attention.self.dropout"
    attention_out: str = "attention.output.dense"
    attention_out_dropout: str | None = "attention.output.dropout"
    attention_norm: str = "attention.output.LayerNorm"
    up: str = "intermediate.dense"
    activation: str = "intermediate.intermediate_act_fn"
    activation_dropout: str | None = None
    down: str = "output.dense"
    down_dropout: str | None = "output.dropout"
    norm: str = "output.LayerNorm"

    def linears(self, backbone: Any) -> list[Any]:
        """Every layer's linear layers, with any LoRA around them."""
        paths = (*self.qkv, self.attention_out, self.up, self.down)
        return [layer.get_submodule(path) for layer in backbone.get_submodule(self.layers) for path in paths]


_ROBERTA = Family()

FAMILIES = {
    "Roberta": _ROBERTA,
    "XLMRoberta": _ROBERTA,
    "Electra": _ROBERTA,
    "Bert": replace(
        _ROBERTA, head=lambda model, pooled: model.classifier(model.dropout(model.bert.pooler(pooled)))
    ),
    "DistilBert": Family(
        head=lambda model, pooled: model.classifier(model.dropout(model.pre_classifier(pooled[:, 0]).relu())),
        embedded=("input_ids", "position_ids"),
        layers="transformer.layer",
        qkv=("attention.q_lin", "attention.k_lin", "attention.v_lin"),
        attention_dropout="attention.dropout",
        attention_out="attention.out_lin",
        attention_out_dropout=None,
        attention_norm="sa_layer_norm",
        up="ffn.lin1",
        activation="ffn.activation",
        down="ffn.lin2",
        down_dropout="ffn.dropout",
        norm="output_layer_norm",
    ),
    "MPNet": Family(
        geometry=bucketed,
        embedded=("input_ids", "position_ids"),
        qkv=("attention.attn.q", "attention.attn.k", "attention.attn.v"),
        attention_dropout="attention.attn.dropout",
        attention_out="attention.attn.o",
        attention_out_dropout="attention.dropout",
        attention_norm="attention.LayerNorm",
    ),
    "ModernBert": Family(
        head=lambda model, pooled: model.classifier(model.drop(model.head(pooled[:, 0]))),
        geometry=rotary,
        embedded=("input_ids",),
        pre_norm=True,
        gated=True,
        embedding_dropout="embeddings.drop",
        layers="layers",
        final_norm="final_norm",
        qkv=("attn.Wqkv",),
        attention_dropout="attn",
        attention_out="attn.Wo",
        attention_out_dropout="attn.out_drop",
        attention_norm="attn_norm",
        up="mlp.Wi",
        activation="mlp.act",
        activation_dropout="mlp.drop",
        down="mlp.Wo",
        down_dropout=None,
        norm="mlp_norm",
    ),
}


def family_of(model: Any) -> Family | None:
    """Only transformers' own classes have one: another of the same name may compute anything."""
    name, suffix, _ = type(model).__name__.partition("ForSequenceClassification")
    is_stock = type(model).__module__.startswith("transformers.models.")
    return FAMILIES.get(name) if suffix and is_stock else None
