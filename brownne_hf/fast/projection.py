"""Frozen linear layers that share an input, with their LoRA updates, as one product."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F


class Projection:
    """`x @ W.T + b + scale * x @ A.T @ B.T` for each of `linears`, side by side.

    The frozen weights are copied once, in the dtype of the computation. Every `A` is a band of `down`, and
    every `B` a block on the diagonal of `up`. They are copied from the modules at each call, and their
    gradients arrive there in fp32.
    """

    def __init__(self, linears: Sequence[Any], dtype: torch.dtype, device: torch.device) -> None:
        self.weight = torch.cat([linear.weight.detach().to(device, dtype) for linear in linears])
        self.bias = torch.cat([linear.bias.detach().to(device, dtype) for linear in linears])
        self.matrices: list[Tensor] = []
        self._places: list[tuple[slice, slice]] = []
        scales: list[float] = []
        output = 0
        for linear in linears:
            outputs = slice(output, output := output + linear.out_features)
            if hasattr(linear, "lora_A"):
                name = linear.active_adapters[0]
                self.matrices += [linear.lora_A[name].weight, linear.lora_B[name].weight]
                self._places.append((outputs, slice(len(scales), len(scales) + linear.r[name])))
                scales += [linear.scaling[name]] * linear.r[name]
        self.scales = torch.tensor(scales, dtype=torch.float32, device=device)
        self.down = self.weight.new_zeros(len(scales), self.weight.shape[1])
        self.up = self.weight.new_zeros(output, len(scales))
        self._slots = self.parts(self.down, self.up)

    def __call__(self, x: Tensor) -> Tensor:
        return _Project.apply(x, self, *self.matrices)

    def product(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weight, self.bias)

    def transposed_product(self, grad: Tensor) -> Tensor:
        return grad @ self.weight

    def parts(self, down: Tensor, up: Tensor) -> list[Tensor]:
        """The views that correspond to `matrices`."""
        return [view for outputs, ranks in self._places for view in (down[ranks], up[outputs, ranks])]

    def refresh(self) -> None:
        torch._foreach_copy_(self._slots, self.matrices)


class PackedProjection(Projection):
    """The same through oneDNN, with weights laid out for it ahead of time.

    torch's own product repeats that layout at every call, and in fp32 it goes through MKL, which runs at
    half speed on AMD processors.
    """

    def __init__(self, linears: Sequence[Any], dtype: torch.dtype, device: torch.device) -> None:
        super().__init__(linears, dtype, device)
        self.weight = _pack(self.weight)
        self._transposed: Tensor | None = None

    @staticmethod
    def is_available(dtype: torch.dtype) -> bool:
        x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
        if not (x86 and torch.backends.mkldnn.is_available()):
            return False
        return dtype == torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported()

    def product(self, x: Tensor) -> Tensor:
        return _packed_product(x, self.weight, self.bias)

    def transposed_product(self, grad: Tensor) -> Tensor:
        if self._transposed is None:  # Prediction never needs it.
            self._transposed = _pack(self.weight.to_dense().T.contiguous())
        return _packed_product(grad, self._transposed, None)


class _Project(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, projection: Projection, *matrices: Tensor) -> Tensor:
        ctx.projection = projection
        out = projection.product(x)
        if matrices:
            projection.refresh()
            narrow = F.linear(x, projection.down).mul_(projection.scales)
            ctx.save_for_backward(x, narrow)
            out.addmm_(narrow, projection.up.T)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        projection = ctx.projection
        dx = projection.transposed_product(grad) if ctx.needs_input_grad[0] else None
        if not projection.matrices:
            return dx, None
        x, narrow = ctx.saved_tensors
        dnarrow = (grad @ projection.up).mul_(projection.scales)
        if dx is not None:
            dx.addmm_(dnarrow, projection.down)
        return dx, None, *projection.parts((dnarrow.T @ x).float(), (narrow.T @ grad).float().T)


def _pack(weight: Tensor) -> Tensor:
    # The row count is a hint for choosing a layout; any number of rows can use the result.
    return torch.ops.mkldnn._reorder_linear_weight(weight, 512)


def _packed_product(x: Tensor, packed: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(x, packed, bias, "none", [], "")
