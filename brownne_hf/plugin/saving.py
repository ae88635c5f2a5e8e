"""Makes `save_pretrained` write the record, by changing model objects and never their classes.

The record is derived from the patched modules at the moment of saving. Configs hold none of it in memory,
because several models can share one.
"""

import functools
import json
import os
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from torch import nn

from .patched import PatchedActivation
from .record import Record, SavedActivation, embed, extract, fields_to_mask
from .tree import grow, lineage

_HOOK = "_brownne_hf_hook"
# The classes that have `save_pretrained`, each with a public method that it calls on the writing rank.
_CALLED_WHILE_SAVING = {"PreTrainedModel": "can_generate", "PeftModel": "create_or_update_model_card"}


def record_on_save(model: nn.Module) -> None:
    """From now on, `save_pretrained` of this model, its parts and its wrappers writes the record.

    `patch` calls this. Call it on an unpatched model to have its adapter saved with the model's class,
    labels, problem type, pad token and revision.
    """
    for module in model.modules():
        if _can_save(module):
            _wrap_saving(module)
        if (_can_save(module) or isinstance(module, PatchedActivation)) and _HOOK not in vars(module):
            vars(module)[_HOOK] = module.register_state_dict_pre_hook(_enlist_holders)


def stop_recording(module: nn.Module) -> None:
    """Undo `record_on_save` for one module."""
    for name in ("save_pretrained", *_CALLED_WHILE_SAVING.values()):
        if getattr(vars(module).get(name), "func", None) in (_save_pretrained, _enlist_and_call):
            del vars(module)[name]
    if handle := vars(module).pop(_HOOK, None):
        handle.remove()


def _can_save(module: object) -> bool:
    return any(name in _CALLED_WHILE_SAVING for name in lineage(module))


def _wrap_saving(model: nn.Module) -> None:
    # A partial, unlike a closure, follows its model through deepcopy and pickle.
    vars(model)["save_pretrained"] = functools.partial(_save_pretrained, model)


def _save_pretrained(model: Any, save_directory: str | os.PathLike[str], *args: Any, **kwargs: Any) -> Any:
    configs = _intercept_configs(model, Path(save_directory))
    try:
        return type(model).save_pretrained(model, save_directory, *args, **kwargs)
    finally:
        for config in configs:
            vars(config).pop("save_pretrained", None)


def _enlist_holders(*_: object) -> None:
    """Extend the recording to a model that holds this one: a later PEFT wrapper, or the whole of a part.

    Modules do not know their parents. But whatever saves our weights has to ask for them, and is then
    on the call stack, either collecting its `state_dict` or already in the middle of `save_pretrained`.
    """
    frames = [frame for frame, _ in traceback.walk_stack(None)]
    if any(frame.f_code is _save_pretrained.__code__ for frame in frames):
        return
    for frame in frames:
        method = frame.f_code.co_name
        holder = frame.f_locals.get("self") if method in ("state_dict", "save_pretrained") else None
        if holder is None or not _can_save(holder):
            continue
        if "save_pretrained" not in vars(holder):
            _enlist(holder)
        if method == "save_pretrained" and frame.f_locals.get("is_main_process"):
            folder = Path(frame.f_locals["save_directory"])
            if _saves_adapters(holder):
                _intercept_configs(holder, folder)
            elif frame.f_locals.get("save_on_this_rank", True):
                # transformers has written the config by now, and none of the weights.
                _amender(holder, None)(folder)


def _enlist(holder: nn.Module) -> None:
    _wrap_saving(holder)
    # In `model.save_pretrained(path, state_dict=model.state_dict())` Python has already fetched the stock
    # method, which will not ask for the weights again. So look once more from a method that it does call.
    name = next(_CALLED_WHILE_SAVING[base] for base in lineage(holder) if base in _CALLED_WHILE_SAVING)
    vars(holder)[name] = functools.partial(_enlist_and_call, holder, name)


def _enlist_and_call(holder: nn.Module, name: str, *args: Any, **kwargs: Any) -> Any:
    del vars(holder)[name]
    _enlist_holders()
    return getattr(holder, name)(*args, **kwargs)


def _saves_adapters(model: Any) -> bool:
    return "PeftModel" in lineage(model) or getattr(model, "_hf_peft_config_loaded", False)


def _intercept_configs(model: Any, folder: Path) -> list[Any]:
    """Have each config add the record as it is written: before any upload, and on the writing rank alone."""
    adapters = model.peft_config if _saves_adapters(model) else {}
    configs = adapters or {"": model.config}
    for name, config in configs.items():
        amend = _amender(model, adapters.get(name))
        vars(config)["save_pretrained"] = functools.partial(
            _save_config, config, (folder, folder / name), amend
        )
    return list(configs.values())


def _save_config(
    config: Any, targets: tuple[Path, ...], amend: Callable[[Path], None], folder: str, **kwargs: Any
) -> None:
    # PEFT also rewrites the config of a PiSSA starting point, elsewhere, and that one is not patched.
    ours = Path(folder) in targets
    if ours:
        del vars(config)["save_pretrained"]
    type(config).save_pretrained(config, folder, **kwargs)
    if ours:
        amend(Path(folder))


def _amender(model: Any, adapter: Any) -> Callable[[Path], None]:
    root = grow(model)
    patched = {node.name: node.value for node in root.walk() if isinstance(node.value, PatchedActivation)}
    activations = tuple(SavedActivation(name, p.alpha, p.n, p.v, p.base_name) for name, p in patched.items())
    record = Record(
        activations,
        type(root.value).__name__.removeprefix("FSDP"),
        **({} if adapter is None else _describe_base(root.value, adapter)),
    )
    config, file_name = (model.config, "config.json") if adapter is None else (adapter, "adapter_config.json")
    mask = fields_to_mask(config) if any(p.swapped for p in patched.values()) else []
    return functools.partial(_amend, file_name, record, mask)


def _amend(file_name: str, record: Record, mask: list[str], folder: Path) -> None:
    path = folder / file_name
    stock, _ = extract(json.loads(path.read_bytes()), str(path))
    path.write_text(json.dumps(embed(stock, record, mask), indent=2) + "\n", encoding="utf-8")


def _describe_base(base: Any, adapter: Any) -> dict[str, Any]:
    if not _can_save(base):
        return {}
    labels, text = base.config.id2label, base.config.get_text_config()
    return {
        "labels": labels and tuple(labels[index] for index in sorted(labels, key=int)),
        "problem_type": base.config.problem_type,
        "pad_token_id": getattr(text, "pad_token_id", None),
        "vocab_size": getattr(text, "vocab_size", None),
        "base_revision": adapter.revision or _cached_commit(base.name_or_path),
    }


def _cached_commit(name: str) -> str | None:
    """The commit that a Hub model's main branch had when it was last loaded. Models do not keep it."""
    from huggingface_hub import try_to_load_from_cache

    if not name or Path(name).exists():
        return None
    try:
        path = try_to_load_from_cache(name, "config.json")
    except ValueError:  # a folder that is gone, and whose name no Hub repository could have
        return None
    return Path(path).parent.name if isinstance(path, str) else None
