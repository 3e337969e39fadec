"""The ways in which a job can end. `retry.py` says what each means for the members that it leaves unfinished."""

from dataclasses import dataclass

from sweeper.store.records import Failure, Speed


@dataclass(frozen=True)
class Completed:
    """Every member has finished. Only a job that trained them all to their end has a speed."""

    speed: Speed | None = None


@dataclass(frozen=True)
class Paused:
    """The job reached the step that it was to end at, or was asked to stop."""


@dataclass(frozen=True)
class Pruned:
    """Halving stopped half of the members or more, so the survivors should join those of other stacks."""

    step: int


@dataclass(frozen=True)
class Regrouped:
    """The job never began, as its members resume from different steps. Each group of trials shares one."""

    groups: tuple[frozenset[str], ...]


@dataclass(frozen=True)
class Deferred:
    """The members wait for another driver that has claimed them, or for a lost checkpoint to be rebuilt."""


@dataclass(frozen=True)
class CheckpointDamaged:
    """The checkpoint to resume from was damaged, and has been removed."""


@dataclass(frozen=True)
class NeedDamaged:
    """A need's outputs were damaged, and have been set aside for the driver's next round to train again."""


@dataclass(frozen=True)
class StoreFailed:
    """The store, or the machine's disk, has failed, for which no trial is to blame."""

    failure: Failure


@dataclass(frozen=True)
class FastPathFailed:
    """A CUDA graph or a kernel has left the GPU unusable."""

    failure: Failure


@dataclass(frozen=True)
class OutOfMemory:
    failure: Failure


@dataclass(frozen=True)
class Raised:
    """The trainable raised an exception, or its script exited with an error."""

    failure: Failure


@dataclass(frozen=True)
class Hung:
    """The job reported nothing within its time limit, and was killed."""

    failure: Failure


@dataclass(frozen=True)
class Crashed:
    """The job's process died. `how` is a sentence on its exit status, where that is known."""

    how: str = ""
    traceback: str = ""


@dataclass(frozen=True)
class WorkerLost:
    """The job's machine is gone, or its worker died before it answered."""


JobResult = (
    Completed
    | Paused
    | Pruned
    | Regrouped
    | Deferred
    | CheckpointDamaged
    | NeedDamaged
    | StoreFailed
    | FastPathFailed
    | OutOfMemory
    | Raised
    | Hung
    | Crashed
    | WorkerLost
)
