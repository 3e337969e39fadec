"""A run of transformer blocks in plain PyTorch: the kernels' twin, and the path wherever they don't serve.

Shapes: K members, L layers, B sequences, T tokens, D width, H heads.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from trainables.transformer.config import Activation
from trainables.transformer.linear import linear

EVERY = slice(None)
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
    "relu": F.relu,
}


@dataclass(frozen=True)
class Options:
    heads: int
    activation: Activation
    dropout: float
    dtype: torch.dtype  # of the matrix products' operands


class Weights(NamedTuple):
    """Matrices (K, L, in, out) and biases (K, L, out). Each norm's gain and shift are folded into them."""

    qkv: Tensor
    qkv_bias: Tensor
    project: Tensor
    project_bias: Tensor
    up: Tensor
    up_bias: Tensor
    down: Tensor
    down_bias: Tensor


class DropoutSite(NamedTuple):
    """One of a block's three places of dropout."""

    number: int
    shape: tuple[int, ...]  # of one member's values at all positions, which are the last axis but one
    read: slice  # the positions that are there


Dropout = Callable[[Tensor, Tensor, DropoutSite, float], Tensor]


def plain_dropout(values: Tensor, seed: Tensor, site: DropoutSite, rate: float) -> Tensor:
    """Apply dropout, with each member's mask drawn from its `seed` (K,). A kernel may stand in for it."""
    index = torch.arange(math.prod(site.shape), dtype=torch.int32, device=values.device).view(site.shape)
    mask = dropout_mask(seed, site.number, index[..., site.read, :], rate).view(values.shape)
    return values * mask * (1 / (1 - rate))


def blocks(
    x: Tensor,
    weights: Weights,
    seeds: Tensor,
    options: Options,
    read: slice = EVERY,
    dropout_fn: Dropout = plain_dropout,
) -> Tensor:
    """Return the residual stream (K, B, T, D) after L blocks, at the positions `read`. `seeds` is (K, L)."""
    by_layer = [weight.to(options.dtype).unbind(1) for weight in weights]
    layers = [Weights(*tensors) for tensors in zip(*by_layer, strict=True)]
    for i, layer in enumerate(layers):
        positions = read if i == len(layers) - 1 else EVERY
        x = _block(x, layer, seeds[:, i], options, positions, dropout_fn)
    return x


def _block(x: Tensor, w: Weights, seed: Tensor, options: Options, read: slice, dropout_fn: Dropout) -> Tensor:
    """Apply one block. Positions outside `read` still give keys and values, but get no query and no MLP."""
    K, B, T, D = x.shape
    H = options.heads
    dtype = options.dtype

    def dropout(values: Tensor, site: int, *shape: int) -> Tensor:
        if not options.dropout:
            return values
        return dropout_fn(values, seed, DropoutSite(site, shape, read), options.dropout)

    qkv = linear(normalise(x).to(dtype), w.qkv, w.qkv_bias).view(K * B, T, 3, H, D // H)
    q, k, v = qkv.permute(2, 0, 3, 1, 4).flatten(1, 2).unbind()  # each (K B H, T, D / H)
    scores = torch.baddbmm(causal(T, dtype, x.device)[read], q[:, read], k.mT, alpha=(D // H) ** -0.5)
    probs = dropout(scores.softmax(-1), 0, B, H, T, T)
    attended = torch.bmm(probs, v)
    attended = attended.view(K, B, H, -1, D // H).transpose(2, 3).flatten(3)
    x = x[:, :, read] + dropout(linear(attended, w.project, w.project_bias), 1, B, T, D)
    hidden = ACTIVATIONS[options.activation](linear(normalise(x).to(dtype), w.up, w.up_bias))
    return x + dropout(linear(hidden, w.down, w.down_bias), 2, B, T, D)


def normalise(x: Tensor) -> Tensor:
    """Apply a layer norm with a gain of 1 and a shift of 0. The CPU's kernel is vectorised only given both."""
    return F.layer_norm(x, x.shape[-1:], *_identity(x.shape[-1], x.dtype, x.device))


@cache
def _identity(width: int, dtype: torch.dtype, device: torch.device) -> tuple[Tensor, Tensor]:
    return torch.ones(width, dtype=dtype, device=device), torch.zeros(width, dtype=dtype, device=device)


def dropout_mask(seed: Tensor, site: int, index: Tensor, dropout: float) -> Tensor:
    """Return which values are kept (K, *index.shape), by a 32-bit hash that the kernels recompute."""
    h = index * 0x2C1B3C6D + (seed + site * 0x1B873593).view(-1, *[1] * index.dim())
    h = (h ^ ((h >> 16) & 0xFFFF)) * 0x7FEB352D
    h = (h ^ ((h >> 15) & 0x1FFFF)) * 0x297A2D39
    return h >= int(dropout * 2**32) - 2**31


@cache
def causal(length: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Return the additive mask (T, T) that hides the future."""
    return torch.full((length, length), -torch.inf, dtype=dtype, device=device).triu(1)
