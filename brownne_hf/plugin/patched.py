"""The module that takes an activation's place, and remembers it."""

import functools
from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor, nn

from ..core.activation import BrownianReLU
from . import guard
from .tree import Node

Base = Literal["relu", "keep"]


class PatchedActivation(BrownianReLU):
    """A Brownian ReLU in the place of `original`, which it swaps for ReLU or keeps as its base."""

    original: Callable[[Tensor], Tensor]

    def __init__(
        self, original: Callable[[Tensor], Tensor], alpha: float, n: int, v: float, base: Base
    ) -> None:
        super().__init__(alpha, n, v)
        self.base_name = base
        # Neither is a submodule, and the original's weights (PReLU's) are adopted: no checkpoint key changes.
        vars(self)["original"] = original
        if base == "keep" and not _is_relu(original):
            vars(self)["base"] = original.base if isinstance(original, BrownianReLU) else original
        if isinstance(original, nn.Module):
            self._parameters = original._parameters
            self._buffers = original._buffers
            self._non_persistent_buffers_set = original._non_persistent_buffers_set

    @property
    def swapped(self) -> bool:
        """Whether the model computes something else than before, even without noise."""
        return self.base is None and not _is_relu(self.original)

    def forward(self, x: Tensor) -> Tensor:
        guard.note_activation()
        if x.is_nested:  # nn.TransformerEncoder packs padded batches so in eval mode.
            return torch.nested.as_nested_tensor([self.forward(row) for row in x.unbind()], layout=x.layout)
        return super().forward(x)

    def train(self, mode: bool = True) -> "PatchedActivation":
        if isinstance(self.original, nn.Module):
            self.original.train(mode)
        return super().train(mode)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, base={self.base_name!r}"


def own_activation(node: Node) -> Callable[[Tensor], Tensor]:
    """The activation that the unpatched model has at `node`."""
    return node.value.original if isinstance(node.value, PatchedActivation) else node.value


def put(node: Node, activation: Callable[[Tensor], Tensor]) -> None:
    """Set the attribute that `node` stands for, to a patch or back to the original."""
    owner, attribute = node.owner, node.attribute
    if isinstance(own_activation(node), nn.Module):
        setattr(owner, attribute, activation)
        return
    # A function's place in __dict__ stays filled, or copying nn.TransformerDecoderLayer fills it with ReLU.
    vars(owner)[attribute] = activation
    if isinstance(activation, nn.Module):
        owner._modules[attribute] = activation
    else:
        owner._modules.pop(attribute, None)


def plain_forward(activation: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """The activation past its hooks, and past any Hub kernel that has replaced its `forward`."""
    if _takes_kernels(activation):
        return functools.partial(type(activation).forward, activation)  # type: ignore[attr-defined]
    return getattr(activation, "forward", activation)


def drop_kernel(activation: Callable[[Tensor], Tensor]) -> None:
    """transformers picks kernels anew for training and for eval mode, and does not see a hidden original.

    The one that it had might have no backward pass, or suit another device. Plain torch suits all.
    """
    if _takes_kernels(activation):
        for name in ("forward", "_kernel_repo"):
            vars(activation).pop(name, None)


def _takes_kernels(activation: object) -> bool:
    return hasattr(type(activation), "kernel_layer_name")


def _is_relu(activation: Callable[[Tensor], Tensor]) -> bool:
    if isinstance(activation, BrownianReLU):
        return activation.base is None
    return type(activation) is nn.ReLU or activation in (torch.relu, nn.functional.relu)
