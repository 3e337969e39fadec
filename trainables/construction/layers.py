"""Appendix E's layers, as weight matrices in its relaxed transformer, which has no softmax and no norms.

The text is corrected in three ways. The matching codes exist only after the first layer, so copying them takes
a layer of its own, and there are four. Mismatches are gathered by a prefix sum, since one layer can't
iterate. And the codes are sums of powers of two, which need float64.
"""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

MAX_PAIRS = 50  # so that the codes and their sums are exact in float64


class Head(NamedTuple):
    query: Tensor
    key: Tensor
    value: Tensor
    output: Tensor


class Layer(NamedTuple):
    heads: list[Head]
    up: Tensor
    down: Tensor


def forward(h: Tensor, layers: Sequence[Layer]) -> Tensor:
    """Apply the layers of Definition E.1, causally, to h (B, T, d)."""
    for layer in layers:
        h = h + sum(_attend(h, head) for head in layer.heads)
        h = h + (h @ layer.up).relu() @ layer.down
    return h


def _attend(h: Tensor, head: Head) -> Tensor:
    scores = (h @ head.query) @ (h @ head.key).mT
    return scores.tril() @ (h @ head.value) @ head.output


class Construction:
    """The four constructed layers, which predict each label from the true factors of the images.

    The residual stream is cut into slots. `h @ slot` reads one, and `x @ slot.T` writes to it.
    """

    def __init__(self, sizes: Sequence[int], labels: int, pairs: int) -> None:
        self._sizes = sizes
        self._labels = labels
        factors = len(sizes)
        widths = [sum(sizes), labels, factors, 1, factors, factors, factors, labels, 2 * pairs]
        identity = torch.eye(sum(widths), dtype=torch.float64)
        slots = [identity[:, start:stop] for start, stop in pairwise([0, *accumulate(widths)])]
        feature, label, code, label_code, copied, mismatch, total, logit, position = slots
        self._feature = feature
        self._label = label
        self._position = position
        self._total = total
        self._logit = logit
        empty = identity[:, :0]

        # 1. Each token's code says which pairs so far match it: an image's for each factor, and a label's.
        powers = position @ 2.0 ** (torch.arange(2 * pairs, dtype=torch.float64)[:, None] // 2)
        matching = [
            Head(factor_slot, factor_slot, powers, code[:, [e]].T)
            for e, factor_slot in enumerate(feature.split(list(sizes), 1))
        ]
        first = Layer([*matching, Head(label, label, powers, label_code.T)], empty, empty.T)

        # 2. A label copies its image's codes and features. A factor whose code differs is not the hidden one.
        copy = Head(
            position[:, 1::2],
            position[:, ::2],
            torch.cat([code, feature], 1),
            torch.cat([copied, feature], 1).T,
        )
        difference = copied - label_code
        second = Layer([copy], torch.cat([difference, -difference], 1), torch.cat([mismatch, mismatch], 1).T)

        # 3. Every token sums the mismatches so far, and blanks the features of each factor that has any.
        constant = position.sum(1, keepdim=True)
        blocked = feature - total.repeat_interleave(torch.tensor(sizes), 1)
        gather = Head(constant, constant, mismatch, total.T)
        third = Layer([gather], torch.cat([blocked, feature], 1), torch.cat([feature, -feature], 1).T)

        # 4. Each example votes for its label, once for each feature left that it shares with this image.
        fourth = Layer([Head(feature, feature, label, logit.T)], empty, empty.T)

        self.layers = [first, second, third, fourth]

    def __call__(self, values: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Return, at each image of `values` (B, N, F), its logits and which factors may still be hidden."""
        features = [
            F.one_hot(value, size) for value, size in zip(values.unbind(-1), self._sizes, strict=True)
        ]
        images = torch.cat(features, -1).double() @ self._feature.T  # a perfect weights component
        label_tokens = F.one_hot(labels, self._labels).double() @ self._label.T
        tokens = torch.stack([images, label_tokens], 2).flatten(1, 2)
        h = forward(tokens + self._position.T, self.layers)[:, ::2]
        return h @ self._logit, h @ self._total == 0
