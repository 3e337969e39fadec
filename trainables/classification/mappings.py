"""Mappings from a factor's values to labels, and the pools that set a task's entropy."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

import numpy as np
import torch
from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt
from torch import Tensor

import sweeper
from sweeper.nn import Varies
from trainables.streams import Stream, uniform

MAX_MAPPINGS = 2**20
CHUNK = 2**14


def _count_or_all(mappings: Any) -> Any:
    if mappings != "all" and not (isinstance(mappings, int | float) and mappings >= 1 and mappings % 1 == 0):
        raise ValueError("is neither a whole number from 1 up, nor `all`.")
    return mappings


class MappedTask(sweeper.Config):
    mappings: Annotated[int | Literal["all"], BeforeValidator(_count_or_all), Varies] = Field(
        "all", description="The pool's size. Pools are nested, and their first is the fixed mapping."
    )
    fixed_share: Annotated[float, Varies] = Field(
        0, ge=0, le=1, description="Mixing: this share has the fixed mapping."
    )
    fixed_steps: Annotated[NonNegativeInt, Varies] = Field(
        0, description="Warm-up: steps on the fixed mapping alone."
    )
    sequences: PositiveInt | None = Field(
        100_000, le=2**31, description="The training set, gone through in epochs; null for ever new ones."
    )

    @property
    @abstractmethod
    def sizes(self) -> list[int]:
        """The number of values of each factor that can be hidden."""

    @property
    def ranges(self) -> list[int]:
        """The number of labels that each can be mapped to."""
        return self.sizes

    @property
    def possible_mappings(self) -> int:
        return math.prod(map(math.perm, self.ranges, self.sizes))

    @property
    def entropy(self) -> float:
        return math.log(self.possible_mappings if self.mappings == "all" else self.mappings)

    @property
    def chance(self) -> float:
        """The accuracy of guessing within the right range, blind to the inputs."""
        return sum(1 / labels for labels in self.ranges) / len(self.ranges)

    def normalised(self: Self) -> Self:
        """The one form of equivalent tasks."""
        task = (
            self.model_copy(update={"mappings": "all"}) if self.mappings == self.possible_mappings else self
        )
        if task.mappings != "all" and task.mappings > (most := min(task.possible_mappings, MAX_MAPPINGS)):
            raise sweeper.FieldError(
                "mappings", f"is more than the {most:,} that a pool can hold. Try `all`."
            )
        if task.mappings == 1:  # mixing and warm-up change nothing
            return task.model_copy(update={"fixed_share": 0.0, "fixed_steps": 0})
        return task.model_copy(update={"fixed_steps": 0}) if task.fixed_share == 1 else task


def warm_up_prefixes(prefixes: Sequence[sweeper.Prefix]) -> list[sweeper.Prefix]:
    """Every warm-up is, while it lasts, the trial that has only the fixed mapping."""
    task: MappedTask = prefixes[0].config.task
    fixed = task.model_copy(update={"fixed_share": 1.0, "fixed_steps": 0})
    split, start = [], 0
    for until, config in prefixes:
        if start < task.fixed_steps:
            split.append(
                sweeper.Prefix(min(task.fixed_steps, until), config.model_copy(update={"task": fixed}))
            )
        if until > task.fixed_steps:
            split.append(sweeper.Prefix(until, config))
        start = until
    return split


class Pools:
    """Each member's pool, end to end. A member that takes all mappings keeps only the fixed one."""

    def __init__(self, tasks: Sequence[MappedTask], seeds: Sequence[int], device: str) -> None:
        counts = [1 if task.mappings == "all" else task.mappings for task in tasks]
        self._table = torch.cat(list(map(pool, tasks, seeds, counts))).to(device)
        self._ranges = torch.tensor(tasks[0].ranges, device=device)
        self._count = torch.tensor(counts, device=device)[:, None]
        self._first = self._count.cumsum(0) - self._count
        self._random = torch.tensor([[task.mappings == "all"] for task in tasks], device=device)
        self._fixed_share = torch.tensor([[t.fixed_share] for t in tasks], dtype=torch.float64, device=device)
        self._fixed_steps = torch.tensor([[task.fixed_steps] for task in tasks], device=device)
        self.bits_per_draw = 3 + max(tasks[0].ranges)  # random numbers that a draw takes

    def draw(self, bits: Tensor, step: Tensor | None) -> tuple[Tensor, Tensor]:
        """Hidden factors (K, B), and the label of each of their values (K, B, V).

        Mixing and warm-up act at a `step` of training. Without one, the draw is from the whole pool.
        """
        factor = bits[..., 0] % len(self._ranges)
        fixed = uniform(bits[..., 1]) < (
            0 if step is None else self._fixed_share + (step < self._fixed_steps)
        )
        pooled = self._table[self._first + bits[..., 2] % self._count * ~fixed, factor]
        fresh = shuffle(bits[..., 3:], self._ranges[factor])
        return factor, torch.where((self._random & ~fixed)[..., None], fresh, pooled)


def shuffle(bits: Tensor, labels: Tensor) -> Tensor:
    """Uniform permutations (..., V) of the first `labels` (...) numbers. The rest stay behind them."""
    places = torch.arange(bits.shape[-1], device=bits.device)
    return torch.where(places < labels[..., None], ~bits, places).argsort(-1)


def pool(task: MappedTask, seed: int, count: int) -> Tensor:
    """The seed's first `count` distinct mappings, as (count, factors, V): the label of each value."""
    stream, width = Stream("mappings", [seed]), max(task.ranges)
    used = torch.arange(width) < torch.tensor(task.sizes)[:, None]
    drawn = np.empty((0, used.numel()), np.uint8)
    distinct = np.empty(0, np.int64)
    while len(distinct) < count:
        more = []
        for rows in torch.arange(len(drawn), max(count, 2 * len(drawn))).split(CHUNK):
            bits = stream.bits(rows[None], used.numel()).view(-1, *used.shape)
            more.append((shuffle(bits, torch.tensor(task.ranges)) * used).byte().flatten(1).numpy())
        drawn = np.concatenate([drawn, *more])
        distinct = np.sort(np.unique(drawn.view(f"V{used.numel()}"), return_index=True)[1])
    return torch.from_numpy(drawn[distinct[:count]]).view(-1, *used.shape)
