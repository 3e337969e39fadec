"""Measuring the GPU memory that a job needs, while it has a GPU to itself."""

import math
import os
import time
from collections.abc import Sequence

from sweeper.planning import gpus
from sweeper.store.records import GpuMemory
from sweeper.worker.recording import RecordedTrial

NOISE_BYTES = 32 * 2**20  # a display's use varies by about this, and a CUDA context takes far more
# A job is measured until it ends, or for so long after its first report, or for so long in all.
SETTLE_SECONDS, MAX_SECONDS = 10, 60


class GpuMeter:
    """Measures a job's GPU memory by reading the whole device, which counts any library and child processes.

    NVML's figures for single processes would not do: in a container they are under the host's process ids.
    """

    def __init__(self) -> None:
        """Call it before this process has a CUDA context."""
        self._gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "")
        self._free_when_idle = gpus.free_memory(self._gpu) or 0
        self._least_free = self._free_when_idle
        self._deadline = math.inf

    def sample(self) -> None:
        if (free := gpus.free_memory(self._gpu)) is not None:
            self._least_free = min(self._least_free, free)

    def has_settled(self, trials: Sequence[RecordedTrial]) -> bool:
        """Whether these trials have trained for long enough that their need is known."""
        now = time.monotonic()
        if trials:
            self._deadline = min(self._deadline, trials[0].began + MAX_SECONDS)
        if any(trial.curves for trial in trials):
            self._deadline = min(self._deadline, now + SETTLE_SECONDS)
        return now > self._deadline

    @property
    def memory(self) -> GpuMemory:
        """The most that the job has taken. It is none if the GPU can't be read, until a job lacks room."""
        needed = self._free_when_idle - self._least_free
        return GpuMemory(needed=needed if needed > NOISE_BYTES else 0, free=self._free_when_idle)
