"""The Brownian formula on the CPU: `noise.forward` and `noise.backward`, each as one pass over memory."""

from collections.abc import Callable

import numpy as np
import torch
from numba import float32, int64, prange
from torch import Tensor

from .jit import Array, as_array, helper, kernel, load, standard_normal, store

# Threads take whole blocks, so an element meets the same instructions at any thread count.
_BLOCK = 4096

_NATIVE = (torch.float32, torch.bfloat16, torch.float64)


def forward(x: Tensor, kept: Tensor | None, key: int, alpha: float) -> Tensor:
    return _run(_forward, x, kept, key, alpha, x.dtype if kept is None else kept.dtype)


def backward(grad: Tensor, x: Tensor | None, key: int, deviation: float) -> Tensor:
    return _run(_backward, grad, x, key, deviation, grad.dtype)


def _run(
    launch: Callable[..., None],
    first: Tensor,
    second: Tensor | None,
    key: int,
    scale: float,
    dtype: torch.dtype,
) -> Tensor:
    native = dtype in _NATIVE
    out = first.new_empty(first.shape, dtype=dtype if native else torch.float32)
    launch(_flat(out), _flat(first), None if second is None else _flat(second), key, np.float32(scale))
    return out if native else out.to(dtype)


def _flat(x: Tensor) -> Array:
    return as_array((x if x.dtype in _NATIVE else x.float()).contiguous()).ravel()


@helper
def _block(index: int, size: int) -> range:
    start = int64(index) * _BLOCK
    return range(start, min(start + _BLOCK, size))


@helper
def _forward_block(block: int, out: Array, x: Array, kept: Array | None, key: int, alpha: float) -> None:
    for i in _block(block, out.size):
        value = load(x, i)
        base = max(value, float32(0)) if kept is None else load(kept, i)
        store(out, i, base + alpha * np.sqrt(abs(value)) * standard_normal(key, i))


@helper
def _backward_block(block: int, out: Array, grad: Array, x: Array | None, key: int, deviation: float) -> None:
    for i in _block(block, out.size):
        slope = float32(0) if x is None else float32(load(x, i) > 0)
        store(out, i, load(grad, i) * (slope + deviation * standard_normal(key, i)))


@kernel
def _forward(out: Array, x: Array, kept: Array | None, key: int, alpha: float) -> None:
    for block in prange(-(-out.size // _BLOCK)):
        _forward_block(block, out, x, kept, key, alpha)


@kernel
def _backward(out: Array, grad: Array, x: Array | None, key: int, deviation: float) -> None:
    for block in prange(-(-out.size // _BLOCK)):
        _backward_block(block, out, grad, x, key, deviation)
