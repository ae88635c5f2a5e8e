"""Adds the record to every config that is written for a patched model.

The record is derived from the model at the moment of saving, and configs hold none of it in memory. A module
does not know what it will be wrapped in, or what it is a part of, so nothing that we do to one object can
reach every way to save it. Instead the few methods in `_WRAPPERS` are wrapped once, at their classes, when
the first model is patched. For other models they change nothing.
"""

import functools
import json
import sys
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path, PureWindowsPath
from typing import Any

from torch import nn

from . import owners
from .describe import describe
from .files import ADAPTER_CONFIG, CONFIG, read_config
from .patched import PatchedActivation
from .pooled import is_hooked
from .record import embed
from .resuming import check_resumable
from .tree import lineage

_MARK = "_brownne_hf_recording"
# The model whose `save_pretrained` is running, and its folder.
_saving: ContextVar[tuple[Any, Path] | None] = ContextVar("brownne_hf.saving", default=None)


class Scope(IntEnum):
    """What is written with a record. Each includes those before it."""

    PATCHED = 0
    ADAPTERS = 1
    EVERYTHING = 2


@dataclass(frozen=True)
class _Mark:
    scope: Scope
    base_path: str | None = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        _start()  # A pickle may be opened in a process that has patched nothing.


def record_on_save(model: nn.Module, *, base_path: str | None = None) -> None:
    """From now on this model, its parts and its wrappers are saved with the record, patched or not.

    An adapter then keeps the model's class, labels, problem type, pad token and revision. `base_path` says
    where a local base lies, relative to the folder that the adapter will finally be in and with forward
    slashes. It takes the place of the base's name, so the two folders can move together.
    """
    if base_path is not None and (not base_path or PureWindowsPath(base_path).anchor):
        raise ValueError(
            f'base_path={base_path!r}: it must be relative to the adapter\'s folder, such as "../base".'
        )
    mark(model, Scope.EVERYTHING, base_path)


def mark(model: nn.Module, scope: Scope, base_path: str | None = None) -> None:
    """Record at least `scope`. Marks are plain data, so they follow a model through deepcopy and pickle."""
    _start()
    for module in model.modules():
        if module is model or _can_save(module):
            owners.known.add(module)
        elif not isinstance(module, PatchedActivation):
            continue
        if scope >= vars(module).get(_MARK, _Mark(scope)).scope:
            vars(module)[_MARK] = _Mark(scope, base_path)


def unmark(model: nn.Module, scope: Scope) -> None:
    """Take off the marks of `scope` and below."""
    for module in model.modules():
        if _MARK in vars(module) and vars(module)[_MARK].scope <= scope:
            del vars(module)[_MARK]


def _can_save(module: object) -> bool:
    return not {"PreTrainedModel", "PeftModel"}.isdisjoint(lineage(module))


def _marks(model: nn.Module) -> list[_Mark]:
    return [vars(module)[_MARK] for module in model.modules() if _MARK in vars(module)]


def _is_recorded(scope: Scope, model: nn.Module) -> bool:
    altered = any(isinstance(module, PatchedActivation) or is_hooked(module) for module in model.modules())
    return altered or any(found.scope >= scope for found in _marks(model))


def _amend(file: Path, config: Any) -> None:
    """Add the record to a config that was just written: before any upload, and on the writing rank alone."""
    adapter = hasattr(config, "peft_type")
    is_recorded = functools.partial(_is_recorded, Scope.ADAPTERS if adapter else Scope.EVERYTHING)
    if saving := _saving.get():
        model, folder = saving
        # PEFT also rewrites the config of a PiSSA starting point, elsewhere, and that one is not patched.
        targets = [folder / name / ADAPTER_CONFIG for name in ("", *owners.adapters_of(model))]
        if file not in (folder / CONFIG, *targets) or not is_recorded(model):
            return
    elif (model := owners.owner_of(config, is_recorded)) is None:
        return
    base_path = next((found.base_path for found in _marks(model) if found.base_path), None)
    record, fields = describe(model, config, base_path)
    file.write_text(
        json.dumps(embed(read_config(file)[0] | fields, record), indent=2) + "\n", encoding="utf-8"
    )


def _save_model(stock: Any, model: Any, /, save_directory: Any, *args: Any, **kwargs: Any) -> Any:
    token = _saving.set((model, Path(save_directory)))
    try:
        return stock(model, save_directory, *args, **kwargs)
    finally:
        _saving.reset(token)


def _save_config(stock: Any, config: Any, /, json_file_path: Any, *args: Any, **kwargs: Any) -> None:
    stock(config, json_file_path, *args, **kwargs)
    _amend(Path(json_file_path), config)


def _save_adapter_config(stock: Any, config: Any, /, save_directory: Any, *args: Any, **kwargs: Any) -> None:
    stock(config, save_directory, *args, **kwargs)
    _amend(Path(save_directory, ADAPTER_CONFIG), config)


def _meet_copy(stock: Any, model: Any, /, state: Any) -> None:
    stock(model, state)
    owners.known.add(model)
    if getattr(vars(model).get("save_pretrained"), "func", None) is _released_hook:
        _upgrade(model)


def _resume(stock: Any, trainer: Any, /, resume_from_checkpoint: Any, *args: Any, **kwargs: Any) -> Any:
    check_resumable(trainer.model, Path(resume_from_checkpoint))
    return stock(trainer, resume_from_checkpoint, *args, **kwargs)


# The module and class of each method, and what runs in its place. An entry leaves once it is wrapped.
_WRAPPERS: dict[tuple[str, str, str], Callable[..., Any]] = {
    ("transformers.modeling_utils", "PreTrainedModel", "save_pretrained"): _save_model,
    ("transformers.modeling_utils", "PreTrainedModel", "__setstate__"): _meet_copy,
    ("transformers.configuration_utils", "PreTrainedConfig", "to_json_file"): _save_config,
    ("transformers.trainer", "Trainer", "_load_from_checkpoint"): _resume,
    ("peft.peft_model", "PeftModel", "save_pretrained"): _save_model,
    ("peft.peft_model", "PeftModel", "__setstate__"): _meet_copy,
    ("peft.config", "PeftConfigMixin", "save_pretrained"): _save_adapter_config,
}


def _start() -> None:
    _watch_new_models()
    _wrap_imported_classes()


@functools.cache
def _watch_new_models() -> None:
    """Importing PEFT only to wrap it would take seconds. It can wait until one of its models is built."""
    nn.modules.module.register_module_module_registration_hook(_meet_parent)


def _meet_parent(parent: nn.Module, name: str, child: nn.Module | None) -> None:
    if _can_save(parent):
        owners.known.add(parent)
        _wrap_imported_classes()


def _wrap_imported_classes() -> None:
    for key in list(_WRAPPERS):
        module, class_name, method = key
        owner = getattr(sys.modules.get(module), class_name, None)
        if hasattr(owner, method) and (wrapper := _WRAPPERS.pop(key, None)):
            setattr(owner, method, _around(getattr(owner, method), wrapper))


def _around(stock: Callable[..., Any], wrapper: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(stock)
    def method(*args: Any, **kwargs: Any) -> Any:
        return wrapper(stock, *args, **kwargs)

    return method


def __getattr__(name: str) -> Any:
    """Models that 0.1.0 pickled name these three functions, which it put on each model."""
    if name not in ("_save_pretrained", "_enlist_holders", "_enlist_and_call"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    _start()
    return _released_hook


def _released_hook(*args: object) -> None:
    """Stands in for those functions until `_upgrade` takes it off."""


def _upgrade(model: nn.Module) -> None:
    for name, value in list(vars(model).items()):
        if isinstance(value, functools.partial) and value.func is _released_hook:
            del vars(model)[name]
    for module in model.modules():
        if handle := vars(module).pop("_brownne_hf_hook", None):
            handle.remove()
    patched = any(isinstance(module, PatchedActivation) for module in model.modules())
    mark(model, Scope.PATCHED if patched else Scope.ADAPTERS)
