"""A block's matrix products, four by three vectors at a time, which is what sixteen registers hold.

A library would first copy the activations into such a layout. A tile that overhangs repeats the last row or column.
"""

from typing import Any

from numba import uint64

from trainables.transformer.kernels.cpu.lanes import Array, full, get, kernel, put, total

COLUMNS = 64  # of a weight gradient's sum at a time, so that they stay in the cache


@kernel
def matmul(matrix: Array, x: Array, out: Array) -> None:
    """Multiply each column of `x` by a matrix (in, out)."""
    inputs, outputs = matrix.shape
    for column in range(0, len(x), 3):
        c = _four_indices(column, len(x))
        for output in range(0, outputs, 4):
            o = _four_indices(output, outputs)
            tile = _zeros()
            for i in range(inputs):
                weights = (
                    full(matrix[i, o[0]]),
                    full(matrix[i, o[1]]),
                    full(matrix[i, o[2]]),
                    full(matrix[i, o[3]]),
                )
                tile = _add_outer(tile, weights, (get(x, c[0], i), get(x, c[1], i), get(x, c[2], i)))
            for row in range(4):
                for col in range(3):
                    put(out, c[col], o[row], tile[row][col])


@kernel
def weight_grad(x: Array, grad: Array, out: Array) -> None:
    """Write to `out` (in, out) the sum over columns and lanes of `x` times `grad`."""
    inputs, outputs = out.shape
    out[:] = 0
    for first in range(0, len(x), COLUMNS):
        for output in range(0, outputs, 4):
            o = _four_indices(output, outputs)
            for input in range(0, inputs, 3):
                i = _four_indices(input, inputs)
                tile = _zeros()
                for c in range(first, min(first + COLUMNS, len(x))):
                    grads = get(grad, c, o[0]), get(grad, c, o[1]), get(grad, c, o[2]), get(grad, c, o[3])
                    tile = _add_outer(tile, grads, (get(x, c, i[0]), get(x, c, i[1]), get(x, c, i[2])))
                for row in range(4):
                    for col in range(3):
                        if output + row < outputs and input + col < inputs:
                            out[i[col], o[row]] += total(tile[row][col])


@kernel
def _four_indices(first: int, count: int) -> Any:
    """Return four indices from `first`, clamped below `count`. Unsigned ones spare Numba a check for negatives."""
    last = uint64(count - 1)
    return (
        uint64(first),
        min(uint64(first + 1), last),
        min(uint64(first + 2), last),
        min(uint64(first + 3), last),
    )


@kernel
def _zeros() -> Any:
    row = full(0), full(0), full(0)
    return row, row, row, row


@kernel
def _add_outer(tile: Any, a: Any, b: Any) -> Any:
    return _add(tile[0], a[0], b), _add(tile[1], a[1], b), _add(tile[2], a[2], b), _add(tile[3], a[3], b)


@kernel
def _add(row: Any, a: Any, b: Any) -> Any:
    return row[0] + a * b[0], row[1] + a * b[1], row[2] + a * b[2]
