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
    is_count = isinstance(mappings, int | float) and mappings >= 1 and mappings % 1 == 0
    if mappings != "all" and not is_count:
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
        """The number of labels that each factor can be mapped to."""
        return self.sizes

    @property
    def possible_mappings(self) -> int:
        """The number of distinct mappings."""
        return math.prod(map(math.perm, self.ranges, self.sizes))

    @property
    def entropy(self) -> float:
        return math.log(self.possible_mappings if self.mappings == "all" else self.mappings)

    @property
    def chance(self) -> float:
        """The accuracy of guessing within the right range, blind to the inputs."""
        return sum(1 / labels for labels in self.ranges) / len(self.ranges)

    def normalised(self: Self) -> Self:
        """Return the task in a normal form, so that equivalent tasks are one trial."""
        task = (
            self.model_copy(update={"mappings": "all"}) if self.mappings == self.possible_mappings else self
        )
        limit = min(task.possible_mappings, MAX_MAPPINGS)
        if task.mappings != "all" and task.mappings > limit:
            raise sweeper.FieldError(
                "mappings", f"is more than the {limit:,} that a pool can hold. Try `all`."
            )
        if task.mappings == 1:  # mixing and warm-up change nothing
            return task.model_copy(update={"fixed_share": 0.0, "fixed_steps": 0})
        if task.fixed_share == 1:  # every step is like the warm-up
            return task.model_copy(update={"fixed_steps": 0})
        return task


def warm_up_prefixes(prefixes: Sequence[sweeper.Prefix]) -> list[sweeper.Prefix]:
    """Split prefixes at the warm-up's end. Until then, a trial is the one that has only the fixed mapping."""
    task: MappedTask = prefixes[0].config.task
    fixed_only = task.model_copy(update={"fixed_share": 1.0, "fixed_steps": 0})
    split = []
    start = 0
    for until, config in prefixes:
        if start < task.fixed_steps:
            warm_up_config = config.model_copy(update={"task": fixed_only})
            split.append(sweeper.Prefix(min(task.fixed_steps, until), warm_up_config))
        if until > task.fixed_steps:
            split.append(sweeper.Prefix(until, config))
        start = until
    return split


class Pools:
    """Holds every member's pool in one table. A member that takes all mappings stores only the fixed one."""

    def __init__(self, tasks: Sequence[MappedTask], seeds: Sequence[int], device: str) -> None:
        counts = [1 if task.mappings == "all" else task.mappings for task in tasks]
        self._table = torch.cat(list(map(pool, tasks, seeds, counts))).to(device)
        self._ranges = torch.tensor(tasks[0].ranges, device=device)
        self._count = torch.tensor(counts, device=device)[:, None]
        self._offset = self._count.cumsum(0) - self._count
        self._takes_all = torch.tensor([[task.mappings == "all"] for task in tasks], device=device)
        self._fixed_share = torch.tensor([[t.fixed_share] for t in tasks], dtype=torch.float64, device=device)
        self._fixed_steps = torch.tensor([[task.fixed_steps] for task in tasks], device=device)
        self.bits_per_draw = 3 + max(tasks[0].ranges)  # random numbers that a draw takes

    def draw(self, bits: Tensor, step: Tensor | None) -> tuple[Tensor, Tensor]:
        """Draw hidden factors (K, B), and the label of each of their values (K, B, V).

        Mixing and warm-up act at a `step` of training. Without one, the draw is from the whole pool.
        """
        factor = bits[..., 0] % len(self._ranges)
        fixed_probability: Tensor | int = 0
        if step is not None:
            in_warm_up = step < self._fixed_steps
            fixed_probability = self._fixed_share + in_warm_up
        is_fixed = uniform(bits[..., 1]) < fixed_probability
        index_in_pool = (bits[..., 2] % self._count) * ~is_fixed  # the fixed mapping is the pool's first
        pooled = self._table[self._offset + index_in_pool, factor]
        fresh = shuffle(bits[..., 3:], self._ranges[factor])
        return factor, torch.where((self._takes_all & ~is_fixed)[..., None], fresh, pooled)


def shuffle(bits: Tensor, labels: Tensor) -> Tensor:
    """Return uniform permutations (..., V) of the first `labels` (...) numbers. The rest stay behind them."""
    indices = torch.arange(bits.shape[-1], device=bits.device)
    # `~bits` is negative, so the shuffled numbers sort before the rest.
    return torch.where(indices < labels[..., None], ~bits, indices).argsort(-1)


def pool(task: MappedTask, seed: int, count: int) -> Tensor:
    """Return the seed's first `count` distinct mappings, as (count, factors, V): the label of each value."""
    stream = Stream("mappings", [seed])
    # (factors, V): which values each factor has
    used = torch.arange(max(task.ranges)) < torch.tensor(task.sizes)[:, None]
    drawn = np.empty((0, used.numel()), np.uint8)
    distinct = np.empty(0, np.int64)
    while len(distinct) < count:
        more = []
        for rows in torch.arange(len(drawn), max(count, 2 * len(drawn))).split(CHUNK):
            bits = stream.bits(rows[None], used.numel()).view(-1, *used.shape)
            mappings = shuffle(bits, torch.tensor(task.ranges)) * used
            more.append(mappings.byte().flatten(1).numpy())
        drawn = np.concatenate([drawn, *more])
        as_bytes = drawn.view(f"V{used.numel()}")  # each mapping as one value
        _, first_occurrences = np.unique(as_bytes, return_index=True)
        distinct = np.sort(first_occurrences)
    return torch.from_numpy(drawn[distinct[:count]]).view(-1, *used.shape)
