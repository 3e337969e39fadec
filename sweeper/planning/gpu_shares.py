"""How many jobs share a GPU under `gpu: auto`. It goes by the memory that each trainable is measured to need."""

import math
import re
from collections.abc import Mapping

from sweeper.planning.slots import Slots
from sweeper.store.records import Failure, GpuMemory

HEADROOM = 0.85
# A job that is being measured reserves just over half a GPU. So no two such jobs are put on one GPU, and
# yet the rest of it can be used as soon as the measurement is in, without waiting for the job's end.
MEASURING = 0.5001
# The ways in which libraries, and the system, say that there was no room.
NO_ROOM = re.compile(
    r"out of memory|MemoryError|MemoryAllocation|ALLOC_FAILED|RESOURCE_EXHAUSTED|busy or unavailable|signal 9"
    r"|_STATUS_(NOT_INITIALIZED|INTERNAL_ERROR)|unable to find (a valid cuDNN algorithm|an engine)",
    re.IGNORECASE,
)


def lacked_room(failure: Failure) -> bool:
    """Whether a failure may be due to the jobs that shared its GPU."""
    return bool(NO_ROOM.search(f"{failure.error}\n{failure.traceback}"))


class GpuShares:
    """A share is the part of a slot that a job reserves. It limits no memory: it sets how many run at once.

    Every job sees a GPU, even after others were found to use none, so what a trial computes never depends
    on its share. Trainables are known by their `Trainable.key`.
    """

    def __init__(self, slots: Slots, jobs: Mapping[str, int]) -> None:
        """`jobs` is the number that each trainable has to run."""
        self._slots, self._jobs = slots, jobs
        self._fitting: dict[str, int] = {}  # the jobs that a GPU's memory holds, by trainable

    def most(self, trainable: str) -> int:
        """The jobs on a GPU if memory is no limit. Ray fills one GPU before the next, so few jobs share less."""
        spread = math.ceil(self._jobs.get(trainable, 1) / self._slots.count)
        return max(1, min(self._slots.per_gpu, spread))

    def per_gpu(self, trainable: str, memory: GpuMemory | None = None) -> int:
        """The jobs that run on a GPU at once. Until one is measured that is 1, or what this `memory` foretells."""
        unmeasured = _fitting(memory) if memory else 1
        return min(self.most(trainable), self._fitting.get(trainable, unmeasured))

    def at_once(self, trainable: str) -> int:
        """The jobs that now run at once on all the slots."""
        return self._slots.count * self.per_gpu(trainable)

    def share(self, trainable: str, crowd: int = 0) -> float:
        """What a job reserves. One that has lacked room in a `crowd` of so many gets fewer neighbours, or none."""
        if crowd and self.per_gpu(trainable) >= crowd:
            return 1
        if self.most(trainable) > 1 and trainable not in self._fitting:
            return MEASURING
        return 1 / self.per_gpu(trainable)

    def load(self, trainable: str, share: float) -> float:
        """The part of a slot that a job keeps from others: all of it, while it is being measured."""
        return 1 if share == MEASURING and trainable not in self._fitting else share

    def crowd(self, trainable: str, share: float) -> int:
        """The most jobs that may have been on the GPU of one with this share."""
        return self.per_gpu(trainable) if share == MEASURING else round(1 / share)

    def measured(self, trainable: str, memory: GpuMemory, crowd: int = 0) -> None:
        """Take in what a job needed alone. If it had lacked room in a `crowd`, at most half as many will share."""
        limits = [_fitting(memory), self._fitting.get(trainable, self._slots.per_gpu)]
        if crowd > 1:
            limits.append(crowd // 2)
        self._fitting[trainable] = min(limits)

    def describe(self, trainable: str, memory: GpuMemory) -> str:
        """A sentence on a measurement, and on what follows from it."""
        if not memory.free:
            found = "The GPU's memory can't be read"
        elif not memory.needed:
            found = "A stack takes no GPU memory"
        else:
            found = f"A stack takes {memory.needed / 1e9:.1f} GB of the {memory.free / 1e9:.1f} GB that a GPU has free"
        return f"{found}, so each GPU runs {self.per_gpu(trainable, memory):,} at once."


def _fitting(memory: GpuMemory) -> int:
    if not memory.needed:
        return 2**31
    return max(1, int(HEADROOM * memory.free / memory.needed))
