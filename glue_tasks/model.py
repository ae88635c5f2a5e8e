"""Builds the model to train: backbone, LoRA adapter and Brownian patch."""

import logging
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

import brownne_hf
from brownne_hf.plugin import count_layers, record_on_save
from glue_tasks.adapter import add_adapter, read_start
from glue_tasks.backbone import load_backbone
from glue_tasks.data.examples import Schema
from glue_tasks.errors import UserError
from glue_tasks.head import TargetScale, output_layer
from glue_tasks.settings import TrainSettings

logger = logging.getLogger(__name__)

DEFAULT_MODEL = "FacebookAI/roberta-base"
_PAPER_LAYERS, _PAPER_DEPTH = (7, 10), 12


@dataclass(frozen=True)
class Built:
    model: Any
    tokenizer: Any
    scale: TargetScale
    """From the model's outputs to the user's scores; it changes nothing for classes."""
    settings: TrainSettings
    """With the defaults that depend on the model filled in."""


def build_model(settings: TrainSettings, schema: Schema, labels: np.ndarray) -> Built:
    """The same seed gives the same new weights, whatever the patch."""
    start = read_start(settings)
    if settings.model_name_or_path is None:
        name = start and start.config.base_model_name_or_path
        revision = settings.model_revision or (start and start.record and start.record.base_revision)
        settings = replace(settings, model_name_or_path=name or DEFAULT_MODEL, model_revision=revision)
    torch.manual_seed(settings.seed)
    backbone = load_backbone(str(settings.model_name_or_path), settings, schema)
    settings = _patch(backbone.model, replace(settings, max_length=backbone.tokenizer.model_max_length))
    model, kept_output = add_adapter(backbone, settings, start)
    record_on_save(model)

    scale = TargetScale()
    if schema.label_names is None:
        scale = TargetScale.fit(labels, output_layer(model))
        if kept_output:
            scale.inverse().fold_into(output_layer(model))
    lora = model.active_peft_config
    return Built(
        model, backbone.tokenizer, scale, replace(settings, lora_r=lora.r, lora_alpha=lora.lora_alpha)
    )


def _patch(model: Any, settings: TrainSettings) -> TrainSettings:
    if settings.layers == ("none",):
        logger.info("No patch: this is the baseline.")
        return settings
    base = settings.base or ("relu" if settings.task_name else "keep")
    stack = settings.stack or ("encoder" if model.config.is_encoder_decoder else None)
    try:
        words = settings.layers or _paper_layers(count_layers(model, stack))
        brownne_hf.patch(
            model,
            "all" if words == ("all",) else [int(word) for word in words],
            alpha=settings.alpha,
            n=settings.brownian_n,
            v=settings.brownian_v,
            # Left to its default, `patch` refuses to swap so many layers that the model would be ruined.
            base=settings.base if base == "relu" else base,
            stack=stack,
        )
    except ValueError as error:
        raise UserError(
            f"{error} (The flags are --layers, --stack and --base; `--layers none` skips the patch.)"
        ) from error
    logger.info(
        "Patch: %slayers %s, alpha %g, n %d, base %s (%s).",
        f"{stack} " if stack else "",
        " ".join(words),
        settings.alpha,
        settings.brownian_n,
        base,
        "ReLU replaces the activation" if base == "relu" else "noise on the model's own activation",
    )
    return replace(settings, layers=words, base=base, stack=stack)


def _paper_layers(depth: int) -> tuple[str, ...]:
    return tuple(str(layer) for layer in sorted({paper * depth // _PAPER_DEPTH for paper in _PAPER_LAYERS}))
