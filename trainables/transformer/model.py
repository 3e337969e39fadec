"""K independent transformers, computed as one."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from itertools import groupby, pairwise

import torch
from torch import Tensor

from trainables.transformer.blocks import Options, Weights, blocks, normalise
from trainables.transformer.linear import linear
from trainables.transformer.parameters import Layout

Blocks = Callable[[Tensor, Weights, Tensor, Options, slice], Tensor]


class Transformer:
    """Every tensor has a leading member axis. `weights` are views of `flat`, which the optimizer updates."""

    def __init__(self, layout: Layout, flat: Tensor, low: torch.dtype, fixed: Collection[str] = ()) -> None:
        """`low` is the blocks' precision. No gradient is computed for the components in `fixed`."""
        model = layout.model
        self.layout, self.flat, self.layers = layout, flat, model.layers
        self.options = Options(model.heads, model.activation, model.dropout, low)
        self.blocks: Blocks = blocks
        self.weights = {
            name: view.detach().requires_grad_(name.partition(".")[0] not in fixed)
            for name, view in layout.views(flat).items()
        }
        self._trains = [f"blocks.{i}" not in fixed for i in range(model.layers)]

    def __call__(self, tokens: Tensor, read: slice, seeds: Tensor | None = None) -> Tensor:
        """Predictions at the positions `read` of `tokens` (K, B, T, inputs). Dropout needs `seeds` (K, L)."""
        return self.head(self.residuals(tokens, read, [self.layers], seeds)[0])

    def residuals(
        self, tokens: Tensor, read: slice, depths: Sequence[int], seeds: Tensor | None = None
    ) -> list[Tensor]:
        """The residual stream at the positions `read`, after each of these ascending numbers of blocks."""
        w, options = self.weights, self.options
        if seeds is None:
            options = replace(options, dropout=0)
            seeds = tokens.new_zeros(len(tokens), self.layers, dtype=torch.int32)
        x = linear(tokens, w["embeddings.input.weight"], w["embeddings.input.bias"])
        x = x + w["embeddings.positions"][:, None, : tokens.shape[2]]
        found = []
        for start, stop in pairwise([0, *depths]):
            for trains, group in groupby(range(start, stop), self._trains.__getitem__):
                run = list(group)
                layers, last = slice(run[0], run[-1] + 1), run[-1] + 1 == depths[-1]
                weights = self._block_weights(layers, trains)
                x = self.blocks(x, weights, seeds[:, layers], options, read if last else slice(None))
            found.append(x if stop == depths[-1] else x[:, :, read])
        return found

    def head(self, x: Tensor) -> Tensor:
        return linear(normalise(x), *_fold(self.weights, "norm", "head"))

    def _block_weights(self, layers: slice, trains: bool) -> Weights:
        w = {
            name.removeprefix("blocks."): (weight if trains else weight.detach())[:, layers]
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
