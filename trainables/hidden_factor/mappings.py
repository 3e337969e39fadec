"""Mappings from a factor's values to labels, and pools of them."""

import numpy as np
import torch
from torch import Tensor

from trainables.hidden_factor.config import Task
from trainables.streams import Stream

PIECE = 2**14


def shuffle(bits: Tensor, labels: Tensor) -> Tensor:
    """Uniform permutations (..., V) of the first `labels` (...) numbers. The rest stay behind them."""
    places = torch.arange(bits.shape[-1], device=bits.device)
    return torch.where(places < labels[..., None], ~bits, places).argsort(-1)


def pool(task: Task, seed: int, count: int) -> Tensor:
    """The seed's first `count` distinct mappings, as (count, factors, V): the label of each value."""
    stream, width = Stream("mappings", [seed]), max(task.ranges)
    used = torch.arange(width) < torch.tensor(task.sizes)[:, None]
    drawn = np.empty((0, used.numel()), np.uint8)
    distinct = np.empty(0, np.int64)
    while len(distinct) < count:
        more = []
        for rows in torch.arange(len(drawn), max(count, 2 * len(drawn))).split(PIECE):
            bits = stream.bits(rows[None], used.numel()).view(-1, *used.shape)
            more.append((shuffle(bits, torch.tensor(task.ranges)) * used).byte().flatten(1).numpy())
        drawn = np.concatenate([drawn, *more])
        distinct = np.sort(np.unique(drawn.view(f"V{used.numel()}"), return_index=True)[1])
    return torch.from_numpy(drawn[distinct[:count]]).view(-1, *used.shape)
