"""Turns `layers`, `stack` and `modules` into activations, or into an error that says what can be chosen."""

import operator
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Any, Literal

from torch import nn

from .find import Stack, find_activations, find_stacks
from .tree import Node, grow

Layers = int | Iterable[int] | Mapping[int, float] | Literal["all"]
Modules = str | Iterable[str] | Mapping[str, float]

_LISTED = 8


def count_layers(model: nn.Module, stack: str | None = None) -> int:
    """How many layers `patch(model, layers, stack=stack)` can number."""
    return len(_choose_stack(grow(model), stack).layers)


def choose_layers(root: Node, layers: Layers, stack: str | None, alpha: float) -> dict[Node, float]:
    """The feed-forward activations of `layers`, each with its alpha."""
    found = _choose_stack(root, stack)
    asked = f"layers={layers!r}"
    subject = f"{_model(root)}'s {found.name}" if stack else _model(root)
    count = len(found.layers)
    if isinstance(layers, str) and layers == "all":
        layers = [index for index, layer in enumerate(found.layers) if layer.activations or layer.sealed]

    alphas: dict[int, float] = {}
    for entry, value in _with_alphas(layers, alpha, asked):
        index = _whole_number(entry, asked)
        if not -count <= index < count:
            raise ValueError(f"{asked}: {subject} has {count} layers, numbered 0 to {count - 1}.")
        if alphas.setdefault(index % count, value) is not value and alphas[index % count] != value:
            raise ValueError(f"{asked} gives layer {index % count} two alphas; name each layer once.")

    for index in alphas:
        _check_patchable(found, index, alphas, f"{asked}: layer {index} of {subject}")
    return {node: value for index, value in alphas.items() for node in found.layers[index].activations}


def choose_modules(root: Node, modules: Modules, alpha: float) -> dict[Node, float]:
    """The activations that match `modules`, or lie in a module that does, each with its alpha."""
    activations = list(find_activations(root))
    asked = f"modules={modules!r}"
    chosen = {}
    for pattern, value in _with_alphas(modules, alpha, asked):
        if not isinstance(pattern, str):
            raise ValueError(f"{asked}: {pattern!r} is no module name. Layer numbers go in `layers`.")
        matches = [node for node in activations if _matches(node, pattern)]
        if not matches:
            raise ValueError(f"{asked}: {pattern!r} matches no activation. {_offer(root)}")
        chosen.update(dict.fromkeys(matches, value))
    slots = {node.slot: node for node in chosen}
    for node in activations:
        if node.slot in slots and chosen.get(node) is not chosen[slots[node.slot]]:
            raise ValueError(
                f"{asked}: {slots[node.slot].name} and {node.name} are one module; give both one alpha."
            )
    return chosen


def _choose_stack(root: Node, wanted: str | None) -> Stack:
    stacks = find_stacks(root)
    if not stacks:
        raise ValueError(
            f"{_model(root)} has no layers with a feed-forward activation to patch. {_offer(root)}"
        )
    if wanted is None and len(stacks) == 1:
        return stacks[0]
    if isinstance(wanted, str) and wanted:
        for fits in (operator.eq, str.startswith, operator.contains):
            if len(matches := [stack for stack in stacks if fits(stack.name, wanted)]) == 1:
                return matches[0]
    listing = ", ".join(f"{stack.name!r} ({len(stack.layers)} layers)" for stack in stacks)
    if wanted is None:
        raise ValueError(
            f"{_model(root)} has several stacks of layers: {listing}. "
            "Choose one with stack=..., by its name or by a part that only it has."
        )
    raise ValueError(f"stack={wanted!r} must match exactly one of {_model(root)}'s stacks: {listing}.")


def _check_patchable(stack: Stack, index: int, alphas: dict[int, float], subject: str) -> None:
    layer = stack.layers[index]
    if layer.sealed:
        block = layer.sealed[0]
        raise ValueError(
            f"{subject} cannot be patched: {type(block.value).__name__} ({block.name}) has no activation "
            "module to replace. Choose other layers, or, if it is a fused kernel, load the model without it."
        )
    if not layer.activations:
        others = [other for other, candidate in enumerate(stack.layers) if candidate.activations]
        raise ValueError(f"{subject} has no feed-forward activation. These layers have one: {others}.")
    slots = {node.slot for node in layer.activations}
    sharing = [
        k for k, other in enumerate(stack.layers) if any(node.slot in slots for node in other.activations)
    ]
    if any(other != index and alphas.get(other) != alphas[index] for other in sharing):
        raise ValueError(
            f"{subject} shares its weights and activation with others, so one cannot change alone. "
            f'Choose all of {sharing}, with one alpha, or layers="all".'
        )


def _with_alphas(choice: Any, alpha: float, asked: str) -> list[tuple[Any, float]]:
    if isinstance(choice, Mapping):
        entries = list(choice.items())
    elif isinstance(choice, Iterable) and not isinstance(choice, str) and getattr(choice, "ndim", None) != 0:
        entries = [(entry, alpha) for entry in choice]
    else:
        entries = [(choice, alpha)]
    if not entries:
        raise ValueError(f"{asked} chooses nothing. For a baseline, leave the model unpatched.")
    return entries


def _whole_number(entry: Any, asked: str) -> int:
    try:
        if not isinstance(entry, bool):
            return operator.index(entry)
    except TypeError:
        pass
    raise ValueError(
        f'{asked}: {entry!r} is no layer number. Give whole numbers, such as [7, 10], or "all"; '
        "names go in `modules`."
    )


def _matches(node: Node, pattern: str) -> bool:
    names = (step.name for step in (node, *node.ancestors()))
    return any(fnmatchcase(name, pattern) or fnmatchcase(name, f"*.{pattern}") for name in names if name)


def _offer(root: Node) -> str:
    names = list(dict.fromkeys(node.name for node in find_activations(root)))
    if not names:
        return (
            "It holds no activation as a module or an attribute; a call such as F.relu(x) cannot be replaced."
        )
    shown = names if len(names) <= _LISTED else [*names[: _LISTED // 2], "...", *names[-_LISTED // 2 :]]
    return f"With modules=..., these activations can be chosen: {', '.join(shown)}."


def _model(root: Node) -> str:
    return type(root.value).__name__
