"""What the driver sends a worker, and what it hears back."""

import pickle
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from sweeper.contract.inputs import File
from sweeper.contract.steps import Steps
from sweeper.planning.gpu_shares import Reservation
from sweeper.planning.history import Stretch
from sweeper.planning.plan import Plan
from sweeper.planning.sharing import Member
from sweeper.planning.slots import Slots
from sweeper.planning.trainable import Trainable
from sweeper.store.records import CheckpointId, Failure, GpuMemory, Spec, Speed
from sweeper.store.settings import StopRules

SHIFT_SECONDS = 3  # of short jobs go to a worker at once: about what a new one takes to start
# What the driver can act on
Fault = Literal["checkpoint", "memory", "store", "need", "hung", "unbegun", "fast path"]
HUNG = "It hung: it reported nothing for {:g} s, which is its time limit."


@dataclass(frozen=True)
class Task:
    """One member's part of a job."""

    spec: Spec
    pickled_config: bytes  # its class can be imported only once the snapshot is installed
    files: dict[str, File]
    resume: CheckpointId | None
    checkpoints: tuple[CheckpointId, ...]  # all that the store has on its route
    keeps: tuple[CheckpointId, ...]  # checkpoints that others start from
    history: frozenset[Steps]
    replay: bool
    stop: StopRules | None

    def config(self) -> Any:
        return pickle.loads(self.pickled_config)


@dataclass(frozen=True)
class Job:
    trainable: Trainable
    tasks: list[Task]
    until: int | None  # where it ends, if its trials do not end there
    needs: dict[str, tuple[Spec, Trainable | None]]  # by id
    slots: Slots
    store: str
    stop_key: str | None
    scratch: Path | None  # None on a cluster, whose nodes each have their own
    driver: str
    timeout: float | None  # seconds without a report after which it has hung
    regroups: bool = False  # whether what halving leaves of it goes back, to join what it leaves of others
    reservation: Reservation = field(default_factory=Reservation)
    fast_paths: bool = True
    id: str = field(default_factory=lambda: uuid.uuid4().hex[:12])

    @classmethod
    def of(
        cls,
        members: Mapping[Member, Stretch],
        plan: Plan,
        scratch: Path | None,
        driver: str,
    ) -> "Job":
        tasks, needs = [], {}
        for member, stretch in members.items():
            trial = member.trial
            stop = plan.stop if plan.sweep.stops_of(trial.id) and not member.replay else None
            known = (trial.spec, trial.pickled_config, trial.files, stretch.resume, stretch.among)
            tasks.append(Task(*known, member.keeps, frozenset(trial.keep), member.replay, stop))
            for id in trial.needs.values():
                needs[id] = plan.specs[id], plan.trials[id].trainable if id in plan.trials else None
        where = (plan.slots, plan.store.location, plan.stop_key, scratch, driver)
        return cls(trial.trainable, tasks, stretch.until, needs, *where, plan.space.sections.timeout)

    def is_kept_alone(self, news: "JobStatus") -> bool:
        """Whether it is still being measured, so that no other job may join its GPU yet."""
        return self.reservation.measures and not news.gpu_memory

    def may_have_neighbours(self, news: "JobStatus") -> bool:
        return self.reservation.share < 1 and not self.is_kept_alone(news)

    @property
    def writer(self) -> str:
        return f"{self.driver}-{self.id}"

    @property
    def start(self) -> int:
        resume = self.tasks[0].resume
        return resume.step if resume else 0


@dataclass
class JobStatus:
    """All that a job has done so far, so that a later message makes up for a lost one."""

    step: int
    steps: int = 0  # over all its members
    saved: dict[str, list[CheckpointId]] = field(
        default_factory=dict
    )  # by trial: kept checkpoints, and the latest
    finished: list[str] = field(default_factory=list)  # or stopped
    paused: bool = False  # it ended as planned, and its other members go on in another
    warnings: list[str] = field(default_factory=list)
    failure: Failure | None = None
    fault: Fault | None = None
    speed: Speed | None = None
    gpu_memory: GpuMemory | None = None
    broke_gpu: bool = False  # its process can use the GPU no more, and ends once the driver has heard
    seconds: float = 0
    over: bool = False
