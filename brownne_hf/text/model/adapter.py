"""Puts LoRA on a pretrained model: a new adapter, or one that starts from another."""

import copy
import logging
from typing import Any

from peft import LoraConfig, get_peft_model, get_peft_model_state_dict, set_peft_model_state_dict
from transformers.pytorch_utils import Conv1D

from brownne_hf.errors import UserError, first_line, setting
from brownne_hf.text.model.head import label_order, output_layer_name
from brownne_hf.text.model.origin import Origin, StoredAdapter
from brownne_hf.text.plan import Plan

logger = logging.getLogger(__name__)

# Attention's query and value, under each of their names; a fused matrix stands for both.
_QUERY_AND_VALUE = (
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


def add_adapter(origin: Origin, plan: Plan, head: set[str]) -> Any:
    """The PEFT model. The modules in `head` are trained in full."""
    model, stored = origin.backbone.model, origin.adapter
    output = f"base_model.model.{output_layer_name(model)}."
    config = copy.deepcopy(stored.config) if stored else new_config(model, plan)
    config.modules_to_save = sorted({*head, *(config.modules_to_save or ())})
    config.task_type, config.inference_mode = "SEQ_CLS", False
    config.base_model_name_or_path, config.revision = model.name_or_path, None
    config.lora_dropout = plan.lora_dropout
    try:
        adapted = get_peft_model(model, config, revision=origin.backbone.revision)
    except ValueError as error:
        raise UserError(
            f"LoRA does not fit {type(model).__name__}: {first_line(error)[:300]} "
            f"Check `{'init_adapter' if stored else 'lora_target_modules'}`."
        ) from error
    if stored:
        _load_stored(adapted, stored, output)
    return adapted


def new_config(model: Any, plan: Plan) -> LoraConfig:
    modules = {name.rpartition(".")[2]: module for name, module in model.base_model.named_modules()}
    targets = plan.lora_target_modules
    if targets == ("query-value",):
        targets = next((names for names in _QUERY_AND_VALUE if modules.keys() >= set(names)), _EVERY_LINEAR)
    elif targets != _EVERY_LINEAR:
        names = [f".{name}" for name, _ in model.named_modules()]
        # PEFT is content when any one target matches.
        if absent := [target for target in targets if not any(name.endswith(f".{target}") for name in names)]:
            raise UserError(f"`lora_target_modules`: {type(model).__name__} has no layer named {absent[0]}.")
    return LoraConfig(
        task_type="SEQ_CLS",
        r=plan.lora_r,
        lora_alpha=plan.lora_alpha,
        target_modules=targets[0] if targets == _EVERY_LINEAR else set(targets),
        fan_in_fan_out=any(isinstance(module, Conv1D) for module in modules.values()),
    )


def _load_stored(model: Any, stored: StoredAdapter, output: str) -> None:
    """Take every stored weight, but the output layer's only if that has the same labels."""
    own = get_peft_model_state_dict(model, save_embedding_layers=False)
    order = label_order(stored.labels, list(model.config.id2label.values()))
    weights = {
        key: weight[order] if key.startswith(output) else weight
        for key, weight in stored.weights.items()
        if order is not None or not key.startswith(output)
    }
    for key in sorted(weights.keys() | {key for key in own if "lora_" in key}):
        if key not in own or key not in weights or own[key].shape != weights[key].shape:
            raise UserError(
                f"{setting('init_adapter', stored.name)} does not fit {model.get_base_model().name_or_path} "
                f"at {key}. Name the model that it was made for as `model_name_or_path`."
            )
    set_peft_model_state_dict(model, own | weights)
    logger.info("Starting from %s, with %s output layer.", stored.name, "a new" if order is None else "its")
