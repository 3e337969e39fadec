"""How many jobs share a GPU under `gpu: auto`. It goes by the memory that each trainable is measured to need."""

import math
import re
from collections.abc import Mapping
from typing import NamedTuple

from sweeper.store.records import Failure, GpuMemory

HEADROOM = 0.85
# The ways in which libraries, and the system, say that there was no room.
NO_ROOM = re.compile(
    r"out[ _]?of[ _]?memory|\bOOM\b|Memory(Error|Allocation)|RESOURCE_?EXHAUSTED|ALLOC_FAILED|failed to allocate"
    r"|busy or unavailable|signal 9|CU\w+_(NOT_INITIALIZED|INTERNAL_ERROR)|unable to find (a valid cuDNN|an engine)",
    re.IGNORECASE,
)


def lacked_room(failure: Failure) -> bool:
    """Whether a failure may be due to the jobs that shared its GPU."""
    return bool(NO_ROOM.search(f"{failure.error}\n{failure.traceback}"))


class Reservation(NamedTuple):
    """The part of a slot that a job reserves. It limits no memory: it sets how many jobs run at once."""

    share: float = 1
    measures: bool = False  # whether the job starts on a GPU of its own, and tells how much of it it needs


class GpuShares:
    """Decides each job's reservation. Trainables are known here by their `Trainable.key`.

    Every job sees a GPU, even after others were found to use none, so that no trial's device depends on timing.
    """

    def __init__(
        self, jobs: Mapping[str, int] | None = None, gpus: int = 1, per_gpu: int = 1, timed: bool = False
    ) -> None:
        """`jobs` is the number that each trainable has to run, and `per_gpu` the most that the cores allow.

        If the jobs are `timed`, none may slow another. With no arguments, no job shares its slot.
        """
        self._jobs = jobs or {}
        self._gpus = gpus
        self._per_gpu = per_gpu
        self._timed = timed
        self._fitting: dict[str, int] = {}  # the jobs that a GPU has room for, by trainable

    @property
    def sharing(self) -> list[str]:
        """The trainables whose jobs may share a GPU."""
        return [trainable for trainable in self._jobs if self.max_per_gpu(trainable) > 1]

    def max_per_gpu(self, trainable: str) -> int:
        """The jobs on a GPU if memory is no limit. Ray fills one GPU before the next, so few jobs share less."""
        spread = math.ceil(self._jobs.get(trainable, 1) / self._gpus)
        return max(1, min(self._per_gpu, spread))

    def fitting(self, trainable: str, memory: GpuMemory) -> int:
        """The jobs that would run on a GPU at once, if each needed this memory."""
        if not memory.needed:
            return self.max_per_gpu(trainable)
        by_memory = 1 if self._timed else int(HEADROOM * memory.free / memory.needed)
        return max(1, min(self.max_per_gpu(trainable), by_memory))

    def per_gpu(self, trainable: str) -> int:
        """The jobs that now run on a GPU at once, which is 1 until one has been measured."""
        return self._fitting.get(trainable, 1)

    def at_once(self, trainable: str) -> int:
        """The jobs that now run at once on all the slots."""
        return self._gpus * self.per_gpu(trainable)

    def reserve(self, trainable: str, failed_among: int = 0, others_share: bool = False) -> Reservation:
        """What the next job gets. One that has `failed_among` so many on a GPU gets fewer neighbours, or none.

        The first job is measured. It reserves the least share, so that others can join it before it ends, and
        must be kept alone until then. If `others_share` GPUs already, only a whole one keeps it alone.
        """
        if failed_among and self.per_gpu(trainable) >= failed_among:
            return Reservation(1, measures=True)
        if self.max_per_gpu(trainable) > 1 and trainable not in self._fitting:
            return Reservation(1 if others_share else 1 / self.max_per_gpu(trainable), measures=True)
        return Reservation(1 / self.per_gpu(trainable))

    def measured(self, trainable: str, memory: GpuMemory) -> bool:
        """Take in what a job needed alone. It returns whether that sets how many share, or lowers it."""
        return self._limit(trainable, self.fitting(trainable, memory))

    def succeeded_alone(self, trainable: str, failed_among: int) -> bool:
        """A job's neighbours were at fault, so at most half as many will share. It returns whether that is fewer."""
        return self._limit(trainable, max(1, failed_among // 2))

    def _limit(self, trainable: str, jobs: int) -> bool:
        if jobs >= self._fitting.get(trainable, math.inf):
            return False
        self._fitting[trainable] = jobs
        return True

    def describe(self, trainable: str, memory: GpuMemory) -> str:
        """A sentence on a measurement, and on what follows from it."""
        stack = f"A stack of {trainable.partition(' ')[0]}"
        if not memory.free:
            finding = "The GPU's memory can't be read"
        elif not memory.needed:
            finding = f"{stack} takes no GPU memory"
        else:
            needed, free = memory.needed / 1e9, memory.free / 1e9
            finding = f"{stack} takes {needed:.1f} GB of the {free:.1f} GB that a GPU has free"
            if self._timed:
                finding += ", and `stop.seconds` times it"
        return f"{finding}, so each GPU runs {self.fitting(trainable, memory):,} at once."
