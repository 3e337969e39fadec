"""The time and memory that a plan will take, from speeds measured on this machine."""

import heapq
from collections.abc import Mapping
from dataclasses import dataclass

from sweeper.planning.placement import Placement, gpu_shares
from sweeper.planning.plan import Plan
from sweeper.planning.slots import Slots
from sweeper.scheduler.members import Members
from sweeper.scheduler.simulation import simulate
from sweeper.store.records import Speed

# Ray, MLflow and the driver, as measured on the machine of docs/performance.md
OVERHEAD_SECONDS = 9
OVERHEAD_BYTES = 900 * 2**20
WORKER_BYTES = 200 * 2**20  # Ray's actor, beside each job's process


@dataclass(frozen=True)
class Estimate:
    seconds: float
    memory: int  # bytes: on a GPU that of one stack, else that of all the processes


def speed_keys(stack: Members, slots: Slots) -> list[str]:
    """The keys of a stack's speed in the store: with stacks of the very same kinds, and with all of its shape."""
    kinds = sorted({member.kind for member in stack})
    return [slots.key(stack[0].shape, kinds, len(stack)), slots.key(stack[0].shape)]


def gpu_memory_key(plan: Plan, slots: Slots, trainable: str) -> str:
    """The key of the GPU memory that a trainable's job needed when the sweep last ran on such a slot."""
    return slots.key(trainable, plan.space.name)


def estimate(plan: Plan, placement: Placement, measured: Mapping[str, Speed]) -> Estimate | None:
    """Simulate the schedule. It returns None unless every stack's speed is `measured`, or known from a run."""
    slots = placement.slots
    known: dict[str, Speed | None] = dict(measured)
    speeds = {}  # by the stack's first trial
    for stack in placement.stacks:
        exact, loose = speed_keys(stack, slots)
        known |= {key: plan.store.speed(key) for key in (exact, loose) if key not in known}
        speed = known[exact] or known[loose]
        if speed is None:
            return None
        speeds[stack[0].trial] = speed

    largest = heapq.nlargest(slots.count, (speed.memory for speed in speeds.values()))
    memory = largest[0] if slots.gpu else OVERHEAD_BYTES + sum(largest) + WORKER_BYTES * len(largest)
    seconds = simulate(placement.stacks, lambda stack: speeds[stack[0].trial], _jobs_at_once(plan, placement))
    return Estimate(OVERHEAD_SECONDS + seconds, memory)


def _jobs_at_once(plan: Plan, placement: Placement) -> int:
    shares, trainable = gpu_shares(plan, placement), plan.trainable.key
    needed = plan.store.gpu_memory(gpu_memory_key(plan, placement.slots, trainable))
    if needed and trainable in shares.sharing:
        return placement.slots.count * shares.fitting(trainable, needed)
    return placement.slots.count
