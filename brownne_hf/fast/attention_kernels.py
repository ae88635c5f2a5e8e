"""Self-attention on the CPU with no padding: each head of each row is worked out within one core's cache.

Scores are held as (key, query), so that the softmax runs down columns and needs no sums across a vector.
The weights are kept for the backward pass, negated where dropout removed them.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import float32, prange

from brownne_hf.core.jit import Array, exp2, helper, kernel, load, store

from .small_product import PADDING, multiply, padded
from .token_kernels import Mask, mask_factor


class Plan(NamedTuple):
    """Where each row begins among the tokens, the queries and one head's weights."""

    starts: Array
    query_starts: Array
    weight_starts: Array
    heads: int
    longest: int
    parts: int


def plan(starts: Array, heads: int, first_only: bool, threads: int) -> Plan:
    query_starts = np.arange(len(starts)) if first_only else starts
    lengths = np.diff(starts)
    sizes = lengths * (-(-np.diff(query_starts) // PADDING) * PADDING)
    return Plan(
        starts, query_starts, np.concatenate(([0], sizes.cumsum())), heads, int(lengths.max()), threads
    )


@helper
def _tasks(plan: Plan, part: int) -> range:
    """Tasks run through all rows before the next head, so each thread gets long and short rows alike."""
    count = plan.heads * (len(plan.starts) - 1)
    return range(count * np.int64(part) // plan.parts, count * (np.int64(part) + 1) // plan.parts)


@helper
def _locate(plan: Plan, task: int) -> tuple[int, int, int, int, int, int]:
    """A task's head, first token, tokens, first query, queries and first weight."""
    head, row = divmod(task, len(plan.starts) - 1)
    start, query_start = plan.starts[row], plan.query_starts[row]
    keys, queries = plan.starts[row + 1] - start, plan.query_starts[row + 1] - query_start
    return head, start, keys, query_start, queries, head * plan.weight_starts[-1] + plan.weight_starts[row]


@helper
def _scratch(rows: int, columns: int) -> Array:
    return np.zeros((padded(rows), padded(columns)), np.float32)


@helper
def _read(tile: Array, source: Array, row: int, rows: int, column: int, columns: int, scale: float) -> None:
    for i in range(rows):
        target, line = tile[i], source[row + i]
        for j in range(columns):
            store(target, j, load(line, column + j) * scale)


@helper
def _write(tile: Array, target: Array, row: int, rows: int, column: int, columns: int) -> None:
    for i in range(rows):
        source, line = tile[i], target[row + i]
        for j in range(columns):
            store(line, column + j, load(source, j))


@helper
def _transpose(out: Array, tile: Array, rows: int, columns: int) -> None:
    for j in range(columns):
        target = out[j]
        for i in range(rows):
            store(target, i, load(tile[i], j))


@helper
def _add_bias(scores: Array, bias: Array, keys: int, queries: int) -> None:
    for j in range(keys):
        line, at = scores[j], bias.size // 2 - j
        for i in range(queries):
            store(line, i, load(line, i) + load(bias, at + i) * float32(math.log2(math.e)))


@helper
def _softmax(scores: Array, keys: int, lanes: int, top: Array, total: Array) -> None:
    """From base-2 scores to unnormalised weights, with the reciprocal of their sums in `total`."""
    for i in range(lanes):
        store(top, i, load(scores[0], i))
        store(total, i, float32(0))
    for j in range(1, keys):
        line = scores[j]
        for i in range(lanes):
            store(top, i, load(line, i) if load(line, i) > load(top, i) else load(top, i))
    for j in range(keys):
        line = scores[j]
        for i in range(lanes):
            weight = exp2(load(line, i) - load(top, i))
            store(line, i, weight)
            store(total, i, load(total, i) + weight)
    for i in range(lanes):
        store(total, i, float32(1) / load(total, i))


@helper
def _attend_part(
    qkv: Array, plan: Plan, part: int, bias: Array, mask: Mask, out: Array, weights: Array
) -> None:
    width = out.shape[1]
    size = width // plan.heads
    scale, one = float32(math.log2(math.e) / math.sqrt(size)), float32(1)
    operand, mixed = _scratch(plan.longest, size), _scratch(plan.longest, size)
    turned, scores = _scratch(size, plan.longest), _scratch(plan.longest, plan.longest)
    top, total = np.empty(scores.shape[1], np.float32), np.empty(scores.shape[1], np.float32)
    for task in _tasks(plan, part):
        head, start, keys, query_start, queries, at = _locate(plan, task)
        lanes = padded(queries)
        _read(operand, qkv, start, queries, head * size, size, scale)
        _transpose(turned, operand, queries, size)
        _read(operand, qkv, start, keys, width + head * size, size, one)
        multiply(scores, operand, turned, keys, size, queries)
        if bias.size:
            _add_bias(scores, bias[head % len(bias)], keys, queries)
        _softmax(scores, keys, lanes, top, total)
        for j in range(keys):
            line = scores[j]
            for i in range(lanes):
                weight, factor = load(line, i) * load(total, i), mask_factor(mask, at + j * lanes + i)
                store(line, i, weight * factor)
                if weights.size:
                    store(weights, at + j * lanes + i, weight if factor else -weight)
        _read(operand, qkv, start, keys, 2 * width + head * size, size, one)
        multiply(mixed, scores.T, operand, queries, keys, size)
        _write(mixed, out, query_start, queries, head * size, size)


@kernel
def attend(qkv: Array, plan: Plan, bias: Array, mask: Mask, out: Array, weights: Array) -> None:
    """`bias` is `Geometry.bias`, and `weights` is filled for the backward pass. Either may be empty."""
    for part in prange(plan.parts):
        _attend_part(qkv, plan, part, bias, mask, out, weights)


@helper
def _backward_part(
    qkv: Array, plan: Plan, part: int, boost: float, weights: Array, grad: Array, dqkv: Array
) -> None:
    width = grad.shape[1]
    size = width // plan.heads
    scale, one = float32(1 / math.sqrt(size)), float32(1)
    operand, result = _scratch(plan.longest, size), _scratch(plan.longest, size)
    kept, dscores = _scratch(plan.longest, plan.longest), _scratch(plan.longest, plan.longest)
    dmixed, turned = _scratch(plan.longest, size), _scratch(size, plan.longest)
    mean = np.empty(kept.shape[1], np.float32)
    for task in _tasks(plan, part):
        head, start, keys, query_start, queries, at = _locate(plan, task)
        lanes = padded(queries)
        query, key, value = head * size, width + head * size, 2 * width + head * size
        _read(dmixed, grad, query_start, queries, query, size, boost)
        _transpose(turned, dmixed, queries, size)
        _read(operand, qkv, start, keys, value, size, one)
        multiply(dscores, operand, turned, keys, size, queries)

        mean[:lanes] = 0
        for j in range(keys):
            line, dline = kept[j], dscores[j]
            for i in range(lanes):
                weight = load(weights, at + j * lanes + i)
                weight = weight if weight > 0 else float32(0)
                store(line, i, weight)
                store(mean, i, load(mean, i) + weight * load(dline, i))
        for j in range(keys):
            line, dline = kept[j], dscores[j]
            for i in range(lanes):
                weight = abs(load(weights, at + j * lanes + i))
                store(dline, i, load(line, i) * load(dline, i) - weight * load(mean, i))

        multiply(result, kept, dmixed, keys, queries, size)
        _write(result, dqkv, start, keys, value, size)
        _read(operand, qkv, start, queries, query, size, scale)
        multiply(result, dscores, operand, keys, queries, size)
        _write(result, dqkv, start, keys, key, size)
        _read(operand, qkv, start, keys, key, size, scale)
        multiply(result, dscores.T, operand, queries, keys, size)
        _write(result, dqkv, start, queries, query, size)


@kernel
def attend_backward(qkv: Array, plan: Plan, boost: float, weights: Array, grad: Array, dqkv: Array) -> None:
    for part in prange(plan.parts):
        _backward_part(qkv, plan, part, boost, weights, grad, dqkv)
