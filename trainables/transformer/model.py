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
    """A stack's transformers. Every tensor has a leading member axis, and `weights` are views of `flat`."""

    def __init__(
        self, layout: Layout, flat: Tensor, compute_dtype: torch.dtype, frozen: Collection[str] = ()
    ) -> None:
        """`compute_dtype` is the blocks' precision. No gradient is computed for the components in `frozen`."""
        model = layout.model
        self.layout = layout
        self.flat = flat
        self.layers = model.layers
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
        """Return the residual stream at the positions `read`, after `depth` blocks or else all.

        `tokens` are features (K, B, T, inputs) or ids (K, B, T). Dropout needs `seeds` (K, L).
        """
        if depth is None:
            depth = self.layers
        options = self.options
        if seeds is None:
            options = replace(options, dropout=0)
            seeds = tokens.new_zeros(len(tokens), self.layers, dtype=torch.int32)
        x = self._embed(tokens) + self.weights["embeddings.positions"][:, None, : tokens.shape[2]]
        if depth == 0:
            return x[:, :, read]
        # Neighbouring blocks that are all frozen, or all trainable, go through `blocks` in one call.
        for trainable, group in groupby(range(depth), key=lambda layer: self._trainable[layer]):
            indices = list(group)
            layers = slice(indices[0], indices[-1] + 1)
            positions = read if layers.stop == depth else EVERY
            x = self.blocks(x, self._block_weights(layers, trainable), seeds[:, layers], options, positions)
        return x

    def head(self, x: Tensor, name: str = "head") -> Tensor:
        """Apply the final norm, and then the head of this name."""
        w = self.weights
        if f"{name}.weight" not in w:  # tied, as GPT-2's is
            w = w | {f"{name}.weight": w["embeddings.tokens"].mT}
        return linear(normalise(x), *_fold(w, "norm", name))

    def _embed(self, tokens: Tensor) -> Tensor:
        w = self.weights
        if tokens.is_floating_point():
            return linear(tokens, w["embeddings.input.weight"], w["embeddings.input.bias"])
        table = w["embeddings.tokens"]
        # The members' tables are looked up as one, so each member's ids are offset to its own table.
        offsets = torch.arange(len(table), device=table.device)[:, None, None] * table.shape[1]
        return F.embedding(tokens + offsets, table.flatten(0, 1))

    def _block_weights(self, layers: slice, trainable: bool) -> Weights:
        w = {}
        for name, weight in self.weights.items():
            if name.startswith("blocks."):
                source = weight if trainable else weight.detach()
                w[name.removeprefix("blocks.")] = source[:, layers]
        qkv, qkv_bias = _fold(w, "norm1", "qkv")
        up, up_bias = _fold(w, "norm2", "up")
        return Weights(
            qkv=qkv,
            qkv_bias=qkv_bias,
            project=w["project.weight"],
            project_bias=w["project.bias"],
            up=up,
            up_bias=up_bias,
            down=w["down.weight"],
            down_bias=w["down.bias"],
        )


def _fold(w: dict[str, Tensor], norm: str, layer: str) -> tuple[Tensor, Tensor]:
    """Fold a norm's gain and shift into the next linear layer, which is far less work than scaling each token."""
    matrix = w[f"{layer}.weight"]
    bias = (w[f"{norm}.shift"][..., None] * matrix).sum(-2) + w.get(f"{layer}.bias", 0)
    return w[f"{norm}.gain"][..., None] * matrix, bias
