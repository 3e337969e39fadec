"""A plan on given hardware: its stacks, and how they share GPUs."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from sweeper.planning.packing import pack, repack
from sweeper.planning.plan import Plan
from sweeper.planning.slots import Slots
from sweeper.planning.trials import PlannedTrial
from sweeper.scheduler.gpu_shares import GpuShares
from sweeper.scheduler.members import Member, Members
from sweeper.store.records import CheckpointId, Grouping
from sweeper.store.store import Store


@dataclass(frozen=True)
class Placement:
    slots: Slots
    stacks: list[Members]
    stack_sizes: dict[str, int]  # the most members of each shape
    grouping: Grouping  # with the stacks of the run that this one resumes


def place(plan: Plan, slots: Slots) -> Placement:
    """Pack a plan's members. A sweep that resumes on the same slots keeps its stacks, so that it rounds alike."""
    sizes = stack_sizes(plan, plan.members, slots)
    earlier = plan.store.sweeps.find(Grouping, plan.space.name)
    if earlier and earlier.slots == slots.fingerprint and (stacks := repack(plan.members, earlier.stacks)):
        grouping = earlier.model_copy(update={"forks": _forks(stacks) | earlier.forks})
        return Placement(slots, stacks, sizes, grouping)
    stacks = pack(plan.members, slots.count, sizes)
    grouping = with_stacks(Grouping(slots=slots.fingerprint, stacks=[]), stacks)
    return Placement(slots, stacks, sizes, grouping)


def with_stacks(grouping: Grouping, stacks: Sequence[Members]) -> Grouping:
    """Return a grouping that has these stacks too."""
    ids = [[member.trial for member in stack] for stack in stacks]
    return Grouping(slots=grouping.slots, stacks=grouping.stacks + ids, forks=_forks(stacks) | grouping.forks)


def _forks(stacks: Sequence[Members]) -> dict[str, tuple[CheckpointId, str]]:
    members = (member for stack in stacks for member in stack)
    return {member.trial: (member.fork, member.leader) for member in members if member.fork and member.leader}


def stack_sizes(plan: Plan, members: Iterable[Member], slots: Slots) -> dict[str, int]:
    sizes = {}
    for member in members:
        if member.shape not in sizes:
            sizes[member.shape] = stack_size(plan.graph.trials[member.trial], slots, plan.store)
    return sizes


def stack_size(trial: PlannedTrial, slots: Slots, store: Store) -> int:
    """The most members of a trial's shape: by its trainable, the search space, and what an earlier run measured."""
    stack = trial.trainable.stack
    if not stack:
        return 1
    speed = store.speed(slots.key(trial.shape))
    limits = [stack.size(trial.config, slots.device), slots.stack, speed.most_members if speed else None]
    return min(limit for limit in limits if limit)


def gpu_shares(plan: Plan, placement: Placement) -> GpuShares:
    """The rule by which the plan's jobs will share GPUs, before any of them has been measured."""
    jobs = Counter(stack[0].trainable for stack in placement.stacks)
    for trainable in plan.trainables:  # each point to come may bring needs of its own
        jobs[trainable.key] += plan.unproposed_points
    stop = plan.space.sections.stop
    return GpuShares(+jobs, placement.slots.count, placement.slots.per_gpu, timed=bool(stop and stop.seconds))
