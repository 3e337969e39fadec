"""`blocks.blocks` on the kernels: three launches a block forward, and four back."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import triton
from torch import Tensor

from trainables.transformer import blocks as plain
from trainables.transformer.blocks import EVERY, Options, Weights
from trainables.transformer.kernels.gpu import attention, covers, dense, dropout, tiles

Backward = Callable[[Tensor, bool], tuple[Tensor, Tensor]]


def blocks(x: Tensor, weights: Weights, seeds: Tensor, options: Options, read: slice = EVERY) -> Tensor:
    if not covers(x.shape, options):  # such as a probe's single tokens
        return unfused(x, weights, seeds, options, read)
    inputs = (x.contiguous(), seeds.T.contiguous(), options, torch.is_grad_enabled(), *weights)
    y: Tensor = _Blocks.apply(*inputs)  # type: ignore[no-untyped-call]
    return y[:, :, read].contiguous()  # a view would keep every position in memory


def unfused(x: Tensor, weights: Weights, seeds: Tensor, options: Options, read: slice = EVERY) -> Tensor:
    """Run the plain blocks, with a kernel for their dropout alone."""
    return plain.blocks(x, weights, seeds, options, read, dropout.drop)


class _Blocks(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, seeds: Tensor, options: Options, training: bool, *weights: Tensor
    ) -> Tensor:
        by_layer = [w.transpose(0, 1) for w in weights]
        # Matrices, which have four axes, take the products' dtype. Biases keep theirs.
        copies = [
            w.new_empty(w.shape, dtype=options.dtype if w.dim() == 4 else w.dtype).copy_(w) for w in by_layer
        ]
        ctx.backward_fns = []
        for seed, *layer in zip(seeds, *copies, strict=True):
            x, backward = _block(x, Weights(*layer), seed, options)
            if training and any(ctx.needs_input_grad):
                ctx.backward_fns.append(backward)
        return x

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        grad = grad.contiguous()
        needs_weight_grads = any(ctx.needs_input_grad[4:])
        parts: list[Tensor] = []
        while ctx.backward_fns:  # popped, so that each block's activations are freed in turn
            grad, part = ctx.backward_fns.pop()(grad, needs_weight_grads)
            parts.insert(0, part)
        weight_grads: Sequence[Tensor | None] = [None] * len(Weights._fields)
        if needs_weight_grads:
            weight_grads = _assemble(torch.stack(parts, 1))
        return grad, None, None, None, *weight_grads


def _block(x: Tensor, w: Weights, seed: Tensor, options: Options) -> tuple[Tensor, Backward]:
    """Return a block's output, and a function from its gradient to x's and to the weights' partial sums."""
    K, B, T, D = x.shape
    M = B * T
    H = options.heads
    P = options.dropout
    activation = options.activation
    gpu = tiles.properties_of(x.device)
    sizes = tiles.choose(T, D, H, options.dtype, gpu)

    def empty(widths: int = 1, tokens: int = M) -> Tensor:
        """Allocate activations in the products' dtype."""
        return w.qkv.new_empty(K, tokens, widths * D)

    def token_grid(launch: tiles.Launch) -> tuple[int, int]:
        return triton.cdiv(M, launch["ROWS"]), K

    n1, n2, attended = empty(), empty(), empty()
    qkv = empty(3)
    y = torch.empty_like(x)
    scale1, scale2, log_sum = x.new_empty(K, M), x.new_empty(K, M), x.new_empty(K, M, H)
    query_grid = (K * B * H, triton.cdiv(T, sizes.attend["ROWS"]))
    dense.norm_qkv[token_grid](x, w.qkv, w.qkv_bias, n1, scale1, qkv, M, D, **sizes.norm_qkv)
    attention.attend[query_grid](qkv, attended, log_sum, seed, B, T, D, H, P, **sizes.attend)
    dense.tail[token_grid](x, attended, *w[2:], n2, scale2, y, seed, M, D, P, activation, **sizes.tail)

    def backward(g: Tensor, needs_weight_grads: bool) -> tuple[Tensor, Tensor]:
        dattended = empty()
        dqkv = empty(3)
        dx = torch.empty_like(g)
        tokens = M if needs_weight_grads else 1  # only `weight_grad` reads the next four
        dy, da = empty(1, tokens), empty(1, tokens)
        hidden, dhidden = empty(4, tokens), empty(4, tokens)
        pieces = 12 * triton.cdiv(D, sizes.weight_grad["SIDE"]) ** 2
        splits = tiles.splits(pieces * K, M, gpu)
        parts = g.new_empty(K, splits, 12, D + 1, D)
        inputs = (g, n2, scale2, w.project, w.up, w.up_bias, w.down)
        outputs = (dy, hidden, dhidden, dx, da, dattended)
        dense.tail_back[token_grid](
            *inputs, *outputs, seed, M, D, P, activation, needs_weight_grads, **sizes.tail_back
        )
        heads = (qkv, attended, log_sum, dattended, dqkv, seed)
        for first in range(0, T, 2 * sizes.attend_back["KEYS"]):
            attention.attend_back[(K * B * H,)](*heads, B, T, D, H, P, first, **sizes.attend_back)
        dense.norm_qkv_back[token_grid](dqkv, w.qkv, n1, scale1, dx, M, D, **sizes.norm_qkv_back)
        if needs_weight_grads:
            pairs = (n1, dqkv, attended, da, n2, dhidden, hidden, dy)
            dense.weight_grad[pieces, splits, K](*pairs, parts, M, D, **sizes.weight_grad)
        return dx, parts

    return y, backward


def _assemble(parts: Tensor) -> Weights:
    """Sum the partial sums (K, L, splits, 12, D + 1, D) into the weights' gradients."""
    qkv, project, up, down = parts.sum(2).split([3, 1, 4, 4], 2)

    def side_by_side(squares: Tensor) -> tuple[Tensor, Tensor]:
        """Join D × D squares along the outputs into a matrix, and their last rows into its bias."""
        return squares[..., :-1, :].transpose(2, 3).flatten(3), squares[..., -1, :].flatten(2)

    down_weight = down[..., :-1, :].flatten(2, 3)
    down_bias = down[:, :, 0, -1]
    return Weights(*side_by_side(qkv), *side_by_side(project), *side_by_side(up), down_weight, down_bias)
