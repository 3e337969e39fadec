"""The time and memory that a plan will take, from speeds measured on this machine."""

import heapq
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count

from sweeper.planning.packing import PlannedStack
from sweeper.planning.plan import Plan
from sweeper.planning.schedule import Event, Schedule
from sweeper.planning.slots import Slots
from sweeper.store.records import Speed

# Ray, MLflow and the driver, as measured on the machine of docs/performance.md
OVERHEAD_SECONDS = 9
OVERHEAD_BYTES = 900 * 2**20


@dataclass(frozen=True)
class Estimate:
    seconds: float
    memory: int  # bytes: on a GPU that of one stack, else that of all the processes


def speed_keys(stack: PlannedStack, slots: Slots) -> list[str]:
    """Where a stack's speed is kept: with stacks of the very same kinds, and with all of its shape."""
    shape, kinds = stack.members[0].trial.shape, sorted({member.trial.kind for member in stack.members})
    return [slots.key(shape, kinds, len(stack.members)), slots.key(shape)]


def estimate(plan: Plan, measured: Mapping[str, Speed]) -> Estimate | None:
    """None unless every stack's speed is known, from `measured` or from an earlier run."""
    if not plan.stacks:
        return Estimate(0, 0)
    known: dict[str, Speed | None] = dict(measured)
    speeds = {}
    for stack in plan.stacks:
        keys = speed_keys(stack, plan.slots)
        known |= {key: plan.store.speed(key) for key in keys if key not in known}
        if (speed := known[keys[0]] or known[keys[1]]) is None:
            return None
        speeds[stack] = speed
    largest = heapq.nlargest(plan.slots.count, (speed.memory for speed in speeds.values()))
    memory = largest[0] if plan.slots.gpu else OVERHEAD_BYTES + sum(largest)
    main, at_once = plan.resolver.main.key, plan.slots.count
    if main in plan.gpu_shares.sharing and (needed := plan.gpu_memory(main)):
        at_once *= plan.gpu_shares.fitting(main, needed)
    return Estimate(OVERHEAD_SECONDS + simulate(speeds, at_once), memory)


def simulate(speeds: Mapping[PlannedStack, Speed], slots: int) -> float:
    """The seconds that the schedule takes."""
    schedule, tickets, now = Schedule(list(speeds)), count(), 0.0
    coming: list[tuple[float, int, Event | PlannedStack]] = []
    while True:
        while slots and (stack := schedule.pop()):
            slots -= 1
            speed, size = speeds[stack], len(stack.members)
            for member in stack.members:
                for mark in member.keeps:
                    then = now + size * (
                        speed.fixed_seconds + (mark.step - member.start) * speed.step_seconds
                    )
                    heapq.heappush(coming, (then, next(tickets), mark))
            end = now + size * (speed.fixed_seconds + stack.steps * speed.step_seconds)
            heapq.heappush(coming, (end, next(tickets), stack))
        if not coming:
            return now
        now, _, event = heapq.heappop(coming)
        if isinstance(event, PlannedStack):
            slots += 1
            for member in event.members:
                schedule.ended(member)
        else:
            schedule.reached(event)
