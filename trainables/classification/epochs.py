"""A finite training set that is never stored."""

import math

import torch
from torch import Tensor

from trainables.streams import Stream


class Epochs:
    """Which sequences make each batch: every one of a finite set once an epoch, in a new order each time."""

    def __init__(self, count: int | None, batch: int, stream: Stream) -> None:
        device = stream.keys.device
        self._count, self._stream = count, stream
        self._batch_offsets = torch.arange(batch, device=device)[None]
        if count:
            # i -> (a i + b) mod count is a permutation when a is coprime to count. That is shuffle enough,
            # since the sequences are independent draws.
            candidates = (Stream("strides", [0]).bits(0, 4096)[0] % count).tolist()
            self._strides = torch.tensor([a for a in candidates if math.gcd(a, count) == 1], device=device)

    def rows(self, step: Tensor) -> Tensor:
        positions = step * self._batch_offsets.shape[1] + self._batch_offsets
        if not self._count:
            return positions
        a, b = self._stream.bits(positions // self._count, 2).unbind(-1)
        stride = self._strides[a % len(self._strides)]
        return (stride * (positions % self._count) + b % self._count) % self._count
