"""Packing members into stacks. These are pure functions, so the same plan always gives the same stacks."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from graphlib import TopologicalSorter

from sweeper.scheduler.members import Member, Members, split


def pack(members: Sequence[Member], slots: int, stack_sizes: Mapping[str, int]) -> list[Members]:
    """Return stacks, each after those that it waits for. `stack_sizes` has the most members of each shape."""
    depths = _depths(members)
    groups: dict[tuple[object, ...], list[Member]] = defaultdict(list)
    for member in sorted(members, key=lambda member: depths[member.trial]):
        groups[depths[member.trial], member.slot, member.shape, member.start, member.steps].append(member)
    stacks = []
    for group in groups.values():
        # Whole rounds, so that every slot gets an equal share.
        rounds = math.ceil(len(group) / (stack_sizes[group[0].shape] * slots))
        group.sort(key=lambda member: member.kind)
        stacks += split(group, rounds * slots)
    return stacks


def repack(members: Sequence[Member], earlier: Sequence[Sequence[str]]) -> list[Members] | None:
    """Return the stacks of an earlier run, if those had every member."""
    by_trial = {member.trial: member for member in members}
    positions = {id: position for position, stack in enumerate(earlier) for id in stack if id in by_trial}
    if len(positions) < len(by_trial) or any(member.replay for member in members):
        return None
    for member in members:
        # A member must not wait for its own stack, or for a later one.
        if member.leader and positions[member.leader] >= positions[member.trial]:
            by_trial[member.trial] = replace(member, fork=None, leader=None)
    stacks = (tuple(by_trial[id] for id in stack if id in by_trial) for stack in earlier)
    return [stack for stack in stacks if stack]


def _depths(members: Sequence[Member]) -> dict[str, int]:
    """The length of the longest chain of members that ends in each."""
    depths = {member.trial: 1 for member in members}
    awaited = {}
    for member in members:
        if others := [id for id in (*member.needs, member.leader) if id and id in depths]:
            awaited[member.trial] = others
    for id in TopologicalSorter(awaited).static_order():
        depths[id] = 1 + max((depths[other] for other in awaited.get(id, ())), default=0)
    return depths
