"""Measuring the GPU memory that a job needs, while it has a GPU to itself."""

import os
from functools import cache

from sweeper.planning import gpus
from sweeper.store.records import GpuMemory

NOISE_BYTES = 32 * 2**20  # a display's use varies by about this, and a CUDA context takes far more


class GpuMeter:
    """Measures a job's GPU memory by reading the whole device, which counts any library and child processes.

    NVML's figures for single processes would not do: in a container they are under the host's process ids.
    """

    def __init__(self) -> None:
        self._gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "")
        self._free_when_idle = self._least_free = _free_when_idle(self._gpu)

    def sample(self) -> None:
        if (free := gpus.free_memory(self._gpu)) is not None:
            self._least_free = min(self._least_free, free)

    @property
    def memory(self) -> GpuMemory:
        """The most that the job has taken. It is none if the GPU can't be read, until a job lacks room."""
        needed = self._free_when_idle - self._least_free
        return GpuMemory(needed=needed if needed > NOISE_BYTES else 0, free=self._free_when_idle)


@cache
def _free_when_idle(gpu: str) -> int:
    """Read once, before this process has a CUDA context, which later jobs find already there."""
    return gpus.free_memory(gpu) or 0
