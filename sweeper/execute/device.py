"""A worker's device and its memory. A trainable that does without torch never waits for its import."""

import gc
import platform
import sys
from functools import cache
from importlib.metadata import version

import psutil

from sweeper.planning.slots import Slots


def environment(slots: Slots) -> dict[str, str]:
    """What a worker's process must start with."""
    threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(slots.cpu))
    # By default glibc returns freed tensors to the system, and every step then faults their pages in again.
    return threads | {"MALLOC_TRIM_THRESHOLD_": str(2**28), "MALLOC_MMAP_THRESHOLD_": str(2**25)}


def prepare(slots: Slots) -> None:
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(slots.cpu)
        if slots.gpu:
            torch.cuda.set_per_process_memory_fraction(slots.gpu)
            torch.cuda.reset_peak_memory_stats()


def release() -> None:
    """Hand back a finished stack's GPU memory, for the next one on this actor."""
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        gc.collect()
        torch.cuda.empty_cache()


def peak() -> int:
    """The bytes that the stack has taken on its GPU, or else that this process holds now."""
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        return int(torch.cuda.max_memory_reserved())
    return int(psutil.Process().memory_info().rss)


@cache
def record(slots: Slots) -> dict[str, str]:
    """What is stored with a trial about where it trained."""
    versions = {name: version(name) for name in ("sweeper", "torch")}
    return {"device": slots.hardware, "python": platform.python_version(), **versions}
