"""What the driver sends a worker, and what it hears back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from sweeper.contract.inputs import File
from sweeper.planning.preloading import Preloading
from sweeper.planning.slots import Slots
from sweeper.planning.trainable import Trainable
from sweeper.scheduler.gpu_shares import Reservation
from sweeper.scheduler.members import Members
from sweeper.scheduler.results import JobResult
from sweeper.store.records import CheckpointId, GpuMemory, Spec
from sweeper.store.settings import StopRules


@dataclass(frozen=True)
class Job:
    """One stack's training, from a checkpoint or the start. It holds none of the user's code: the store has that."""

    number: int
    driver: str
    store: str
    scratch: Path | None  # None on a cluster, whose nodes each have their own

    trainable: Trainable
    preloading: Preloading
    members: Members
    until: int | None  # the step at which it ends, if that is before its trials do

    # By trial. A config's class can be unpickled only once the user's code is installed.
    specs: Mapping[str, Spec]  # of the members and of their needs
    pickled_configs: Mapping[str, bytes]
    files: Mapping[str, Mapping[str, File]]
    need_trainables: Mapping[str, Trainable]

    stop_rules: StopRules | None
    stop_key: str | None
    merges_survivors: bool  # whether it ends once halving has stopped half of its members
    timeout: float | None  # seconds without a report after which it has hung

    slots: Slots
    reservation: Reservation
    fast_paths: bool

    @property
    def writer(self) -> str:
        """Its name in the store's journal."""
        return f"{self.driver}-{self.number}-"

    @property
    def start(self) -> int:
        return self.members[0].resume_step


@dataclass
class JobStatus:
    """All that a job has done so far, so that a later status makes up for a lost one."""

    step: int
    steps_trained: int = 0  # summed over its members
    metrics: dict[str, dict[str, float]] = field(default_factory=dict)  # the latest values, by trial
    checkpoints: tuple[CheckpointId, ...] = ()  # each member's latest, and those that others fork from
    saves: int = 0  # the times that it has put newer curves in the store
    finished: tuple[str, ...] = ()  # the trials that have finished, or been stopped early
    warnings: tuple[str, ...] = ()
    gpu_memory: GpuMemory | None = None
    silence: float | None = None  # seconds since its last report; None until training begins
    result: JobResult | None = None  # None while it runs
