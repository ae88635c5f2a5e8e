"""A model as a tree of named nodes, seen through PEFT, DDP and `torch.compile`.

Wrappers leave no trace in the names, so a name means the same before and after wrapping.
"""

import functools
import types
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn

# Wrapper class -> the attributes that hold what it wraps. By name, so that no library has to be imported.
_WRAPPERS = {
    "OptimizedModule": ("_orig_mod",),
    "DataParallel": ("module",),
    "DistributedDataParallel": ("module",),
    "DeepSpeedEngine": ("module",),
    "FullyShardedDataParallel": ("_fsdp_wrapped_module",),
    "ActivationWrapper": ("_checkpoint_wrapped_module",),
    "PeftModel": ("base_model",),
    "PeftMixedModel": ("base_model",),
    "BaseTuner": ("model",),
    "AdaptionPromptModel": ("model",),
    "BaseTunerLayer": ("base_layer",),
    "AuxiliaryTrainingWrapper": ("original_module", "modules_to_save"),
}
_FUNCTIONS = (types.FunctionType, types.BuiltinFunctionType, functools.partial)


@dataclass(frozen=True, eq=False)
class Node:
    """A module, or a function that a module holds as an attribute."""

    name: str
    value: Any = field(repr=False)
    parent: "Node | None" = field(repr=False)
    children: list["Node"] = field(default_factory=list, repr=False)

    @property
    def attribute(self) -> str:
        return self.name.rpartition(".")[2]

    @property
    def owner(self) -> nn.Module:
        assert self.parent is not None
        return self.parent.value

    @property
    def slot(self) -> tuple[int, str]:
        """Equal for two nodes that are one attribute of one module, reached by different paths."""
        return id(self.owner), self.attribute

    @property
    def device(self) -> torch.device:
        """Where the nearest weights are, and so where an activation here gets its input."""
        weights = (weight for node in self.ancestors() for weight in node.value.parameters())
        return next((weight.device for weight in weights), torch.device("cpu"))

    def walk(self) -> Iterator["Node"]:
        yield self
        for child in self.children:
            yield from child.walk()

    def ancestors(self) -> Iterator["Node"]:
        """From the parent up to the root."""
        node = self.parent
        while node is not None:
            yield node
            node = node.parent


def grow(model: nn.Module) -> Node:
    if not isinstance(model, nn.Module):
        raise ValueError(
            f"model is a {type(model).__name__}: it must be a torch.nn.Module, such as a loaded model."
        )
    return _grow("", unwrap(model)[0], None)


def unwrap(module: nn.Module) -> list[nn.Module]:
    """What `module` wraps, or itself. PEFT's `modules_to_save` holds the original, then its copies."""
    for name in lineage(module):
        inner = [module._modules.get(attribute) for attribute in _WRAPPERS.get(name, ())]
        copies = [
            copy
            for held in inner
            if held is not None
            for copy in (held.values() if isinstance(held, nn.ModuleDict) else [held])
        ]
        if copies:
            return [bare for copy in copies for bare in unwrap(copy)]
    return [module]


def lineage(value: object) -> list[str]:
    """The names of an object's class and its bases."""
    return [base.__name__ for base in type(value).__mro__]


def is_pretrained(value: object) -> bool:
    return "PreTrainedModel" in lineage(value)


def has_adapter_layers(model: nn.Module) -> bool:
    return any("BaseTunerLayer" in lineage(module) for module in model.modules())


def _grow(name: str, value: Any, parent: Node | None) -> Node:
    node = Node(name, value, parent)
    if isinstance(value, nn.Module):
        # A module that holds one of its own ancestors would otherwise be walked for ever.
        above = {id(ancestor.value) for ancestor in node.ancestors()} | {id(value)}
        members = [
            (attribute, bare)
            for attribute, child in value._modules.items()
            if child is not None
            for bare in unwrap(child)
            if id(bare) not in above
        ]
        members += [item for item in vars(value).items() if isinstance(item[1], _FUNCTIONS)]
        prefix = f"{name}." if name else ""
        node.children.extend(_grow(prefix + attribute, member, node) for attribute, member in members)
    return node
