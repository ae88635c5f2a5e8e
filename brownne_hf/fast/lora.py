"""All of an encoder's LoRA matrices, narrowed and arranged for its projections in a few operations."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn


class Adapter(NamedTuple):
    """The LoRA of one linear layer, among those that a projection joins."""

    down: Tensor
    up: Tensor
    scale: float
    dropout: nn.Module
    outputs: slice
    ranks: slice


class Update(NamedTuple):
    """A projection's `x @ down.T @ up.T`. Each A is a band of `down`, and each scaled B a block of `up`."""

    down: Tensor
    up: Tensor


class Adapters:
    """The LoRA of linear layers that share an input."""

    def __init__(self, linears: Sequence[Any]) -> None:
        self.members: list[Adapter] = []
        self.inputs, self.outputs, self.rank = linears[0].in_features, 0, 0
        for linear in linears:
            outputs = slice(self.outputs, self.outputs + linear.out_features)
            self.outputs = outputs.stop
            if hasattr(linear, "lora_A"):
                name = linear.active_adapters[0]
                ranks = slice(self.rank, self.rank + linear.r[name])
                self.rank = ranks.stop
                down, up = linear.lora_A[name].weight, linear.lora_B[name].weight
                self.members.append(
                    Adapter(down, up, linear.scaling[name], linear.lora_dropout[name], outputs, ranks)
                )


class Bank:
    """Carries the matrices to the projections at each call, and their gradients back in fp32."""

    def __init__(self, groups: Sequence[Adapters], dtype: torch.dtype, device: torch.device) -> None:
        self.groups, self.dtype = [group for group in groups if group.rank], dtype
        self.matrices = [matrix for group in self.groups for one in group.members for matrix in one[:2]]
        self.sizes = [group.rank * side for group in self.groups for side in (group.inputs, group.outputs)]
        places, scales = [torch.zeros(0, dtype=torch.int64)], [torch.zeros(0)]
        for group, (down, up) in self._split(torch.arange(sum(self.sizes))).items():
            for one in group.members:
                places += [down[one.ranks].flatten(), up[one.outputs, one.ranks].flatten()]
                scales += [torch.ones(one.down.numel()), torch.full((one.up.numel(),), float(one.scale))]
        self.places, self.scales = torch.cat(places).to(device), torch.cat(scales).to(device)

    def gather(self) -> Tensor:
        """The matrices as they are now, end to end."""
        return _Join.apply(*self.matrices) if self.matrices else self.scales

    def arrange(self, gathered: Tensor) -> dict[Adapters, Update]:
        if not self.groups:
            return {}
        arranged = gathered.new_zeros(sum(self.sizes)).scatter_(0, self.places, gathered * self.scales)
        return self._split(arranged.to(self.dtype))

    def _split(self, arranged: Tensor) -> dict[Adapters, Update]:
        pieces = iter(arranged.split(self.sizes))
        return {
            group: Update(next(pieces).view(group.rank, -1), next(pieces).view(-1, group.rank))
            for group in self.groups
        }


class _Join(torch.autograd.Function):
    """`torch.cat` of flattened tensors, as one node of the backward pass and not one for each."""

    @staticmethod
    def forward(ctx: Any, *matrices: Tensor) -> Tensor:
        ctx.shapes = [matrix.shape for matrix in matrices]
        return torch.cat([matrix.flatten() for matrix in matrices])

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, ...]:
        pieces = grad.split([shape.numel() for shape in ctx.shapes])
        return tuple(piece.view(*shape) for piece, shape in zip(pieces, ctx.shapes, strict=True))
