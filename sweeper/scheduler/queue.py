"""The stacks that are not running: those that wait for others, and those that wait for a slot."""

import heapq
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count

from sweeper.scheduler.members import Member, Members
from sweeper.store.records import CheckpointId

Dependency = str | CheckpointId  # a trial's end, or a checkpoint


@dataclass(frozen=True, eq=False)
class QueuedStack:
    """A stack, with what has gone wrong for it so far."""

    members: Members
    priority: float = math.inf  # the steps of the longest chain of work that it begins; a retry goes first
    crashes: float = 0  # since it last got further
    crashed_after: int = 0  # the step of its latest checkpoint at the last crash
    failed_among: int = 0  # the jobs on its GPU when it last failed there, itself included


def provided_by(member: Member) -> list[Dependency]:
    """What others may be waiting for from this member."""
    return [member.trial, *member.keeps]


class WaitingStacks:
    """Holds each stack until its needs have ended, and the checkpoints that it forks from are saved."""

    def __init__(self) -> None:
        self._dependents: dict[Dependency, list[QueuedStack]] = defaultdict(list)
        self._unmet: dict[QueuedStack, int] = {}

    def __len__(self) -> int:
        return len(self._unmet)

    def add(self, stacks: Sequence[Members], is_open: Callable[[str], bool]) -> list[QueuedStack]:
        """Add stacks, each after those that it waits for. It returns the ones that wait for nothing."""
        ready = []
        for members in reversed(stacks):
            stack = QueuedStack(members, self._priority(members))
            awaited: set[Dependency] = set()
            for member in members:
                awaited.update(need for need in member.needs if is_open(need))
                if member.fork and member.leader and is_open(member.leader):
                    awaited.add(member.fork)
            for dependency in awaited:
                self._dependents[dependency].append(stack)
            if awaited:
                self._unmet[stack] = len(awaited)
            else:
                ready.append(stack)
        return ready[::-1]

    def release(self, dependency: Dependency) -> list[QueuedStack]:
        """Mark a dependency as met. It returns the stacks that now wait for nothing."""
        ready = []
        for stack in reversed(self._dependents.pop(dependency, [])):
            self._unmet[stack] -= 1
            if not self._unmet[stack]:
                del self._unmet[stack]
                ready.append(stack)
        return ready

    def _priority(self, members: Members) -> float:
        longest_behind = 0.0
        for member in members:
            for dependency in provided_by(member):
                for dependent in self._dependents.get(dependency, ()):
                    longest_behind = max(longest_behind, dependent.priority)
        return sum(member.steps_left for member in members) + longest_behind


class ReadyQueue:
    """The stacks that wait for one kind of slot, by priority and then in order of arrival."""

    def __init__(self) -> None:
        self._heap: list[tuple[float, int, QueuedStack]] = []
        self._arrivals = count()
        self._survivors: dict[tuple[object, ...], Members] = {}  # of halving, until they fill a stack

    def __len__(self) -> int:
        return len(self._heap) + len(self._survivors)

    def push(self, stack: QueuedStack) -> None:
        heapq.heappush(self._heap, (-stack.priority, next(self._arrivals), stack))

    def push_survivors(self, members: Members, step: int, stack_size: int) -> None:
        """Merge the survivors of a rung with others at that step. They run once no more fit, or nothing else can."""
        key = (members[0].shape, members[0].steps, step)
        gathered = self._survivors.pop(key, ())
        if gathered and len(gathered) + len(members) > stack_size:
            self.push(QueuedStack(gathered))
            gathered = ()
        self._survivors[key] = gathered + members

    def pop(self, position: int = 0) -> QueuedStack:
        """Take the next stack, or the one at some other position in the queue."""
        if not self._heap:
            oldest = next(iter(self._survivors))
            return QueuedStack(self._survivors.pop(oldest))
        if not position:
            return heapq.heappop(self._heap)[2]
        stack = self._heap.pop(position % len(self._heap))[2]
        heapq.heapify(self._heap)
        return stack
