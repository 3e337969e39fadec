"""Packing trials into stacks. It depends on no timing, so the same plan gives the same stacks."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter
from itertools import pairwise
from typing import TypeVar

from sweeper.planning.sharing import Member
from sweeper.planning.slots import Slots
from sweeper.planning.trials import PlannedTrial

T = TypeVar("T")


@dataclass(eq=False)
class PlannedStack:
    members: list[Member]
    deaths: float = 0  # times that its process has died without getting further
    died_at: int = 0  # the step
    failed_among: int = 0  # the jobs that shared its GPU when it last failed there, itself included

    @property
    def trainable(self) -> str:
        return self.members[0].trial.trainable.key

    @property
    def steps(self) -> int:
        """For each member. A function, whose length is unknown, counts as one."""
        first = self.members[0]
        return 1 if first.trial.steps is None else first.trial.steps - first.start


def pack(
    members: Sequence[Member], slots: Slots, holds: Callable[[str], int | None] = lambda shape: None
) -> list[PlannedStack]:
    """Stacks in an order that has each after those it waits for. `holds` is a slot's limit for a shape."""
    waves = _waves(members)
    groups: dict[tuple[object, ...], list[Member]] = defaultdict(list)
    for member in sorted(members, key=lambda member: waves[member.trial.id]):
        trial = member.trial
        groups[waves[trial.id], trial.shape, member.start, trial.steps].append(member)
    stacks = []
    for group in groups.values():
        most = size(group[0].trial, slots, holds)
        rounds = math.ceil(len(group) / (most * slots.count))  # every slot gets an equal share
        group.sort(key=lambda member: member.trial.kind)
        stacks += [PlannedStack(part) for part in split(group, rounds * slots.count)]
    return stacks


def repack(members: Sequence[Member], earlier: Sequence[Sequence[str]]) -> list[PlannedStack] | None:
    """The stacks of an earlier run, if those had every member."""
    by_id = {member.trial.id: member for member in members}
    places = {id: place for place, stack in enumerate(earlier) for id in stack if id in by_id}
    if len(places) < len(by_id) or any(member.replay for member in members):
        return None
    for id, member in by_id.items():
        if member.leader and places[member.leader] >= places[id]:  # it must not wait for its own stack
            member.fork = member.leader = None
    stacks = ([by_id[id] for id in stack if id in by_id] for stack in earlier)
    return [PlannedStack(stack) for stack in stacks if stack]


def size(trial: PlannedTrial, slots: Slots, holds: Callable[[str], int | None]) -> int:
    """The most members in a stack of this trial's shape."""
    stack = trial.trainable.stack
    limits = (stack.size(trial.config, slots.device), slots.stack, holds(trial.shape)) if stack else (1,)
    return min(filter(None, limits))


def split(items: list[T], parts: int) -> list[list[T]]:
    """Into at most so many runs, as even as can be."""
    cuts = [math.ceil(len(items) * i / parts) for i in range(parts + 1)]
    return [items[start:stop] for start, stop in pairwise(cuts) if start < stop]


def _waves(members: Sequence[Member]) -> dict[str, int]:
    """The length of the longest chain of trials that each must wait for."""
    pending = {member.trial.id for member in members}
    before = {
        m.trial.id: [id for id in (*m.trial.needs.values(), m.leader) if id in pending] for m in members
    }
    waves = dict.fromkeys(pending, 1)
    for id in TopologicalSorter({id: others for id, others in before.items() if others}).static_order():
        waves[id] = 1 + max((waves[other] for other in before[id]), default=0)
    return waves
