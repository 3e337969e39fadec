"""K independent transformers, computed as one."""

from collections.abc import Callable, Collection
from dataclasses import replace
from itertools import groupby

import torch
import torch.nn.functional as F
from torch import Tensor

from trainables.transformer.blocks import EVERY, Options, Weights, blocks, normalise
from trainables.transformer.linear import linear
from trainables.transformer.parameters import Layout

Blocks = Callable[[Tensor, Weights, Tensor, Options, slice], Tensor]


class Transformer:
    """Every tensor has a leading member axis. `weights` are views of `flat`, which the optimizer updates."""

    def __init__(
        self, layout: Layout, flat: Tensor, compute_dtype: torch.dtype, frozen: Collection[str] = ()
    ) -> None:
        """`compute_dtype` is the blocks' precision. No gradient is computed for the components in `frozen`."""
        model = layout.model
        self.layout, self.flat, self.layers = layout, flat, model.layers
        self.options = Options(model.heads, model.activation, model.dropout, compute_dtype)
        self.blocks: Blocks = blocks
        self.weights = {
            name: view.detach().requires_grad_(name.partition(".")[0] not in frozen)
            for name, view in layout.views(flat).items()
        }
        self._trainable = [f"blocks.{i}" not in frozen for i in range(model.layers)]

    def hidden(
        self, tokens: Tensor, read: slice, depth: int | None = None, seeds: Tensor | None = None
    ) -> Tensor:
        """The residual stream at the positions `read`, after `depth` blocks or else all.

        `tokens` are features (K, B, T, inputs) or ids (K, B, T). Dropout needs `seeds` (K, L).
        """
        depth, options = self.layers if depth is None else depth, self.options
        if seeds is None:
            options = replace(options, dropout=0)
            seeds = tokens.new_zeros(len(tokens), self.layers, dtype=torch.int32)
        x = self._embed(tokens) + self.weights["embeddings.positions"][:, None, : tokens.shape[2]]
        for trainable, group in groupby(range(depth), self._trainable.__getitem__):
            run = list(group)
            layers = slice(run[0], run[-1] + 1)
            weights = self._block_weights(layers, trainable)
            x = self.blocks(x, weights, seeds[:, layers], options, read if layers.stop == depth else EVERY)
        return x if depth else x[:, :, read]

    def head(self, x: Tensor, name: str = "head") -> Tensor:
        """The final norm, then one of the heads."""
        w = self.weights
        if f"{name}.weight" not in w:  # tied, as GPT-2's is
            w = w | {f"{name}.weight": w["embeddings.tokens"].mT}
        return linear(normalise(x), *_fold(w, "norm", name))

    def _embed(self, tokens: Tensor) -> Tensor:
        w = self.weights
        if tokens.is_floating_point():
            return linear(tokens, w["embeddings.input.weight"], w["embeddings.input.bias"])
        table = w["embeddings.tokens"]
        starts = torch.arange(len(table), device=table.device)[:, None, None] * table.shape[1]
        return F.embedding(tokens + starts, table.flatten(0, 1))

    def _block_weights(self, layers: slice, trainable: bool) -> Weights:
        w = {
            name.removeprefix("blocks."): (weight if trainable else weight.detach())[:, layers]
            for name, weight in self.weights.items()
            if name.startswith("blocks.")
        }
        attention = (*_fold(w, "norm1", "qkv"), w["project.weight"], w["project.bias"])
        return Weights(*attention, *_fold(w, "norm2", "up"), w["down.weight"], w["down.bias"])


def _fold(w: dict[str, Tensor], norm: str, layer: str) -> tuple[Tensor, Tensor]:
    """A norm's gain and shift, then a linear layer, as one: far less work than scaling every token."""
    matrix = w[f"{layer}.weight"]
    bias = (w[f"{norm}.shift"][..., None] * matrix).sum(-2) + w.get(f"{layer}.bias", 0)
    return w[f"{norm}.gain"][..., None] * matrix, bias
