"""`patch`, `unpatch`, `status` and `sampling`."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar, get_args

import torch
from torch import Tensor, nn

from ..core.activation import BrownianReLU
from . import guard
from .choose import Layers, Modules, choose_layers, choose_modules
from .find import find_stacks, kind
from .patched import Base, PatchedActivation, drop_kernel, own_activation, plain_forward, put
from .saving import Scope, mark, unmark
from .tree import Node, grow

Model = TypeVar("Model", bound=nn.Module)

# A pretrained model recovers from a few swaps to ReLU; with many it forgets what it knew.
_MOST_IMPLICIT_SWAPS = 4


@dataclass(frozen=True)
class PatchStatus:
    """One patched activation. `stack` and `layer` are None outside the numbered layers."""

    name: str
    stack: str | None
    layer: int | None
    alpha: float
    n: int
    v: float
    base: Base
    original: str
    forward_std: float
    backward_std: float


def patch(
    model: Model,
    layers: Layers | None = None,
    *,
    alpha: float = 0.01,
    n: int = 10,
    v: float = 1.0,
    base: Base | None = None,
    stack: str | None = None,
    modules: Modules | None = None,
) -> Model:
    """Give the feed-forward activations of `layers` Brownian noise, in place, and return the model.

    `layers` holds numbers from zero (negatives count from the end), or is "all", or maps each layer to its
    alpha. `stack` picks among several stacks of layers, such as "encoder" or "vision". Instead of `layers`,
    `modules` chooses any activations by name or glob pattern.

    `base="relu"` swaps the model's activation for ReLU, which changes the model in eval mode too; `"keep"`
    adds the noise to the activation that it has. The default is "relu", for up to four swapped layers.

    Patching a layer again replaces its settings. On a `ValueError` the model is unchanged.
    """
    if base is not None and base not in get_args(Base):
        raise ValueError(
            f'base={base!r}: it must be "relu" (swap the activation) or "keep" (only add noise).'
        )
    root = grow(model)
    if modules is not None and layers is None and stack is None:
        alphas = choose_modules(root, modules, alpha)
    elif modules is None and layers is not None:
        alphas = choose_layers(root, layers, stack, alpha)
    else:
        raise ValueError("Choose what to patch with either layers=[7, 10] (and stack=...) or modules=[...].")
    patches = {
        node: PatchedActivation(own_activation(node), value, n, v, base or "relu")
        for node, value in alphas.items()
    }
    for node, activation in patches.items():
        _check_replaceable(node, activation)
    if base is None:
        _check_few_swaps(root, patches)
    install(model, patches)
    return model


def unpatch(model: Model) -> Model:
    """Put every original activation back, in place, and return the model.

    Pooling and `record_on_save` stay in force.
    """
    for node in _patched(grow(model)):
        put(node, node.value.original)
    for module in model.modules():
        guard.unwatch(module)
    unmark(model, Scope.PATCHED)
    return model


def status(model: nn.Module) -> list[PatchStatus]:
    """One record for each patched activation, in the model's order."""
    root = grow(model)
    places = _places(root)
    return [
        PatchStatus(
            name,
            *places.get(name, [(None, None)])[0],
            alpha=activation.alpha,
            n=activation.n,
            v=activation.v,
            base=activation.base_name,
            original=kind(activation.original),
            forward_std=activation.forward_std,
            backward_std=activation.backward_std,
        )
        for name, activation in {node.name: node.value for node in _patched(root)}.items()
    ]


@contextmanager
def sampling(model: Model) -> Iterator[Model]:
    """Turn the noise on in eval mode. Dropout, and the mode itself, stay as they are."""
    before = {activation: activation.sampling for activation in brownian_activations(model)}
    try:
        for activation in before:
            activation.sampling = True
        yield model
    finally:
        for activation, was in before.items():
            activation.sampling = was


def brownian_activations(model: nn.Module) -> list[BrownianReLU]:
    activations = [module for module in model.modules() if isinstance(module, BrownianReLU)]
    if not activations:
        raise ValueError(
            f"{type(model).__name__} has no Brownian activation; call brownne_hf.patch on it first."
        )
    return activations


def install(model: nn.Module, patches: Mapping[Node, PatchedActivation]) -> None:
    """Put checked patches in their places, guard them, and see that they are saved."""
    for node, activation in patches.items():
        activation.train(node.value.training if isinstance(node.value, nn.Module) else node.owner.training)
        activation.sampling = getattr(node.value, "sampling", False)
        drop_kernel(activation.original)
        put(node, activation)
    _guard(grow(model))
    mark(model, Scope.PATCHED)


def _patched(root: Node) -> list[Node]:
    return [node for node in root.walk() if isinstance(node.value, PatchedActivation)]


def _places(root: Node) -> dict[str, list[tuple[str | None, int | None]]]:
    """The stack and layer of each feed-forward activation; several where layers share it."""
    places: dict[str, list[tuple[str | None, int | None]]] = {}
    for stack in find_stacks(root):
        for index, layer in enumerate(stack.layers):
            for node in layer.activations:
                places.setdefault(node.name, []).append((stack.name, index))
    return places


def _check_replaceable(node: Node, activation: PatchedActivation) -> None:
    name = node.name
    if any(True for _ in activation.parameters()):
        if activation.swapped:
            raise ValueError(f'{name} has weights, which a swap to ReLU would orphan; pass base="keep".')
    elif not _is_elementwise(activation.original, node.device):
        raise ValueError(
            f"{name} cannot be patched: {kind(activation.original)} does not map one tensor to another of "
            "the same shape. Load the model with a plain activation there, or choose another."
        )


def _is_elementwise(activation: Callable[[Tensor], Tensor], device: torch.device) -> bool:
    if isinstance(activation, BrownianReLU):
        return True
    # Without moving the generator that RReLU draws from.
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        try:
            return plain_forward(activation)(torch.ones(2, 4, device=device)).shape == (2, 4)
        except (AttributeError, TypeError):
            return False


def _check_few_swaps(root: Node, patches: Mapping[Node, PatchedActivation]) -> None:
    before = {node.name: node.value for node in _patched(root)}
    after = before | {node.name: activation for node, activation in patches.items()}
    places = _places(root)

    def swaps(activations: dict[str, PatchedActivation]) -> int:
        names = [name for name, activation in activations.items() if activation.swapped]
        return len({place for name in names for place in places.get(name, [name])})

    if (count := swaps(after)) > max(_MOST_IMPLICIT_SWAPS, swaps(before)):
        raise ValueError(
            f"This would swap the activations of {count} layers for ReLU, and swapping more than "
            f'{_MOST_IMPLICIT_SWAPS} can undo pretraining. Pass base="keep" to only add the noise, '
            'or base="relu" to swap them anyway.'
        )


def _guard(root: Node) -> None:
    for node in _patched(root):
        guard.watch(node.owner, node.name.rpartition(".")[0])
    # A fused kernel can also stand in for the whole block, or be called by the layer instead of it.
    for layer in (layer for stack in find_stacks(root) for layer in stack.layers):
        if layer.activations and all(isinstance(node.value, PatchedActivation) for node in layer.activations):
            for node in layer.nodes:
                guard.watch(node.value, node.name)
