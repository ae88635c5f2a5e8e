"""The operations of `portable`, as CPU kernels with their own backward passes.

`gelu` and `add_and_normalise` overwrite their first argument with what the backward pass needs. It is a
projection's fresh output, which nothing else reads, and it is still in the cache.
"""

import functools
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from brownne_hf.core.noise import draw_keys

from . import attention_kernels, token_kernels
from .packing import Packing


def pack(attention_mask: Tensor) -> Packing:
    return Packing.of(attention_mask).rounded_up()


def dropout(x: Tensor, rate: float) -> Tensor:
    if not rate:
        return x
    factors = torch.empty_like(x)
    token_kernels.fill_mask(factors, _mask(rate))
    return factors.mul_(x)


def gelu(x: Tensor) -> Tensor:
    return _Gelu.apply(x)


def attend(qkv: Tensor, packing: Packing, heads: int, rate: float, first_only: bool) -> Tensor:
    return _Attend.apply(qkv, _plan(packing, heads, first_only), _mask(rate), first_only)


def add_and_normalise(update: Tensor, residual: Tensor, norm: nn.LayerNorm, rate: float) -> Tensor:
    return _AddAndNormalise.apply(update, residual, norm, _mask(rate))


@functools.lru_cache(maxsize=1)
def _plan(packing: Packing, heads: int, first_only: bool) -> attention_kernels.Plan:
    return attention_kernels.plan(packing.starts.numpy(), heads, first_only, torch.get_num_threads())


def _mask(rate: float) -> token_kernels.Mask:
    key = int(draw_keys(1)) if rate else 0
    return token_kernels.Mask(key, np.uint32(rate * (2**32 - 1)), np.float32(1 / (1 - rate)))


class _Gelu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        out = torch.empty_like(x)
        token_kernels.gelu(x, out)
        ctx.save_for_backward(x)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        (slope,) = ctx.saved_tensors
        return grad.mul_(slope)


class _AddAndNormalise(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, update: Tensor, residual: Tensor, norm: nn.LayerNorm, mask: token_kernels.Mask
    ) -> Tensor:
        out = torch.empty_like(update)
        scales = torch.empty(len(update), dtype=torch.float32)
        token_kernels.normalise(update, residual, norm.weight, norm.bias, norm.eps, mask, out, scales)
        ctx.save_for_backward(update, scales, norm.weight)
        ctx.mask = mask
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None, None]:
        normalised, scales, gain = ctx.saved_tensors
        dupdate, dresidual = torch.empty_like(normalised), torch.empty_like(normalised)
        token_kernels.normalise_backward(
            grad.contiguous(), normalised, scales, gain, ctx.mask, dupdate, dresidual
        )
        return dupdate, dresidual, None, None


class _Attend(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, qkv: Tensor, plan: attention_kernels.Plan, mask: token_kernels.Mask, first_only: bool
    ) -> Tensor:
        out = qkv.new_empty(len(plan.starts) - 1 if first_only else len(qkv), qkv.shape[1] // 3)
        out[plan.query_starts[-1] :] = 0
        weights = qkv.new_empty(plan.heads * plan.weight_starts[-1] if ctx.needs_input_grad[0] else 0)
        attention_kernels.attend(qkv, plan, mask, out, weights)
        ctx.save_for_backward(qkv, weights)
        ctx.plan, ctx.boost, ctx.first_only = plan, mask.boost, first_only
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None, None]:
        qkv, weights = ctx.saved_tensors
        dqkv = torch.empty_like(qkv)
        dqkv[0 if ctx.first_only else ctx.plan.starts[-1] :] = 0
        attention_kernels.attend_backward(qkv, ctx.plan, ctx.boost, weights, grad.contiguous(), dqkv)
        return dqkv, None, None, None
