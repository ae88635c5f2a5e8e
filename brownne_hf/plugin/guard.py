"""Notices a block that ran without calling its patched activation, as fused MLPs do."""

import threading
import traceback
from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

_ATTRIBUTE = "_brownne_hf_guard"


class _Waiting(threading.local):
    """The guards, on this thread, whose block has begun and has yet to call a patched activation."""

    def __init__(self) -> None:
        self.ids: set[int] = set()


_waiting = _Waiting()


class Guard:
    """Hooks on one block. They also keep `nn.TransformerEncoderLayer` off its fused path."""

    def __init__(self, block: nn.Module, name: str) -> None:
        self.name = name
        self.handles = (block.register_forward_pre_hook(self.enter), block.register_forward_hook(self.leave))

    def enter(self, block: nn.Module, inputs: tuple[Any, ...]) -> None:
        if not torch.compiler.is_compiling():
            _waiting.ids.add(id(self))

    def leave(self, block: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
        if torch.compiler.is_compiling() or id(self) not in _waiting.ids:
            return
        release([self])
        if _skipped_itself(inputs, output) or _partly_compiled(block):
            return
        raise RuntimeError(
            f"brownne_hf: {self.name or 'the model'} ({type(block).__name__}) ran without calling its patched "
            "activation, so the patch had no effect. A fused MLP (Liger, unsloth, an expert kernel) does this: "
            "turn it off for the patched layers, or call brownne_hf.unpatch(model)."
        )


def watch(block: nn.Module, name: str) -> Guard:
    """The guard on `block`, made if it has none."""
    if _ATTRIBUTE not in vars(block):
        vars(block)[_ATTRIBUTE] = Guard(block, name)
    return vars(block)[_ATTRIBUTE]


def unwatch(block: nn.Module) -> None:
    if guard := vars(block).pop(_ATTRIBUTE, None):
        for handle in guard.handles:
            handle.remove()


def release(guards: Iterable[Guard]) -> None:
    _waiting.ids.difference_update(map(id, guards))


def _skipped_itself(inputs: tuple[Any, ...], output: Any) -> bool:
    first = output[0] if isinstance(output, tuple | list) and output else output
    return any(first is given for given in inputs)


def _partly_compiled(block: nn.Module) -> bool:
    """Compiled activations release no guard, yet hooks run eagerly around compiled parts and graph breaks."""
    inside = any(
        module._compiled_call_impl is not None or hasattr(module.forward, "_torchdynamo_orig_callable")
        for module in block.modules()
    )
    callers = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None))
    return inside or any(name.startswith("torch._dynamo") for name in callers)
