"""Sequences of images and labels, made on the device from random bits.

Shapes: K members, B sequences, N pairs, F factors, V the most values of a factor.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from trainables.classification import Pools
from trainables.hidden_factor.config import Config, Factors
from trainables.streams import Stream
from trainables.tokenizer import shapes3d


class Images(NamedTuple):
    tokens: Tensor  # (n, latent)
    values: Tensor  # (n, F)


def select(rows: Tensor, factors: Factors) -> tuple[Tensor, Tensor]:
    """Return those of `rows` whose factors have the task's values, and the values (n, F), numbered from 0."""
    columns = []
    for (name, count), value in zip(factors, shapes3d.factors_of(rows).T, strict=True):
        if count:
            size = shapes3d.FACTORS[name]
            renumbered = torch.full((size,), -1)  # -1 for a value that the task leaves out
            renumbered[torch.arange(count) * size // count] = torch.arange(count)
            columns.append(renumbered[value])
    values = torch.stack(columns, 1)
    chosen = (values >= 0).all(1)
    return rows[chosen], values[chosen]


class Sequences(NamedTuple):
    tokens: Tensor  # (K, B, 2N - 1, latent + V): image, label, image, ..., image
    labels: Tensor  # (K, B, N)
    factor: Tensor  # (K, B)
    values: Tensor  # (K, B, N, F)


class Data:
    """A stack's images and mapping pools. A sequence is a pure function of a stream's row."""

    def __init__(self, configs: Sequence[Config], tokens: Tensor, dtype: torch.dtype, device: str) -> None:
        task = configs[0].task

        def images(rows: Tensor) -> Images:
            selected_rows, values = select(rows, task.factors)
            return Images(tokens[selected_rows].to(device, dtype), values.to(device))

        train_rows, test_rows = shapes3d.split()
        self.train = images(train_rows)
        self.test = images(test_rows)
        self.pools = Pools([c.task for c in configs], [c.seed_of("pool") for c in configs], device)
        self._pairs = task.pairs
        self._labels = max(task.ranges)

    def sequences(self, stream: Stream, rows: Tensor, images: Images, step: Tensor | None) -> Sequences:
        """Return a sequence for each row. `step` is that of training, or None for the test setting's mappings."""
        bit_counts = [self.pools.bits_per_draw, self._pairs]
        mapping_bits, image_bits = stream.bits(rows, sum(bit_counts)).split(bit_counts, -1)
        factor, mapping = self.pools.draw(mapping_bits, step)
        picks = image_bits % len(images.tokens)
        values = F.embedding(picks, images.values)
        hidden_values = values.take_along_dim(factor[..., None, None], 3)[..., 0]
        labels = mapping.gather(2, hidden_values)
        one_hot = labels[..., None] == torch.arange(self._labels, device=labels.device)
        label_tokens = F.pad(one_hot.to(images.tokens.dtype), (images.tokens.shape[1], 0))
        tokens = torch.stack([self.image_tokens(images, picks), label_tokens], 3).flatten(2, 3)[:, :, :-1]
        return Sequences(tokens, labels, factor, values)

    def image_tokens(self, images: Images, picks: Tensor) -> Tensor:
        """Return the picked images as tokens, with zeros in the features that are the labels'."""
        return F.pad(F.embedding(picks, images.tokens), (0, self._labels))
