"""Finds the model that a config belongs to, for a config that is written by a call of its own.

A config cannot point at its model: whatever it holds is copied, compared and written out. So the models
that we meet are remembered, weakly, and asked.
"""

import gc
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from torch import nn

from .tree import has_adapter_layers, is_pretrained

known: weakref.WeakSet[nn.Module] = weakref.WeakSet()


def owner_of(config: Any, is_recorded: Callable[[nn.Module], bool]) -> nn.Module | None:
    """The recorded model that holds `config`, if there is one."""
    if len(_holders(config, is_recorded)) > 1:
        gc.collect()  # An earlier model of a loop may be garbage by now.
    holders = _holders(config, is_recorded)
    if len(holders) > 1 or (holders and hasattr(config, "peft_type") and not _adapts(holders[0], config)):
        raise ValueError(
            f"brownne_hf cannot tell which model this {type(config).__name__} belongs to, and so which patch "
            "to save in it: several models share it, or only a part of its model was patched. "
            "Call save_pretrained on the model."
        )
    return holders[0] if holders else None


def adapters_of(model: nn.Module) -> dict[str, Any]:
    """The PEFT configs that a model holds, by name."""
    held = getattr(model, "peft_config", None)
    return held if isinstance(held, dict) else {}


def _holders(config: Any, is_recorded: Callable[[nn.Module], bool]) -> list[nn.Module]:
    """The outermost models that hold the config, or else parts that may; none unless one is recorded."""
    models = list(known)
    if hasattr(config, "peft_type"):
        found = [model for model in models if _adapts(model, config)] or [
            part for part in _outermost(models) if _may_be_under(part, config)
        ]
    else:
        found = [model for model in models if is_pretrained(model) and vars(model).get("config") is config]
        found = found or [part for part in models if _is_built_from(part, config)]
    return _outermost(found) if any(map(is_recorded, found)) else []


def _outermost(models: list[nn.Module]) -> list[nn.Module]:
    inner = {part for model in models for part in model.modules() if part is not model}
    return [model for model in models if model not in inner]


def _adapts(model: nn.Module, config: Any) -> bool:
    return any(held is config for held in adapters_of(model).values())


def _may_be_under(part: nn.Module, adapter: Any) -> bool:
    """Whether this is a piece of the adapter's base, with PEFT layers whose wrapper we have never met."""
    names = {getattr(config, "name_or_path", None) for config in _configs(part)}
    orphaned = has_adapter_layers(part) and not any(map(adapters_of, part.modules()))
    return orphaned and (adapter.base_model_name_or_path or "") in names


def _is_built_from(part: nn.Module, config: Any) -> bool:
    family = {id(config), *(id(getattr(config, name, config)) for name in config.sub_configs)} - {id(None)}
    return any(id(held) in family for held in _configs(part))


def _configs(model: nn.Module) -> Iterable[Any]:
    return (vars(module).get("config") for module in model.modules())
