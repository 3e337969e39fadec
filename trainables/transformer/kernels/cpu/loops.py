"""The CPU's kernels for the layer norm, the activation and attention."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trainables.transformer.kernels.cpu.lanes import (
    LANES,
    Array,
    as_exponent,
    full,
    get,
    kernel,
    put,
    sqrt,
    where_below,
)

Columns = NDArray[np.int64]

GELU, GELU_TANH, RELU = range(3)
ROUNDER = 1.5 * 2**23 + 127  # adding it rounds to a whole number, whose last bits are then a float's exponent
TANH = 2 * math.sqrt(2 / math.pi)


@kernel
def exp(x: Any) -> Any:
    """Return exp(x), for x up to 0. Below -60 it is 0, since numbers near the smallest are slow."""
    rounded = x * (1 / math.log(2)) + ROUNDER
    exponent = rounded - ROUNDER
    r = x - exponent * 0.693359375 - exponent * (math.log(2) - 0.693359375)  # the first product is exact
    series = 1 + r * (
        1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720 + r * (1 / 5040))))))
    )
    return where_below(x, -60, 0, series * as_exponent(rounded))


@kernel
def normalise(x: Array, normed: Array, scales: Array) -> None:
    width = x.shape[1] - 1
    for c in range(len(x)):
        mean = variance = full(0)
        for d in range(width):
            mean += get(x, c, d)
        mean /= width
        for d in range(width):
            variance += (get(x, c, d) - mean) * (get(x, c, d) - mean)
        scale = 1 / sqrt(variance / width + 1e-5)
        for d in range(width):
            put(normed, c, d, (get(x, c, d) - mean) * scale)
        put(scales, c, 0, scale)


@kernel
def normalise_back(grad: Array, normed: Array, scales: Array) -> None:
    """Turn the gradient of `normed` into that of the norm's input, in place."""
    width = grad.shape[1] - 1
    for c in range(len(grad)):
        mean = projection = full(0)
        for d in range(width):
            mean += get(grad, c, d)
            projection += get(grad, c, d) * get(normed, c, d)
        mean = mean / width
        projection = projection / width
        scale = get(scales, c, 0)
        for d in range(width):
            put(grad, c, d, (get(grad, c, d) - mean - projection * get(normed, c, d)) * scale)


@kernel
def activate(x: Array, out: Array, kind: int) -> None:
    """Write the activation, which is x times a gate, to `out`. Its derivative replaces `x`."""
    for c in range(len(x)):
        for d in range(x.shape[1] - 1):
            v = get(x, c, d)
            size = where_below(v, 0, 0 - v, v)
            if kind == GELU:  # the normal's tail, by Abramowitz and Stegun's 26.2.17
                gate_slope = exp(-0.5 * v * v) * (1 / math.sqrt(2 * math.pi))
                t = 1 / (1 + 0.2316419 * size)
                terms = 0.319381530 + t * (
                    -0.356563782 + t * (1.781477937 + t * (1.330274429 * t - 1.821255978))
                )
                tail = gate_slope * t * terms
            elif kind == GELU_TANH:
                odds = exp(-TANH * size * (1 + 0.044715 * v * v))
                tail = odds / (1 + odds)
                gate_slope = tail * (1 - tail) * TANH * (1 + 3 * 0.044715 * v * v)
            else:
                tail = gate_slope = full(0)
            gate = where_below(0, v, 1 - tail, tail)
            put(out, c, d, v * gate)
            put(x, c, d, gate + v * gate_slope)


@kernel
def attend(qkv: Array, queries: Columns, probs: Array, mask: Array | None, attended: Array) -> None:
    """Compute causal attention. `probs` and `mask` have a row for each head and query, and a column for each key."""
    width = qkv.shape[1] // 3
    length = probs.shape[1] - 1
    head_size = width * len(queries) // len(probs)
    dropped = np.empty((1, length, LANES), np.float32)
    for row in range(len(probs)):
        head_start = row // len(queries) * head_size
        i = row % len(queries)
        c = queries[i]
        first = c - c % length  # the column of the sequences' first position
        keys = c % length + 1
        max_score = full(-np.inf)
        total = full(0)
        for s in range(keys):
            score = full(0)
            for d in range(head_start, head_start + head_size):
                score += get(qkv, c, d) * get(qkv, first + s, width + d)
            max_score = where_below(max_score, score, score, max_score)
            put(probs, row, s, score)
        for s in range(keys):
            put(probs, row, s, exp((get(probs, row, s) - max_score) * head_size**-0.5))
            total += get(probs, row, s)
        total = 1 / total
        for s in range(keys):
            prob = get(probs, row, s) * total
            put(probs, row, s, prob)
            put(dropped, 0, s, prob if mask is None else prob * get(mask, row, s))
        for d in range(head_start, head_start + head_size):
            value = full(0)
            for s in range(keys):
                value += get(dropped, 0, s) * get(qkv, first + s, 2 * width + d)
            put(attended, i, d, value)


@kernel
def attend_back(
    qkv: Array, queries: Columns, probs: Array, mask: Array | None, grad: Array, out: Array
) -> None:
    """Add the gradient of `qkv` to `out`, given `grad`, the gradient of `attended`."""
    width = qkv.shape[1] // 3
    length = probs.shape[1] - 1
    head_size = width * len(queries) // len(probs)
    dropped = np.empty((1, length, LANES), np.float32)
    scores = np.empty((1, length, LANES), np.float32)
    for row in range(len(probs)):
        head_start = row // len(queries) * head_size
        i = row % len(queries)
        c = queries[i]
        first = c - c % length  # the column of the sequences' first position
        keys = c % length + 1
        total = full(0)
        for s in range(keys):
            slope = full(0)
            for d in range(head_start, head_start + head_size):
                slope += get(grad, i, d) * get(qkv, first + s, 2 * width + d)
            prob = get(probs, row, s) if mask is None else get(probs, row, s) * get(mask, row, s)
            put(dropped, 0, s, prob)
            put(scores, 0, s, slope * prob)
            total += slope * prob
        for s in range(keys):
            put(scores, 0, s, (get(scores, 0, s) - total * get(probs, row, s)) * head_size**-0.5)
        for d in range(head_start, head_start + head_size):
            query = get(qkv, c, d)
            grad_out = get(grad, i, d)
            value = full(0)
            k = width + d
            v = 2 * width + d
            for s in range(keys):
                value += get(scores, 0, s) * get(qkv, first + s, k)
                put(out, first + s, k, get(out, first + s, k) + get(scores, 0, s) * query)
                put(out, first + s, v, get(out, first + s, v) + get(dropped, 0, s) * grad_out)
            put(out, c, d, value)
