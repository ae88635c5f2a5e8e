"""Loads a pretrained model with a head for the user's labels, and its tokenizer."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer

from brownne_hf.errors import UserError, first_line
from brownne_hf.text.data.examples import Schema
from brownne_hf.text.model.head import carry_over, output_layer_name
from brownne_hf.text.options import TrainSettings

_TASK_LENGTH = 128
_LONGEST_DEFAULT = 512
_DROPOUT_FIELD = re.compile("dropout|pdrop")


@dataclass(frozen=True)
class Backbone:
    model: Any
    tokenizer: Any
    own_modules: tuple[str, ...]
    """The head and whatever else the checkpoint lacked: trained in full, and saved with the adapter."""
    kept_output: bool
    """Whether the checkpoint had been trained on the same labels."""
    new_weights: frozenset[str]
    """The names of the weights that the checkpoint lacked."""


def output_names(schema: Schema) -> tuple[str, ...]:
    """A regression's one output is named after its column."""
    return schema.label_names or (schema.label_column,)


def load_backbone(name: str, settings: TrainSettings, schema: Schema) -> Backbone:
    """In fp32, whatever the checkpoint stores."""
    if (Path(name) / "adapter_config.json").exists() and not (Path(name) / "config.json").exists():
        raise UserError(f"--model_name_or_path {name}: that is an adapter. Pass it as --init_adapter.")
    labels = output_names(schema)
    try:
        config = AutoConfig.from_pretrained(name, revision=settings.model_revision)
        tokenizer = AutoTokenizer.from_pretrained(name, revision=settings.model_revision)
        old_labels = [label for _, label in sorted(config.id2label.items())]
        _configure(config, settings, labels, regression=schema.label_names is None)
        _agree_on_padding(config, tokenizer)
        model, report = AutoModelForSequenceClassification.from_pretrained(
            name,
            config=config,
            revision=settings.model_revision,
            dtype=torch.float32,
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
    except (OSError, ValueError) as error:
        reason = first_line(error)
        raise UserError(f"--model_name_or_path {name} did not load as a text classifier: {reason}") from error
    tokenizer.model_max_length = _max_length(model, tokenizer, settings, pair=len(schema.text_columns) == 2)

    output = output_layer_name(model)
    fresh = {*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}
    kept = f"{output}.weight" not in fresh and _realign(
        model.get_submodule(output), old_labels, labels, config
    )
    keys = fresh & dict(model.named_parameters()).keys() | {f"{output}.weight"}
    backbone = f"{model.base_model_prefix}."
    modules = {key.rpartition(".")[0] if key.startswith(backbone) else key.partition(".")[0] for key in keys}
    return Backbone(model, tokenizer, tuple(sorted(modules)), kept, frozenset(fresh))


def _configure(config: Any, settings: TrainSettings, labels: Sequence[str], *, regression: bool) -> None:
    config.id2label = dict(enumerate(labels))
    config.label2id = {label: index for index, label in enumerate(labels)}
    config.problem_type = "regression" if regression else "single_label_classification"
    text = config.get_text_config()
    if hasattr(text, "use_cache"):
        text.use_cache = False
    if settings.dropout is not None:
        for field in dropout_fields(text):
            setattr(text, field, settings.dropout)


def dropout_fields(text_config: Any) -> list[str]:
    """What --dropout sets."""
    fields = text_config.to_dict().items()
    return [field for field, value in fields if _DROPOUT_FIELD.search(field) and type(value) in (int, float)]


def _agree_on_padding(config: Any, tokenizer: Any) -> None:
    """A decoder reads its last token that is not the config's pad token, so the two must name the same."""
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token or tokenizer.unk_token
    config.get_text_config().pad_token_id = tokenizer.pad_token_id
    # Padding on the left would shift absolute positions; only XLNet's head needs it.
    tokenizer.padding_side = "left" if getattr(config, "summary_type", None) == "last" else "right"


def _max_length(model: Any, tokenizer: Any, settings: TrainSettings, *, pair: bool) -> int:
    limit = getattr(model.config.get_text_config(), "max_position_embeddings", None) or -1
    for name, module in model.named_modules():
        if name.endswith("position_embeddings") and getattr(module, "padding_idx", None) is not None:
            limit -= module.padding_idx + 1  # RoBERTa counts positions from there.
    if settings.max_length is None:
        usual = _TASK_LENGTH if settings.task_name else _LONGEST_DEFAULT
        return min(length for length in (usual, limit, tokenizer.model_max_length) if length > 0)
    least = tokenizer.num_special_tokens_to_add(pair) + 1 + pair
    if settings.max_length < least or 0 < limit < settings.max_length:
        allowed = f"{least} to {limit}" if limit > 0 else f"at least {least}"
        raise UserError(f"--max_length {settings.max_length}: this model reads {allowed} tokens.")
    return settings.max_length


@torch.no_grad()
def _realign(layer: Any, old_labels: Sequence[str], labels: Sequence[str], config: Any) -> bool:
    """Put a trained output layer in the order of `labels`, or start it afresh if it knows other ones."""
    for weight in layer.parameters():
        carried = carry_over(weight, old_labels, labels)
        if carried is not None:
            weight.copy_(carried)
        elif weight.ndim == 2:
            weight.normal_(std=getattr(config, "initializer_range", 0.02))
        else:
            weight.zero_()
    return carried is not None
