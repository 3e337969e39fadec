"""What the scheduler is told."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field

from sweeper.scheduler.members import Members
from sweeper.scheduler.results import JobResult
from sweeper.scheduler.states import State
from sweeper.store.records import CheckpointId, Failure, GpuMemory


@dataclass(frozen=True)
class Tick:
    """The clock, and the number of slots of each kind. Jobs start only in answer to this event."""

    now: float
    slots: Mapping[str, int]


@dataclass(frozen=True)
class StacksAdded:
    """New trials, at any time. Each stack comes after those that it waits for."""

    stacks: Sequence[Members]
    stack_sizes: Mapping[str, int] = field(default_factory=dict)  # the most members of a full stack, by shape


@dataclass(frozen=True)
class SearchEnded:
    """A search has ended early. Only the `wanted` trials are started from now on."""

    wanted: Set[str]


@dataclass(frozen=True)
class CheckpointSaved:
    job: int
    checkpoint: CheckpointId


@dataclass(frozen=True)
class GpuMeasured:
    """A job that was kept alone on its GPU has shown how much of it it needs."""

    job: int
    memory: GpuMemory


@dataclass(frozen=True)
class TrialEnded:
    """A running trial has finished, or the store shows that it need not or can't be trained."""

    trial: str
    state: State = State.FINISHED
    failure: Failure | None = None


@dataclass(frozen=True)
class JobEnded:
    job: int
    result: JobResult


Event = Tick | StacksAdded | SearchEnded | CheckpointSaved | GpuMeasured | TrialEnded | JobEnded
