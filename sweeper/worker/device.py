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

from sweeper.contract.errors import FastPathError
from sweeper.planning.gpu_shares import HEADROOM
from sweeper.planning.slots import Slots

# As torch, Triton, JAX, CuPy and NVIDIA's libraries word theirs. torch's "CUDA out of memory" is not among them.
CUDA_ERROR = re.compile(r"cuda[ _]?error|\[cuda\]|cu(blas|dnn|solver|sparse|fft)[ _]", re.IGNORECASE)


def environment(cpu: int) -> dict[str, str]:
    """What a worker's process must start with."""
    threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), str(cpu))
    # By default glibc returns freed tensors to the system, and every step then faults their pages in again.
    return threads | {"MALLOC_TRIM_THRESHOLD_": str(2**28), "MALLOC_MMAP_THRESHOLD_": str(2**25)}


def hide_gpus() -> None:
    """Ray shows a worker that asked for no GPU all those of its node."""
    os.environ["CUDA_VISIBLE_DEVICES"] = ""


def prepare(slots: Slots) -> None:
    """A share of a GPU limits nothing in Ray, so torch's allocator is held to it.

    On a whole GPU it leaves CUDA alone, so that a trial which never uses it takes none of its memory.
    """
    if 0 < slots.gpu < 1:
        cuda = import_module("torch").cuda
        if cuda.is_available():
            cuda.set_per_process_memory_fraction(slots.gpu)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(slots.cpu)
    if cuda := _cuda():
        cuda.reset_peak_memory_stats()


def synchronize() -> None:
    """Wait for the GPU. An error there shows only at the next wait, which must not be the next trial's."""
    if cuda := _cuda():
        cuda.synchronize()


def refused_allocations() -> int:
    """The times that torch has run out of GPU memory in this process, whether or not the error was caught."""
    cuda = _cuda()
    return int(cuda.memory_stats().get("num_ooms", 0)) if cuda else 0


def release() -> None:
    """Hand back a finished stack's GPU memory, for the next one on this actor."""
    if cuda := _cuda():
        gc.collect()
        cuda.empty_cache()


def is_cuda_error(error: BaseException) -> bool:
    """Whether this error, or one that led to it, may have left the process unable to use its GPU."""
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, FastPathError) or CUDA_ERROR.search(f"{type(cause).__name__}: {cause}"):
            return True
        cause = cause.__cause__ or cause.__context__
    return False


def peak() -> int:
    """The bytes that the stack has taken on its GPU, or else that this process holds now."""
    cuda = _cuda()
    return int(cuda.max_memory_reserved() if cuda else psutil.Process().memory_info().rss)


def holds(members: int, slots: Slots) -> int | None:
    """How many members the slot's GPU memory would hold, by what these have taken."""
    capacity = _capacity(slots)
    return max(members, int(HEADROOM * capacity / peak() * members)) if capacity and peak() else None


def out_of_memory(error: BaseException, slots: Slots) -> str | None:
    """What it needed, if that is the error."""
    torch = sys.modules.get("torch")
    if not isinstance(error, MemoryError) and not (torch and isinstance(error, torch.OutOfMemoryError)):
        return None
    more = re.search(r"allocate ([\d.]+ \w+)", str(error))
    needed = f"{peak() / 2**30:.2f} GiB and {more[1] if more else 'some'} more"
    has = f", and its slot has {capacity / 2**30:.2f} GiB" if (capacity := _capacity(slots)) else ""
    return (
        f"It ran out of memory: it needed at least {needed}{has}. Give it a larger slot, or a smaller batch."
    )


def name() -> str:
    """The GPU's name once this process has used it, and else the processor's."""
    cuda = _cuda()
    return str(cuda.get_device_name()) if cuda else f"{platform.machine()} CPU"


def record() -> dict[str, str]:
    """What is stored with a trial about where it trained."""
    return {"device": name(), "host": platform.node(), **_versions()}


@cache
def _versions() -> dict[str, str]:
    return {"python": platform.python_version(), **{name: version(name) for name in ("sweeper", "torch")}}


def _capacity(slots: Slots) -> float | None:
    cuda = _cuda()
    return slots.gpu * cuda.get_device_properties(0).total_memory if cuda else None


def _cuda() -> Any:
    torch = sys.modules.get("torch")
    return torch.cuda if torch and torch.cuda.is_initialized() else None
