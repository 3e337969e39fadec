"""Regression tasks and their sequences. K members, B sequences, N pairs."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from trainables.regression.config import Task
from trainables.streams import Stream, normal


class Pools:
    """Each member's tasks. Task i is row i of a stream, so pools are nested and take no memory."""

    def __init__(self, tasks: Sequence[Task], seeds: Sequence[int], device: str) -> None:
        def column(values: Sequence[int]) -> Tensor:
            return torch.tensor(values, device=device)[:, None]

        sizes = [1 if task.pool == "all" else task.pool for task in tasks]
        self._stream, self._dim = Stream("pool", seeds, device=device), tasks[0].dim
        self._sizes = column(sizes)
        self._unlimited = column([task.pool == "all" for task in tasks])[..., None]
        self._gaussian = column([task.prior == "gaussian" for task in tasks])[..., None]
        self._with_replacement = column([task.replacement for task in tasks])
        shuffled = [size for size, task in zip(sizes, tasks, strict=True) if not task.replacement]
        self._outside_pool = torch.arange(max(shuffled), device=device) >= self._sizes if shuffled else None

    def from_prior(self, stream: Stream, rows: Tensor) -> Tensor:
        """A task (K, rows, dim) for each of the stream's rows."""
        return self._tasks(stream.bits(rows, self._dim))

    def tasks_at(self, indices: Tensor) -> Tensor:
        """The pools' tasks (K, places, dim) at these places."""
        return self.from_prior(self._stream, indices)

    def draw(self, stream: Stream, row: Tensor | int, count: int, training: bool) -> Tensor:
        """Tasks (K, count, dim) of the pools, by one row of the stream. A test set may always repeat them."""
        bits = stream.bits(row, count * (1 + self._dim))
        indices, new_task_bits = bits[:, :count] % self._sizes, bits[:, count:].unflatten(1, (count, -1))
        if training and self._outside_pool is not None:
            shuffled = stream.bits(row, self._outside_pool.shape[1]).masked_fill(self._outside_pool, -1)
            indices = indices.where(self._with_replacement, shuffled.topk(count).indices)
        return self._tasks(new_task_bits.where(self._unlimited, self._stream.bits(indices, self._dim)))

    def _tasks(self, bits: Tensor) -> Tensor:
        w = normal(bits)
        return w.where(self._gaussian, F.normalize(w, dim=-1))


def examples(stream: Stream, rows: Tensor, w: Tensor, pairs: int, noise: Tensor) -> tuple[Tensor, Tensor]:
    """x (K, B, N, dim) and y (K, B, N), for the tasks w (K, B, dim) and each member's noise (K, 1)."""
    draws = normal(stream.bits(rows, pairs * (w.shape[2] + 1))).unflatten(2, (pairs, -1))
    x = draws[..., 1:]
    return x, (x * w[:, :, None]).sum(-1) + noise[..., None] * draws[..., 0]


def tokens(x: Tensor, y: Tensor) -> Tensor:
    """x, y, x, ..., x, with each y padded with zeros. Nothing reads the last y."""
    return torch.stack([x, F.pad(y[..., None], (0, x.shape[3] - 1))], 3).flatten(2, 3)[:, :, :-1]
