"""Builds the model to train: backbone, LoRA adapter and Brownian patch."""

import logging
import math
import zlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

import brownne_hf
from brownne_hf.errors import UserError
from brownne_hf.plugin import count_layers, record_on_save
from brownne_hf.text.data.examples import Schema
from brownne_hf.text.model.adapter import Start, add_adapter, read_start
from brownne_hf.text.model.backbone import Backbone, load_backbone
from brownne_hf.text.model.head import TargetScale, output_layer
from brownne_hf.text.options import TrainSettings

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
    new_matrices: dict[str, Tensor]
    """The trainable matrices that start at random."""

    def draw_weights(self, seed: int) -> None:
        """Start the new matrices afresh. One loaded model can so stand in for a run under any seed."""
        deviation = getattr(self.model.config, "initializer_range", 0.02)
        for name, matrix in self.new_matrices.items():
            generator = torch.Generator().manual_seed(zlib.crc32(name.encode(), seed))
            drawn = torch.empty(matrix.shape)
            if "lora_A" in name:  # As PEFT draws it.
                nn.init.kaiming_uniform_(drawn, a=math.sqrt(5), generator=generator)
            else:
                drawn.normal_(std=deviation, generator=generator)
            matrix.data.copy_(drawn)


def build_model(settings: TrainSettings, schema: Schema, labels: np.ndarray) -> Built:
    """The same seed gives the same new weights, whatever the patch."""
    start = read_start(settings)
    if settings.model_name_or_path is None:
        name = start and start.config.base_model_name_or_path
        revision = settings.model_revision or (start.record.base_revision if start and start.record else None)
        settings = replace(settings, model_name_or_path=name or DEFAULT_MODEL, model_revision=revision)
    torch.manual_seed(0)  # Only `draw_weights` depends on the seed.
    backbone = load_backbone(str(settings.model_name_or_path), settings, schema)
    settings = patch_model(backbone.model, replace(settings, max_length=backbone.tokenizer.model_max_length))
    model, kept_output = add_adapter(backbone, settings, start)
    record_on_save(model)

    scale = TargetScale()
    if schema.label_names is None:
        scale = TargetScale.fit(labels, output_layer(model))
        if kept_output:
            scale.inverse().fold_into(output_layer(model))
    lora = model.active_peft_config
    settings = replace(settings, lora_r=lora.r, lora_alpha=lora.lora_alpha)
    new = _new_matrices(model, backbone, start, kept_output)
    built = Built(model, backbone.tokenizer, scale, settings, new)
    built.draw_weights(settings.seed)
    return built


def _new_matrices(
    model: Any, backbone: Backbone, start: Start | None, kept_output: bool
) -> dict[str, Tensor]:
    output = output_layer(model).weight

    def is_new(name: str, weight: Tensor) -> bool:
        if weight is output:
            return not kept_output
        if "lora_" in name:
            return start is None and "lora_A" in name
        stored = name.replace(".modules_to_save.default", "")
        lacking = stored.removeprefix("base_model.model.") in backbone.new_weights
        return lacking and (start is None or stored not in start.weights)

    weights = model.named_parameters()
    return {name: w for name, w in weights if w.requires_grad and w.ndim > 1 and is_new(name, w)}


def patch_model(model: Any, settings: TrainSettings) -> TrainSettings:
    """Patch as the flags say, and return them with the patch's defaults filled in."""
    if settings.layers == ("none",):
        return settings
    if not settings.layers and hasattr(model.config, "num_hidden_groups"):
        settings = replace(settings, layers=("all",))  # ALBERT runs one layer many times: all or none.
    base = settings.base or "keep"
    stack = settings.stack or ("encoder" if model.config.is_encoder_decoder else None)
    try:
        words = settings.layers or paper_layers(count_layers(model, stack))
        brownne_hf.patch(
            model,
            "all" if words == ("all",) else [int(word) for word in words],
            alpha=settings.alpha,
            n=settings.brownian_n,
            v=settings.brownian_v,
            base=base,
            stack=stack,
        )
    except ValueError as error:
        raise UserError(
            f"{error} (The flags are --layers, --stack and --base; `--layers none` skips the patch.)"
        ) from error
    return replace(settings, layers=words, base=base, stack=stack)


def describe_patch(settings: TrainSettings) -> None:
    if settings.layers == ("none",):
        logger.info("No patch: this is the baseline.")
        return
    logger.info(
        "Patch: %slayers %s, alpha %g, n %d, base %s (%s).",
        f"{settings.stack} " if settings.stack else "",
        " ".join(settings.layers),
        settings.alpha,
        settings.brownian_n,
        settings.base,
        "ReLU replaces the activation" if settings.base == "relu" else "noise on the model's own activation",
    )


def paper_layers(depth: int) -> tuple[str, ...]:
    return tuple(str(layer) for layer in sorted({paper * depth // _PAPER_DEPTH for paper in _PAPER_LAYERS}))
