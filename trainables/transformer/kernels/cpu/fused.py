"""`blocks.blocks` for one core: a member at a time, with its sequences side by side in the processor's vectors.

So attention needs no change of layout and skips the future, and a member's activations stay in the cache.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from trainables.transformer.blocks import EVERY, Options, Weights, dropout_mask
from trainables.transformer.kernels.cpu import loops, products
from trainables.transformer.kernels.cpu.lanes import LANES, Array
from trainables.transformer.kernels.cpu.loops import Columns

Backward = Callable[[Array, list[Array] | None], Array]
QKV, PROJECT, UP, DOWN = range(4)  # a block's matrices
ACTIVATIONS = {"gelu": loops.GELU, "gelu_tanh": loops.GELU_TANH, "relu": loops.RELU}
# Beyond these, the plain path is about as fast, or faster.
MAX_WIDTH = 128
MAX_LENGTH = 128
MIN_AREA = 100  # length times width
MAX_PADDING = 1 / 3  # as a fraction of the batch


def covers(shape: Sequence[int]) -> bool:
    """Whether these kernels are the faster way for a stream of this shape. A batch is padded to whole vectors."""
    _, batch, length, width = shape
    is_in_range = width <= MAX_WIDTH and length <= MAX_LENGTH and length * width >= MIN_AREA
    padding = -batch % LANES
    return is_in_range and padding <= MAX_PADDING * batch


def blocks(x: Tensor, weights: Weights, seeds: Tensor, options: Options, read: slice = EVERY) -> Tensor:
    K, B, T, D = x.shape
    if B % LANES:
        x = torch.cat([x, x.new_zeros(K, -B % LANES, T, D)], 1)
    x = x.unflatten(1, (-1, LANES)).movedim(2, -1)  # (K, groups, T, D, LANES)
    # Each bias becomes its matrix's last row, which meets the activations' last feature, a 1.
    pairs = zip(weights[::2], weights[1::2], strict=True)
    matrices = [torch.cat([matrix, bias[:, :, None]], 2) for matrix, bias in pairs]
    y: Tensor = _Blocks.apply(x, seeds, options, read, torch.is_grad_enabled(), *matrices)  # type: ignore[no-untyped-call]
    return y.movedim(-1, 2).flatten(1, 2)[:, :B]


class _Blocks(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, seeds: Tensor, options: Options, read: slice, training: bool, *matrices: Tensor
    ) -> Tensor:
        K, groups, T, D, _ = x.shape
        layers = seeds.shape[1]
        columns = np.arange(groups * T).reshape(groups, T)
        all_columns = columns.ravel()
        read_columns = columns[:, read].flatten()
        weights = [matrix.detach().numpy() for matrix in matrices]
        y = x.new_empty(K, len(read_columns), D, LANES)
        ctx.backward_fns = [[] for _ in range(K)]
        ctx.shapes = [tensor.shape for tensor in (x, *matrices)]
        for k in range(K):
            stream = _to_columns(x[k].detach())
            for i in range(layers):
                queries = read_columns if i == layers - 1 else all_columns
                layer_weights = [weight[k, i] for weight in weights]
                stream, backward = _block(stream, layer_weights, seeds[k, i], options, T, queries)
                if training and any(ctx.needs_input_grad):
                    ctx.backward_fns[k].append(backward)
            y.numpy()[k] = stream[:, :-1]
        return y.view(K, groups, -1, D, LANES)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        dx, *grads = (np.empty(shape, np.float32) for shape in ctx.shapes)
        needs_weight_grads = any(ctx.needs_input_grad[5:])
        for k in reversed(range(len(grad))):  # the last member's activations are still in the cache
            stream = _to_columns(grad[k])
            backward_fns = ctx.backward_fns.pop()
            for i in reversed(range(len(backward_fns))):
                layer_grads = [weight_grad[k, i] for weight_grad in grads] if needs_weight_grads else None
                stream = backward_fns.pop()(stream, layer_grads)  # popped, so that its activations are freed
            dx[k] = stream[:, :-1].reshape(dx[k].shape)
        weight_grads = [torch.from_numpy(array) if needs_weight_grads else None for array in grads]
        return torch.from_numpy(dx), None, None, None, None, *weight_grads


def _block(
    x: Array, w: list[Array], seed: Tensor, options: Options, length: int, queries: Columns
) -> tuple[Array, Backward]:
    """Apply one block of one member. Return its output at the columns `queries`, and its backward function.

    That function maps the output's gradient to x's, and fills in the weights' gradients if it is given arrays.
    """
    C = len(x)
    D = x.shape[1] - 1
    Q = len(queries)
    H = options.heads
    read = EVERY if Q == C else queries
    dropout_scales: list[Any] = [None, None, None]
    if options.dropout:
        dropout_scales = _dropout_scales(seed, options, length, D, queries)

    def drop(values: Array, site: int) -> Array:
        return values if dropout_scales[site] is None else values * dropout_scales[site]

    n1, attended, n2, hidden = _empty(C, D), _empty(Q, D), _empty(Q, D), _empty(Q, 4 * D)
    scales1, scales2, probs = _empty(C, 0), _empty(Q, 0), _empty(H * Q, length)
    loops.normalise(x, n1, scales1)
    qkv = _matmul(w[QKV], n1)
    loops.attend(qkv, queries, probs, dropout_scales[0], attended)
    middle = drop(_matmul(w[PROJECT], attended), 1)
    middle += x[read]
    loops.normalise(middle, n2, scales2)
    slopes = _matmul(w[UP], n2)
    loops.activate(slopes, hidden, ACTIVATIONS[options.activation])
    middle += drop(_matmul(w[DOWN], hidden), 2)

    def backward(g: Array, grads: list[Array] | None) -> Array:
        def linear_backward(index: int, inputs: Array, grad: Array) -> Array:
            if grads:
                products.weight_grad(inputs, grad, grads[index])
            return _matmul(w[index][:-1].T, grad)

        dhidden = linear_backward(DOWN, hidden, drop(g, 2))
        dhidden *= slopes
        dmiddle = linear_backward(UP, n2, dhidden)
        loops.normalise_back(dmiddle, n2, scales2)
        dmiddle += g
        dqkv = _empty(C, 3 * D)
        dqkv.fill(0)
        dattended = linear_backward(PROJECT, attended, drop(dmiddle, 1))
        loops.attend_back(qkv, queries, probs, dropout_scales[0], dattended, dqkv)
        dx = linear_backward(QKV, n1, dqkv)
        loops.normalise_back(dx, n1, scales1)
        dx[read] += dmiddle
        return dx

    return middle, backward


def _dropout_scales(seed: Tensor, options: Options, length: int, width: int, queries: Columns) -> list[Any]:
    """Return what dropout multiplies by, at each of its three sites."""
    probs_index, stream_index = _mask_indices(options.heads, length, width, tuple(queries.tolist()))
    scales = []
    for site, index in enumerate((probs_index, stream_index, stream_index)):
        mask = dropout_mask(seed, site, index, options.dropout)[0]
        scales.append(mask.numpy() * np.float32(1 / (1 - options.dropout)))
    return scales


@lru_cache(8)
def _mask_indices(heads: int, length: int, width: int, queries: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """Return the index that plain PyTorch's layout gives each attention weight, and each number of the stream."""
    columns = torch.tensor(queries)[:, None]
    sequence = columns // length * LANES + torch.arange(LANES)  # (Q, LANES)
    tokens = sequence * length + columns % length
    rows = (sequence * heads + torch.arange(heads)[:, None, None]) * length + columns % length
    probs = rows.flatten(0, 1)[:, None] * length + torch.arange(length + 1)[:, None]
    stream = tokens[:, None] * width + torch.arange(width + 1)[:, None]
    return probs.int(), stream.int()


def _matmul(matrix: Array, x: Array) -> Array:
    out = _empty(len(x), matrix.shape[1])
    products.matmul(matrix, x, out)
    return out


def _to_columns(x: Tensor) -> Array:
    """Copy x (groups, T, D, LANES) into an array of activations."""
    array = _empty(x.shape[0] * x.shape[1], x.shape[2])
    torch.from_numpy(array)[:, :-1].view(x.shape).copy_(x)
    return array


def _empty(columns: int, features: int) -> Array:
    """Allocate an array of activations. torch, unlike NumPy, starts it on a cache line."""
    array = torch.empty(columns, features + 1, LANES, dtype=torch.float32).numpy()
    array[:, -1] = 1
    return array
