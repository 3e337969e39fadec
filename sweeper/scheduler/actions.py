"""What the scheduler asks the driver to do."""

from dataclasses import dataclass

from sweeper.scheduler.gpu_shares import Reservation
from sweeper.scheduler.members import Member, Members
from sweeper.scheduler.states import State
from sweeper.store.records import Failure, GpuMemory


@dataclass(frozen=True)
class StartJob:
    """Train a stack. Its slot is taken until the scheduler is told `JobEnded`."""

    job: int
    members: Members
    reservation: Reservation
    fast_paths: bool  # whether it may use CUDA graphs and kernels
    others_ready: bool  # whether other stacks wait for a slot, which its survivors could be merged with


@dataclass(frozen=True)
class EndTrial:
    """Record a trial's end. This comes exactly once for each trial."""

    member: Member
    state: State
    failure: Failure | None = None


@dataclass(frozen=True)
class AskForTrials:
    """A slot of this kind is free, and no stack is ready for it. If `idle`, every trial so far has ended."""

    slot: str
    idle: bool


@dataclass(frozen=True)
class RecordGpuMemory:
    trainable: str
    memory: GpuMemory


@dataclass(frozen=True)
class Warn:
    message: str


@dataclass(frozen=True)
class Inform:
    message: str


@dataclass(frozen=True)
class Abort:
    """End the run with this error. The next run goes on from the store."""

    reason: str


Action = StartJob | EndTrial | AskForTrials | RecordGpuMemory | Warn | Inform | Abort
