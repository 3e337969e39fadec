"""Which stack goes next. The driver follows it on a real clock, and the estimate on a simulated one."""

import heapq
from collections import defaultdict
from collections.abc import Sequence
from itertools import count

from sweeper.planning.packing import PlannedStack
from sweeper.planning.sharing import Member
from sweeper.store.records import CheckpointId

Event = str | CheckpointId  # a trial's end, or a checkpoint


class Schedule:
    """Of the stacks that wait for nothing, the one with the longest chain of work behind it goes first."""

    def __init__(self, stacks: Sequence[PlannedStack]) -> None:
        self._pending: set[str] = set()
        self._ready: list[tuple[float, int, PlannedStack]] = []
        self._tickets = count()
        self._waiting: dict[Event, list[PlannedStack]] = defaultdict(list)
        self._blocked: dict[PlannedStack, int] = {}
        self._chain: dict[PlannedStack, int] = {}
        self.blocked = 0
        self.add(stacks)

    def add(self, stacks: Sequence[PlannedStack]) -> None:
        """`stacks` come after those that they wait for."""
        self._pending |= {member.trial.id for stack in stacks for member in stack.members}
        for stack in reversed(stacks):
            events = [event for member in stack.members for event in _events(member)]
            behind = (self._chain[other] for event in events for other in self._waiting.get(event, ()))
            self._chain[stack] = stack.steps * len(stack.members) + max(behind, default=0)
            awaited: set[Event] = {
                id for m in stack.members for id in m.trial.needs.values() if id in self._pending
            }
            awaited |= {member.fork for member in stack.members if member.fork}
            self._blocked[stack] = len(awaited)
            for event in awaited:
                self._waiting[event].append(stack)
        for stack in stacks:
            if self._blocked[stack]:
                self.blocked += 1
            else:
                self.push(stack)

    def push(self, stack: PlannedStack) -> None:
        """Queue a stack that is ready. One that is new to the schedule is a retry, and goes first."""
        heapq.heappush(self._ready, (-self._chain.get(stack, float("inf")), next(self._tickets), stack))

    @property
    def ready(self) -> int:
        return len(self._ready)

    def pop(self, place: int = 0) -> PlannedStack | None:
        """The next, or one from some other `place` in the queue."""
        if place:
            stack = self._ready.pop(place)[2]
            heapq.heapify(self._ready)
            return stack
        return heapq.heappop(self._ready)[2] if self._ready else None

    def reached(self, event: Event) -> None:
        for stack in reversed(self._waiting.pop(event, [])):
            self._blocked[stack] -= 1
            if not self._blocked[stack]:
                self.blocked -= 1
                self.push(stack)

    def ended(self, member: Member) -> None:
        """However it ended. Those that wait for a checkpoint it never left train those steps themselves."""
        self._pending.discard(member.trial.id)
        for event in _events(member):
            self.reached(event)


def _events(member: Member) -> list[Event]:
    return [member.trial.id, *member.keeps]
