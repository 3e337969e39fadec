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
        self._stream = Stream("pool", seeds, device=device)
        self._dim = tasks[0].dim
        self._sizes = column(sizes)
        self._unlimited = column([task.pool == "all" for task in tasks])[..., None]
        self._gaussian = column([task.prior == "gaussian" for task in tasks])[..., None]
        self._with_replacement = column([task.replacement for task in tasks])
        # Drawing without replacement shuffles all pools at the largest one's size, and masks each one's excess.
        self._outside_pool = None
        shuffled_sizes = [size for size, task in zip(sizes, tasks, strict=True) if not task.replacement]
        if shuffled_sizes:
            self._outside_pool = torch.arange(max(shuffled_sizes), device=device) >= self._sizes

    def from_prior(self, stream: Stream, rows: Tensor) -> Tensor:
        """Return a task (K, rows, dim) for each of the stream's rows."""
        return self._tasks(stream.bits(rows, self._dim))

    def tasks_at(self, indices: Tensor) -> Tensor:
        """Return the pools' tasks (K, indices, dim) at these indices."""
        return self.from_prior(self._stream, indices)

    def draw(self, stream: Stream, row: Tensor | int, count: int, training: bool) -> Tensor:
        """Draw tasks (K, count, dim) from the pools, by one row of the stream. A test set may repeat them."""
        bits = stream.bits(row, count * (1 + self._dim))
        indices = bits[:, :count] % self._sizes
        new_task_bits = bits[:, count:].unflatten(1, (count, -1))
        if training and self._outside_pool is not None:
            sort_keys = stream.bits(row, self._outside_pool.shape[1]).masked_fill(self._outside_pool, -1)
            distinct_indices = sort_keys.topk(count).indices
            indices = torch.where(self._with_replacement, indices, distinct_indices)
        pool_task_bits = self._stream.bits(indices, self._dim)
        return self._tasks(torch.where(self._unlimited, new_task_bits, pool_task_bits))

    def _tasks(self, bits: Tensor) -> Tensor:
        """Turn random bits into tasks from each member's prior."""
        w = normal(bits)
        return torch.where(self._gaussian, w, F.normalize(w, dim=-1))


def examples(stream: Stream, rows: Tensor, w: Tensor, pairs: int, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Return x (K, B, N, dim) and y (K, B, N), for the tasks w (K, B, dim) and each member's noise (K, 1)."""
    draws = normal(stream.bits(rows, pairs * (w.shape[2] + 1))).unflatten(2, (pairs, -1))
    x = draws[..., 1:]
    return x, (x * w[:, :, None]).sum(-1) + noise[..., None] * draws[..., 0]


def tokens(x: Tensor, y: Tensor) -> Tensor:
    """Return the tokens x, y, x, ..., x, with each y padded with zeros. Nothing reads the last y."""
    padded_y = F.pad(y[..., None], (0, x.shape[3] - 1))
    return torch.stack([x, padded_y], 3).flatten(2, 3)[:, :, :-1]
