"""CPU kernels that treat each token alone: dropout, GELU, and dropout + residual + LayerNorm."""

import math
from typing import NamedTuple

import numpy as np
from numba import float32, prange

from brownne_hf.core.jit import Array, exp2, helper, kernel, load, polynomial, random_bits, store

# A minimax fit to log2 of the normal distribution's upper tail. GELU comes out within 1e-6.
_LOG_TAIL = (-1.00000185, -1.15105205, -0.459414204, -0.052342972, 0.00728220347, -0.000500224292)
_HAZARD = tuple(-math.log(2) * power * coefficient for power, coefficient in enumerate(_LOG_TAIL))[1:]


class Mask(NamedTuple):
    """A dropout mask that is never stored: a noise stream, and the cut below which an element drops."""

    key: int
    cut: np.uint32
    boost: np.float32


@helper
def mask_factor(mask: Mask, index: int) -> np.float32:
    return mask.boost if random_bits(mask.key, index) >= mask.cut else float32(0)


@kernel
def fill_mask(out: Array, mask: Mask) -> None:
    for token in prange(len(out)):
        line, at = out[token], np.int64(token) * out.shape[1]
        for i in range(line.size):
            store(line, i, mask_factor(mask, at + i))


@helper
def _gelu_row(x: Array, out: Array) -> None:
    for i in range(x.size):
        value = load(x, i)
        tail = exp2(polynomial(abs(value), _LOG_TAIL))
        below = float32(1) - tail if value > 0 else tail
        store(out, i, value * below)
        store(x, i, below + value * tail * polynomial(abs(value), _HAZARD))


@kernel
def gelu(x: Array, out: Array) -> None:
    """Writes GELU to `out`, and its slope over `x`."""
    for token in prange(len(x)):
        _gelu_row(x[token], out[token])


@helper
def _normalise_row(
    update: Array, residual: Array, gain: Array, bias: Array, eps: float, mask: Mask, at: int, out: Array
) -> float:
    width = update.size
    # The sum is rounded to its storage first, so that the statistics are those of the stored values.
    total = float32(0)
    for i in range(width):
        store(update, i, load(residual, i) + load(update, i) * mask_factor(mask, at + i))
        total += load(update, i)
    mean = total / float32(width)
    squares = float32(0)
    for i in range(width):
        squares += (load(update, i) - mean) * (load(update, i) - mean)
    scale = float32(1 / math.sqrt(squares / width + eps))
    for i in range(width):
        normalised = (load(update, i) - mean) * scale
        store(update, i, normalised)
        store(out, i, normalised * load(gain, i) + load(bias, i))
    return scale


@kernel
def normalise(
    update: Array,
    residual: Array,
    gain: Array,
    bias: Array,
    eps: float,
    mask: Mask,
    out: Array,
    scales: Array,
) -> None:
    """Writes `LayerNorm(residual + dropout(update))` to `out`, and that before its gain over `update`."""
    for token in prange(len(update)):
        at = np.int64(token) * update.shape[1]
        scales[token] = _normalise_row(update[token], residual[token], gain, bias, eps, mask, at, out[token])


@helper
def _normalise_backward_row(
    grad: Array,
    normalised: Array,
    scale: float,
    gain: Array,
    mask: Mask,
    at: int,
    dupdate: Array,
    dsum: Array,
) -> None:
    width = grad.size
    total = along = float32(0)
    for i in range(width):
        scaled = load(grad, i) * load(gain, i)
        total += scaled
        along += scaled * load(normalised, i)
    total, along = total / float32(width), along / float32(width)
    for i in range(width):
        value = (load(grad, i) * load(gain, i) - total - load(normalised, i) * along) * scale
        store(dsum, i, value)
        store(dupdate, i, value * mask_factor(mask, at + i))


@kernel
def normalise_backward(
    grad: Array, normalised: Array, scales: Array, gain: Array, mask: Mask, dupdate: Array, dresidual: Array
) -> None:
    for token in prange(len(grad)):
        at = np.int64(token) * grad.shape[1]
        _normalise_backward_row(
            grad[token], normalised[token], scales[token], gain, mask, at, dupdate[token], dresidual[token]
        )
