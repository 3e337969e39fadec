"""A finite training set that is never stored."""

import math

import torch
from torch import Tensor

from trainables.streams import Stream


class Epochs:
    """Chooses each batch's sequences: every one of a finite set once an epoch, in a new order each time."""

    def __init__(self, count: int | None, batch: int, stream: Stream) -> None:
        device = stream.keys.device
        self._count = count
        self._stream = stream
        self._batch_offsets = torch.arange(batch, device=device)[None]
        if count:
            # i -> (a i + b) mod count is a permutation when a is coprime to count. That is shuffle enough,
            # since the sequences are independent draws.
            candidates = (Stream("strides", [0]).bits(0, 4096)[0] % count).tolist()
            self._strides = torch.tensor([a for a in candidates if math.gcd(a, count) == 1], device=device)

    def rows(self, step: Tensor) -> Tensor:
        """Return the stream's rows (1 or K, batch) that make the batch of `step`."""
        positions = step * self._batch_offsets.shape[1] + self._batch_offsets
        if not self._count:
            return positions
        epoch = positions // self._count
        stride_bits, offset_bits = self._stream.bits(epoch, 2).unbind(-1)
        stride = self._strides[stride_bits % len(self._strides)]
        return (stride * (positions % self._count) + offset_bits % self._count) % self._count
