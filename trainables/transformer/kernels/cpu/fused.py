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
ACTIVATIONS = {"gelu": loops.GELU, "gelu_tanh": loops.GELU_TANH, "relu": loops.RELU}
# Beyond these, the plain path is about as fast, or faster.
MAX_WIDTH, MAX_LENGTH, MIN_AREA, MAX_PADDING = 128, 128, 100, 1 / 3


def covers(shape: Sequence[int]) -> bool:
    """Whether these are the faster way for a stream of this shape. A batch is padded to whole vectors."""
    _, batch, length, width = shape
    suits = width <= MAX_WIDTH and length <= MAX_LENGTH and length * width >= MIN_AREA
    return suits and -batch % LANES <= MAX_PADDING * batch


def blocks(x: Tensor, weights: Weights, seeds: Tensor, options: Options, read: slice = EVERY) -> Tensor:
    (K, B, T, D), pairs = x.shape, zip(weights[::2], weights[1::2], strict=True)
    if B % LANES:
        x = torch.cat([x, x.new_zeros(K, -B % LANES, T, D)], 1)
    x = x.unflatten(1, (-1, LANES)).movedim(2, -1)  # (K, groups, T, D, LANES)
    matrices = [torch.cat([matrix, bias[:, :, None]], 2) for matrix, bias in pairs]
    y: Tensor = _Blocks.apply(x, seeds, options, read, torch.is_grad_enabled(), *matrices)  # type: ignore[no-untyped-call]
    return y.movedim(-1, 2).flatten(1, 2)[:, :B]


class _Blocks(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, seeds: Tensor, options: Options, read: slice, training: bool, *matrices: Tensor
    ) -> Tensor:
        (K, groups, T, D, _), layers = x.shape, seeds.shape[1]
        every = np.arange(groups * T).reshape(groups, T)
        queries = [every.ravel()] * (layers - 1) + [every[:, read].flatten()]
        weights = [matrix.detach().numpy() for matrix in matrices]
        y = x.new_empty(K, len(queries[-1]), D, LANES)
        ctx.backward_fns, ctx.shapes = [[] for _ in range(K)], [t.shape for t in (x, *matrices)]
        for k in range(K):
            stream = _to_columns(x[k].detach())
            for i in range(layers):
                stream, backward = _block(
                    stream, [w[k, i] for w in weights], seeds[k, i], options, T, queries[i]
                )
                if training and any(ctx.needs_input_grad):
                    ctx.backward_fns[k].append(backward)
            y.numpy()[k] = stream[:, :-1]
        return y.view(K, groups, -1, D, LANES)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        dx, *grads = (np.empty(shape, np.float32) for shape in ctx.shapes)
        needs_weight_grads = any(ctx.needs_input_grad[5:])
        for k in reversed(range(len(grad))):  # the last member's activations are still in the cache
            stream, backward_fns = _to_columns(grad[k]), ctx.backward_fns.pop()
            while backward_fns:
                stream = backward_fns.pop()(
                    stream, [g[k, len(backward_fns)] for g in grads] if needs_weight_grads else None
                )
            dx[k] = stream[:, :-1].reshape(dx[k].shape)
        return (
            torch.from_numpy(dx),
            *[None] * 4,
            *(torch.from_numpy(g) if needs_weight_grads else None for g in grads),
        )


def _block(
    x: Array, w: list[Array], seed: Tensor, options: Options, length: int, queries: Columns
) -> tuple[Array, Backward]:
    """The output at the columns `queries`, and a function from its gradient to x's, which also fills the weights'."""
    C, D, Q, H = len(x), x.shape[1] - 1, len(queries), options.heads
    read = EVERY if Q == C else queries
    dropout_scales: list[Any] = (
        _dropout_scales(seed, options, length, D, queries) if options.dropout else [None] * 3
    )

    def drop(values: Array, site: int) -> Array:
        return values if dropout_scales[site] is None else values * dropout_scales[site]

    n1, attended, n2, hidden = _empty(C, D), _empty(Q, D), _empty(Q, D), _empty(Q, 4 * D)
    scales1, scales2, probs = _empty(C, 0), _empty(Q, 0), _empty(H * Q, length)
    loops.normalise(x, n1, scales1)
    qkv = _matmul(w[0], n1)
    loops.attend(qkv, queries, probs, dropout_scales[0], attended)
    middle = drop(_matmul(w[1], attended), 1)
    middle += x[read]
    loops.normalise(middle, n2, scales2)
    slopes = _matmul(w[2], n2)
    loops.activate(slopes, hidden, ACTIVATIONS[options.activation])
    middle += drop(_matmul(w[3], hidden), 2)

    def backward(g: Array, grads: list[Array] | None) -> Array:
        def linear(index: int, inputs: Array, grad: Array) -> Array:
            if grads:
                products.weight_grad(inputs, grad, grads[index])
            return _matmul(w[index][:-1].T, grad)

        dhidden = linear(3, hidden, drop(g, 2))
        dhidden *= slopes
        loops.normalise_back(dmiddle := linear(2, n2, dhidden), n2, scales2)
        dmiddle += g
        dqkv = _empty(C, 3 * D)
        dqkv.fill(0)
        loops.attend_back(qkv, queries, probs, dropout_scales[0], linear(1, attended, drop(dmiddle, 1)), dqkv)
        loops.normalise_back(dx := linear(0, n1, dqkv), n1, scales1)
        dx[read] += dmiddle
        return dx

    return middle, backward


def _dropout_scales(seed: Tensor, options: Options, length: int, width: int, queries: Columns) -> list[Any]:
    """Dropout's factors at its three sites."""
    probs, stream = _mask_indices(options.heads, length, width, tuple(queries.tolist()))
    masks = (
        dropout_mask(seed, site, index, options.dropout)[0]
        for site, index in enumerate((probs, stream, stream))
    )
    return [mask.numpy() * np.float32(1 / (1 - options.dropout)) for mask in masks]


@lru_cache(8)
def _mask_indices(heads: int, length: int, width: int, queries: tuple[int, ...]) -> tuple[Tensor, Tensor]:
    """Where each of attention's shares, and each number of the stream, is in the twin's layout."""
    columns = torch.tensor(queries)[:, None]
    sequence = columns // length * LANES + torch.arange(LANES)  # (Q, LANES)
    tokens = sequence * length + columns % length
    rows = (sequence * heads + torch.arange(heads)[:, None, None]) * length + columns % length
    probs = rows.flatten(0, 1)[:, None] * length + torch.arange(length + 1)[:, None]
    stream = tokens[:, None] * width + torch.arange(width + 1)[:, None]
    return probs.int(), stream.int()


def _matmul(matrix: Array, x: Array) -> Array:
    products.matmul(matrix, x, out := _empty(len(x), matrix.shape[1]))
    return out


def _to_columns(x: Tensor) -> Array:
    """From (groups, T, D, LANES)."""
    array = _empty(x.shape[0] * x.shape[1], x.shape[2])
    torch.from_numpy(array)[:, :-1].view(x.shape).copy_(x)
    return array


def _empty(columns: int, features: int) -> Array:
    """torch, unlike NumPy, starts it on a cache line."""
    array = torch.empty(columns, features + 1, LANES, dtype=torch.float32).numpy()
    array[:, -1] = 1
    return array
