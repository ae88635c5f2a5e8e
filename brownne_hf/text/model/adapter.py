"""Puts LoRA on a backbone: a new adapter, or one that starts from another."""

import copy
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from peft import LoraConfig, get_peft_model, get_peft_model_state_dict, set_peft_model_state_dict
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor
from transformers.pytorch_utils import Conv1D
from transformers.utils import cached_file

from brownne_hf.errors import UserError, first_line
from brownne_hf.plugin import Record, read_adapter
from brownne_hf.text.model.backbone import Backbone
from brownne_hf.text.model.head import carry_over, output_layer_name
from brownne_hf.text.options import ModelSettings

logger = logging.getLogger(__name__)

# Attention's query and value, under each of their names; a fused matrix stands for both.
_TARGETS = (
    ("query", "value"),
    ("q_proj", "v_proj"),
    ("q_lin", "v_lin"),
    ("query_proj", "value_proj"),
    ("q", "v"),
    ("Wqkv",),
    ("c_attn",),
    ("qkv_proj",),
    ("query_key_value",),
    ("in_proj",),
)
_EVERY_LINEAR = ("all-linear",)


@dataclass(frozen=True)
class Start:
    """The adapter that --init_adapter names."""

    name: str
    config: Any
    record: Record | None
    weights: dict[str, Tensor]


def read_start(settings: ModelSettings) -> Start | None:
    name = settings.init_adapter
    if name is None:
        return None
    try:
        config, record = read_adapter(name)
        weights = load_file(cached_file(name, "adapter_model.safetensors"))
    except (OSError, ValueError, SafetensorError) as error:
        raise UserError(f"--init_adapter {name} did not load: {first_line(error)}") from error
    if type(config) is not LoraConfig:
        raise UserError(f"--init_adapter {name} is a {config.peft_type.value} adapter; it must be LoRA.")
    fixed = {
        "lora_r": (settings.lora_r, config.r),
        "lora_alpha": (settings.lora_alpha, config.lora_alpha),
        "lora_target_modules": (_as_peft_takes(settings.lora_target_modules), config.target_modules),
    }
    for flag, (asked, stored) in fixed.items():
        if asked and asked != stored:
            raise UserError(f"--{flag} {asked} differs from {stored} in --init_adapter {name}. Leave it out.")
    return Start(name, config, record, weights)


def add_adapter(backbone: Backbone, settings: ModelSettings, start: Start | None) -> tuple[Any, bool]:
    """The PEFT model, and whether its output layer was already trained on these labels."""
    model = backbone.model
    output = f"base_model.model.{output_layer_name(model)}."
    config = new_config(model, settings) if start is None else copy.deepcopy(start.config)
    config.modules_to_save = sorted({*backbone.own_modules, *(config.modules_to_save or ())})
    config.task_type, config.inference_mode = "SEQ_CLS", False
    config.base_model_name_or_path, config.revision = model.name_or_path, None
    config.lora_dropout = settings.lora_dropout
    try:
        adapted = get_peft_model(model, config, revision=settings.model_revision)
    except ValueError as error:
        raise UserError(
            f"LoRA does not fit {type(model).__name__}: {first_line(error)[:300]} "
            f"Check {'--lora_target_modules' if start is None else '--init_adapter'}."
        ) from error
    if start is None:
        return adapted, backbone.kept_output
    labels = [model.config.id2label[index] for index in range(model.config.num_labels)]
    return adapted, _load_start(adapted, start, output, labels) or backbone.kept_output


def new_config(model: Any, settings: ModelSettings) -> LoraConfig:
    modules = {name.rpartition(".")[2]: module for name, module in model.base_model.named_modules()}
    usual = next((names for names in _TARGETS if modules.keys() >= set(names)), _EVERY_LINEAR)
    targets = settings.lora_target_modules or usual
    if targets != _EVERY_LINEAR:
        names = [f".{name}" for name, _ in model.named_modules()]
        # PEFT is content when any one target matches.
        if absent := [target for target in targets if not any(name.endswith(f".{target}") for name in names)]:
            raise UserError(f"--lora_target_modules: {type(model).__name__} has no layer named {absent[0]}.")
    return LoraConfig(
        task_type="SEQ_CLS",
        r=settings.lora_r or 8,
        lora_alpha=settings.lora_alpha or 16,
        target_modules=_as_peft_takes(targets),
        fan_in_fan_out=any(isinstance(module, Conv1D) for module in modules.values()),
    )


def _as_peft_takes(targets: tuple[str, ...]) -> set[str] | str:
    return targets[0] if targets == _EVERY_LINEAR else set(targets)


def _load_start(model: Any, start: Start, output: str, labels: Sequence[str]) -> bool:
    """Take every weight of the start, but its output layer only if that has the same labels."""
    own = get_peft_model_state_dict(model, save_embedding_layers=False)
    weights = dict(start.weights)
    old_labels = start.record.labels if start.record else None
    kept = False
    for key in [key for key in weights if key.startswith(output)]:
        carried = carry_over(weights.pop(key), old_labels, labels)
        if kept := carried is not None:
            weights[key] = carried
    for key in sorted(weights.keys() | {key for key in own if "lora_" in key}):
        if key not in own or key not in weights or own[key].shape != weights[key].shape:
            raise UserError(
                f"--init_adapter {start.name} does not fit {model.get_base_model().name_or_path} at {key}. "
                f"It was made for {start.config.base_model_name_or_path}; pass that as --model_name_or_path."
            )
    set_peft_model_state_dict(model, own | weights)
    logger.info("Starting from %s, with %s output layer.", start.name, "its" if kept else "a new")
    return kept
