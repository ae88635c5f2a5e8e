"""Frozen linear layers that share an input, with their LoRA updates, as one product."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F


class Projection:
    """`x @ W.T + b + scale * x @ A.T @ B.T` for each of `linears`, side by side.

    The frozen weights are copied once, in the dtype of the computation. `A` and `B` are read from the
    modules at each call, and their gradients arrive there in fp32.
    """

    def __init__(self, linears: Sequence[Any], dtype: torch.dtype, device: torch.device) -> None:
        self.linears = linears
        self.adapted = any(hasattr(linear, "lora_A") for linear in linears)
        self.weight = torch.cat([linear.weight.detach().to(device, dtype) for linear in linears])
        self.bias = torch.cat([linear.bias.detach().to(device, dtype) for linear in linears])

    def __call__(self, x: Tensor) -> Tensor:
        out = F.linear(x, self.weight, self.bias)
        if not self.adapted:
            return out
        down, up = self.factors(x.dtype)
        return out.addmm_(x @ down.T, up.T)

    def factors(self, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """Every `A` stacked, and every `scale * B` on the diagonal of one matrix."""
        downs, ups = [], []
        for linear in self.linears:
            if hasattr(linear, "lora_A"):
                name = linear.active_adapters[0]
                downs.append(linear.lora_A[name].weight)
                ups.append(linear.lora_B[name].weight * linear.scaling[name])
            else:
                ups.append(self.bias.new_empty(linear.out_features, 0, dtype=torch.float32))
        return torch.cat(downs).to(dtype), torch.block_diag(*ups).to(dtype)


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

    def __call__(self, x: Tensor) -> Tensor:
        return _Project.apply(x, self, *(self.factors(x.dtype) if self.adapted else (None, None)))

    def transposed(self) -> Tensor:
        """Packed on first use, since prediction never needs it."""
        if self._transposed is None:
            self._transposed = _pack(self.weight.to_dense().T.contiguous())
        return self._transposed


class _Project(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, frozen: PackedProjection, down: Tensor | None, up: Tensor | None
    ) -> Tensor:
        ctx.frozen = frozen
        out = _product(x, frozen.weight, frozen.bias)
        if down is not None and up is not None:
            narrow = x @ down.T
            ctx.save_for_backward(x, narrow, down, up)
            out.addmm_(narrow, up.T)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, None, Tensor | None, Tensor | None]:
        dx = _product(grad, ctx.frozen.transposed(), None) if ctx.needs_input_grad[0] else None
        if not ctx.frozen.adapted:
            return dx, None, None, None
        x, narrow, down, up = ctx.saved_tensors
        dnarrow = grad @ up
        if dx is not None:
            dx.addmm_(dnarrow, down)
        return dx, None, dnarrow.T @ x, (narrow.T @ grad).T


def _pack(weight: Tensor) -> Tensor:
    # The row count is a hint for choosing a layout; any number of rows can use the result.
    return torch.ops.mkldnn._reorder_linear_weight(weight, 512)


def _product(x: Tensor, packed: Tensor, bias: Tensor | None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise.default(x, packed, bias, "none", [], "")
