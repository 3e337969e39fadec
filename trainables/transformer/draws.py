"""Random tensors for one model, in the manner of torch's own."""

import math

import torch
from torch import Tensor

from trainables import streams


class Draws(streams.Stream):
    """Draws random tensors that depend only on a key and on how many calls came before."""

    def __init__(self, key: Tensor | int, dtype: torch.dtype = torch.float32) -> None:
        self.keys = torch.as_tensor(key).view(1)
        self.dtype = dtype
        self._calls = 0

    def integers(self, high: int, *shape: int) -> Tensor:
        """Return integers from 0 to `high` - 1."""
        return self._next_bits(shape) % high

    def uniform(self, *shape: int) -> Tensor:
        """Return reals between 0 and 1."""
        return streams.uniform(self._next_bits(shape)).to(self.dtype)

    def normal(self, *shape: int) -> Tensor:
        """Return standard normal reals."""
        return streams.normal(self._next_bits(shape)).to(self.dtype)

    def permutations(self, *shape: int) -> Tensor:
        """Return random permutations of the last axis's indices."""
        return self._next_bits(shape).argsort(-1)

    def _next_bits(self, shape: tuple[int, ...]) -> Tensor:
        self._calls += 1
        return self.bits(self._calls, math.prod(shape)).view(shape)
