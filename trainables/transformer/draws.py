"""Random tensors for one model, in the manner of torch's own."""

import math

import torch
from torch import Tensor

from trainables import streams


class Draws(streams.Stream):
    """Each call gives new numbers, which depend only on the key and on how many calls came before."""

    def __init__(self, key: Tensor | int, dtype: torch.dtype = torch.float32) -> None:
        self.keys, self.dtype, self._calls = torch.as_tensor(key).view(1), dtype, 0

    def integers(self, high: int, *shape: int) -> Tensor:
        """From 0 up to `high`, which is left out."""
        return self._next(shape) % high

    def uniform(self, *shape: int) -> Tensor:
        """Between 0 and 1."""
        return streams.uniform(self._next(shape)).to(self.dtype)

    def normal(self, *shape: int) -> Tensor:
        return streams.normal(self._next(shape)).to(self.dtype)

    def permutations(self, *shape: int) -> Tensor:
        """Along the last axis, its indices in a random order."""
        return self._next(shape).argsort(-1)

    def _next(self, shape: tuple[int, ...]) -> Tensor:
        self._calls += 1
        return self.bits(self._calls, math.prod(shape)).view(shape)
