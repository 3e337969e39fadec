"""Sequences of images and labels, made on the device from random bits.

Shapes: K members, B sequences, N pairs, F factors, V the most values of a factor.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from trainables.hidden_factor import mappings
from trainables.hidden_factor.config import Config, Factors
from trainables.streams import Stream, uniform
from trainables.tokenizer import shapes3d


class Images(NamedTuple):
    tokens: Tensor  # (n, latent)
    values: Tensor  # (n, F)


class Batch(NamedTuple):
    tokens: Tensor  # (K, B, 2N - 1, latent + V): image, label, image, ..., image
    labels: Tensor  # (K, B, N)
    factor: Tensor  # (K, B)


def select(rows: Tensor, factors: Factors) -> tuple[Tensor, Tensor]:
    """Those of `rows` whose factors have the task's values, and the values (n, F), numbered from 0."""
    columns = []
    for (name, count), value in zip(factors, shapes3d.factors_of(rows).T, strict=True):
        if count:
            size = shapes3d.FACTORS[name]
            number = torch.full((size,), -1)
            number[torch.arange(count) * size // count] = torch.arange(count)
            columns.append(number[value])
    values = torch.stack(columns, 1)
    chosen = (values >= 0).all(1)
    return rows[chosen], values[chosen]


class Data:
    """A stack's images and mapping pools. A sequence is a pure function of a stream's row."""

    def __init__(self, configs: Sequence[Config], tokens: Tensor, dtype: torch.dtype, device: str) -> None:
        task = configs[0].task
        self.train, self.test = (
            Images(tokens[rows].to(device, dtype), values.to(device))
            for rows, values in (select(half, task.factors) for half in shapes3d.split())
        )
        self._pairs, self._labels = task.pairs, max(task.ranges)
        self._ranges = torch.tensor(task.ranges, device=device)
        # The pools lie end to end. A member that takes all mappings keeps only the fixed one.
        counts = [1 if c.task.mappings == "all" else c.task.mappings for c in configs]
        pools = [mappings.pool(task, c.seed, count) for c, count in zip(configs, counts, strict=True)]
        self._pools = torch.cat(pools).to(device)
        self._count = torch.tensor(counts, device=device)[:, None]
        self._first = self._count.cumsum(0) - self._count
        self._random = torch.tensor([[c.task.mappings == "all"] for c in configs], device=device)

    def sequences(
        self, images: Images, stream: Stream, rows: Tensor, fixed_share: Tensor | float = 0
    ) -> Batch:
        """Each has the fixed mapping with probability `fixed_share`, or else one from its member's pool."""
        choices, order, picks = stream.bits(rows, 3 + self._labels + self._pairs).split(
            [3, self._labels, self._pairs], -1
        )
        factor = choices[..., 0] % len(self._ranges)
        fixed = uniform(choices[..., 1]) < fixed_share
        pooled = self._pools[self._first + choices[..., 2] % self._count * ~fixed, factor]
        fresh = mappings.shuffle(order, self._ranges[factor])
        mapping = torch.where((self._random & ~fixed)[..., None], fresh, pooled)
        picks = picks % len(images.tokens)
        labels = mapping.gather(2, images.values[picks, factor[..., None]])
        one_hot = labels[..., None] == torch.arange(self._labels, device=labels.device)
        said = F.pad(one_hot.to(images.tokens.dtype), (images.tokens.shape[1], 0))
        tokens = torch.stack([self.shown(images, picks), said], 3).flatten(2, 3)[:, :, :-1]
        return Batch(tokens, labels, factor)

    def shown(self, images: Images, picks: Tensor) -> Tensor:
        """Images as tokens. Labels have features of their own, so the input layer embeds both."""
        return F.pad(F.embedding(picks, images.tokens), (0, self._labels))


class Epochs:
    """Which sequences make each batch: every one of a finite set once an epoch, in a new order each time."""

    def __init__(self, count: int | None, batch: int, stream: Stream) -> None:
        device = stream.keys.device
        self._count, self._stream = count, stream
        self._places = torch.arange(batch, device=device)[None]
        if count:
            # i -> (a i + b) mod count is a permutation when a is coprime to count. That is shuffle enough,
            # since the sequences are independent draws.
            candidates = (Stream("strides", [0]).bits(0, 4096)[0] % count).tolist()
            self._strides = torch.tensor([a for a in candidates if math.gcd(a, count) == 1], device=device)

    def rows(self, step: Tensor) -> Tensor:
        places = step * self._places.shape[1] + self._places
        if not self._count:
            return places
        a, b = self._stream.bits(places // self._count, 2).unbind(-1)
        stride = self._strides[a % len(self._strides)]
        return (stride * (places % self._count) + b % self._count) % self._count
