"""Notices a block that ran without calling its patched activation, as fused MLPs do."""

import functools
import threading
import traceback
from typing import Any

import torch
from torch import nn

_HANDLES = "_brownne_hf_guard"


class _Waiting(threading.local):
    """The blocks, on this thread, that have begun and have yet to call a patched activation."""

    def __init__(self) -> None:
        self.blocks: set[int] = set()


_waiting = _Waiting()


def watch(block: nn.Module, name: str) -> None:
    """Hook `block`, once. Hooks also keep `nn.TransformerEncoderLayer` off its fused path."""
    if _HANDLES not in vars(block):
        leave = functools.partial(_leave, name or "the model")
        vars(block)[_HANDLES] = (block.register_forward_pre_hook(_enter), block.register_forward_hook(leave))


def unwatch(block: nn.Module) -> None:
    for handle in vars(block).pop(_HANDLES, ()):
        handle.remove()


def note_activation() -> None:
    if not torch.compiler.is_compiling():
        _waiting.blocks.clear()


def _enter(block: nn.Module, inputs: tuple[Any, ...]) -> None:
    if not torch.compiler.is_compiling():
        _waiting.blocks.add(id(block))


def _leave(name: str, block: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
    if torch.compiler.is_compiling() or id(block) not in _waiting.blocks:
        return
    if not _skipped_itself(inputs, output) and not _partly_compiled(block):
        raise RuntimeError(
            f"brownne_hf: {name} ({type(block).__name__}) ran without calling its patched activation, so the "
            "patch had no effect. A fused MLP (Liger, unsloth, an expert kernel) does this: turn it off for "
            "the patched layers, or call brownne_hf.unpatch(model)."
        )


def _skipped_itself(inputs: tuple[Any, ...], output: Any) -> bool:
    first = output[0] if isinstance(output, tuple | list) and output else output
    return any(first is given for given in inputs)


def _partly_compiled(block: nn.Module) -> bool:
    """Compiled activations leave no note, yet hooks run eagerly around compiled parts and graph breaks."""
    inside = any(
        module._compiled_call_impl is not None or hasattr(module.forward, "_torchdynamo_orig_callable")
        for module in block.modules()
    )
    callers = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None))
    return inside or any(name.startswith("torch._dynamo") for name in callers)
