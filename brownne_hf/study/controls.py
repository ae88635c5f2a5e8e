"""Puts a candidate, the patch or a control, on any model that `patch` works on, and takes it off again."""

import functools
import math
import re
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from ..core import BrownianReLU
from ..errors import UserError
from ..plugin import patch, unpatch
from .arms import SHORTER, Candidate

_RATES = (0.025, 0.05, 0.1, 0.2)


def patch_keywords(candidate: Candidate, where: dict[str, Any]) -> dict[str, Any]:
    """`where` holds `patch`'s `stack` or `modules`, if the user gave one."""
    layers = "all" if candidate.layers == ("all",) else [int(layer) for layer in candidate.layers]
    noise = {"alpha": candidate.alpha, "n": candidate.n, "base": candidate.base}
    return ({} if "modules" in where else {"layers": layers}) | noise | where


def put_on(model: nn.Module, candidate: Candidate, where: dict[str, Any], undo: ExitStack) -> None:
    if candidate.layers:
        undo.callback(unpatch, patch(model, **patch_keywords(candidate, where)))
    elif candidate.control in APPLIED:
        APPLIED[candidate.control](model, candidate.value, where, undo)


def usual_controls(model: nn.Module) -> dict[str, tuple[float, ...]]:
    """Those that suit the model."""
    controls: dict[str, tuple[float, ...]] = {"activation_dropout": _RATES}
    if own := {getattr(*place) for place in _dropout_places(model)}:
        controls = {"dropout": tuple(rate for rate in (0.0, 0.05, 0.1, 0.2, 0.3) if {rate} != own)}
    if _token_embeddings(model):
        controls["neftune"] = (2.5, 5.0, 10.0, 20.0)
    return controls | {SHORTER: (0.25, 0.5, 0.75)}


def _dropout(model: nn.Module, rate: float, where: dict[str, Any], undo: ExitStack) -> None:
    if not (places := _dropout_places(model)):
        raise UserError(f'{type(model).__name__} has no dropout. In `controls`, use "activation_dropout".')
    for module, name in places:
        undo.callback(setattr, module, name, getattr(module, name))
        setattr(module, name, float(rate))


def _activation_dropout(model: nn.Module, rate: float, where: dict[str, Any], undo: ExitStack) -> None:
    # A patch without noise finds the activations, and makes modules of those that are functions.
    put_on(model, Candidate(("all",)), where, undo)
    activations = [module for module in model.modules() if isinstance(module, BrownianReLU)]
    _in_training(activations, functools.partial(nn.functional.dropout, p=rate), undo)


def _neftune(model: nn.Module, alpha: float, where: dict[str, Any], undo: ExitStack) -> None:
    """Uniform noise of up to alpha / sqrt(tokens * width) on the embeddings (Jain et al., 2023)."""

    def noisy(embedded: Tensor) -> Tensor:
        limit = alpha / math.sqrt(embedded.shape[-2:].numel())
        return embedded + torch.empty_like(embedded).uniform_(-limit, limit)

    if not (embeddings := _token_embeddings(model)):
        raise UserError(f'{type(model).__name__} has no token embeddings. Take "neftune" out of `controls`.')
    _in_training(embeddings, noisy, undo)


APPLIED = {"dropout": _dropout, "activation_dropout": _activation_dropout, "neftune": _neftune}


def _in_training(modules: list[Any], change: Callable[[Tensor], Tensor], undo: ExitStack) -> None:
    for module in modules:
        undo.enter_context(module.register_forward_hook(lambda m, _, y: change(y) if m.training else y))


def _dropout_places(model: nn.Module) -> list[tuple[nn.Module, str]]:
    """The rates above zero, in dropout modules and in plain attributes. LoRA's is not the model's."""
    return [
        (module, name)
        for path, module in model.named_modules()
        if "lora_dropout" not in path
        for name, value in vars(module).items()
        if type(value) is float and 0 < value < 1
        if re.search("dropout|pdrop", name) or (name == "p" and "Dropout" in type(module).__name__)
    ]


def _token_embeddings(model: Any) -> list[nn.Embedding]:
    """An encoder-decoder has several modules with the one table."""
    tables = [module for module in model.modules() if isinstance(module, nn.Embedding)]
    if not tables:
        return []
    first = model.get_input_embeddings() if hasattr(model, "get_input_embeddings") else tables[0]
    return [table for table in tables if table.weight is getattr(first, "weight", None)]
