"""What the driver sends a worker, and what it hears back."""

import pickle
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from sweeper.planning.packing import PlannedStack
from sweeper.planning.plan import Plan
from sweeper.planning.slots import Slots
from sweeper.planning.trainable import Trainable
from sweeper.store.records import Failure, Mark, Spec, Speed


@dataclass(frozen=True)
class Task:
    """One member's part of a job."""

    spec: Spec
    pickled_config: bytes  # its class can be imported only once the snapshot is installed
    resume: Mark | None
    keeps: tuple[Mark, ...]

    def config(self) -> Any:
        return pickle.loads(self.pickled_config)


@dataclass(frozen=True)
class Job:
    trainable: Trainable
    tasks: list[Task]
    slots: Slots
    store: str
    scratch: Path | None  # None on a cluster, whose nodes each have their own
    driver: str

    @classmethod
    def of(
        cls, stack: PlannedStack, resume: list[Mark | None], plan: Plan, scratch: Path | None, driver: str
    ) -> "Job":
        tasks = [
            Task(member.trial.spec, member.trial.pickled_config, mark, member.keeps)
            for member, mark in zip(stack.members, resume, strict=True)
        ]
        return cls(stack.members[0].trial.trainable, tasks, plan.slots, plan.store.location, scratch, driver)

    @property
    def start(self) -> int:
        resume = self.tasks[0].resume
        return resume.step if resume else 0


@dataclass
class News:
    """All that a job has done so far, so that a later message makes up for a lost one."""

    step: int
    saved: dict[str, list[Mark]] = field(default_factory=dict)  # by trial: kept checkpoints, and the latest
    finished: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    failure: Failure | None = None
    fault: Literal["checkpoint", "memory", "store"] | None = None  # what the driver can act on
    speed: Speed | None = None
