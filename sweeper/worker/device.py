"""A worker's device and its memory. A trainable that does without torch never waits for its import."""

import gc
import os
import platform
import re
import sys
from functools import cache
from importlib import import_module
from importlib.metadata import version
from typing import Any

import psutil

from sweeper.planning.slots import Slots
from sweeper.scheduler.gpu_shares import HEADROOM


def environment(cpu: int) -> dict[str, str]:
    """What a worker's process must start with."""
    threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(cpu))
    # By default glibc returns freed tensors to the system, and every step then faults their pages in again.
    return threads | {"MALLOC_TRIM_THRESHOLD_": str(2**28), "MALLOC_MMAP_THRESHOLD_": str(2**25)}


def hide_gpus() -> None:
    """Hide every GPU. Ray shows a worker that asked for none all those of its node."""
    os.environ["CUDA_VISIBLE_DEVICES"] = ""


def prepare(slots: Slots) -> None:
    """Hold torch to the slot's threads, and to its share of a GPU, which limits nothing in Ray.

    On a whole GPU it leaves CUDA alone, so that a trial which never uses it takes none of its memory.
    """
    if 0 < slots.gpu < 1:
        cuda = import_module("torch").cuda
        if cuda.is_available():
            cuda.set_per_process_memory_fraction(slots.gpu)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(slots.cpu)


def synchronize() -> None:
    """Wait for the GPU. An error there shows only at the next wait."""
    if cuda := _cuda():
        cuda.synchronize()


def has_lacked_memory() -> bool:
    """Whether torch has run out of GPU memory in this process, even if the error was caught."""
    cuda = _cuda()
    return bool(cuda and cuda.memory_stats().get("num_ooms"))


def release() -> None:
    """Hand back the GPU memory of a stack that has been deleted."""
    if cuda := _cuda():
        gc.collect()
        cuda.empty_cache()


def peak() -> int:
    """The bytes that the stack has taken on its GPU, or else that this process holds now."""
    cuda = _cuda()
    return int(cuda.max_memory_reserved() if cuda else psutil.Process().memory_info().rss)


def members_that_fit(members: int, slots: Slots) -> int | None:
    """How many members the slot's GPU memory would hold, by what these have taken."""
    capacity = _capacity(slots)
    if not (capacity and peak()):
        return None
    return max(members, int(HEADROOM * capacity / peak() * members))


def out_of_memory(error: BaseException, slots: Slots) -> str | None:
    """Return a message on the memory that was needed, if the error is a lack of it."""
    torch = sys.modules.get("torch")
    if not isinstance(error, MemoryError) and not (torch and isinstance(error, torch.OutOfMemoryError)):
        return None
    request = re.search(r"allocate ([\d.]+ \w+)", str(error))
    needed = f"{peak() / 2**30:.2f} GiB and {request[1] if request else 'some'} more"
    if capacity := _capacity(slots):
        needed += f", and its slot has {capacity / 2**30:.2f} GiB"
    return f"It ran out of memory: it needed at least {needed}. Give it a larger slot, or a smaller batch."


def name() -> str:
    """The GPU's name once this process has used it, and else the processor's."""
    cuda = _cuda()
    return str(cuda.get_device_name()) if cuda else f"{platform.machine()} CPU"


def record() -> dict[str, str]:
    """What is stored with a trial about where it trained."""
    return {"device": name(), "host": platform.node(), **versions()}


@cache
def versions() -> dict[str, str]:
    return {"python": platform.python_version(), **{name: version(name) for name in ("sweeper", "torch")}}


def _capacity(slots: Slots) -> float | None:
    cuda = _cuda()
    return slots.gpu * cuda.get_device_properties(0).total_memory if cuda else None


def _cuda() -> Any:
    torch = sys.modules.get("torch")
    return torch.cuda if torch and torch.cuda.is_initialized() else None
