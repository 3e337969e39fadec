"""What the fork server imports ahead of its jobs, so that a fresh process starts in milliseconds."""

import os
import sys
import weakref
from collections.abc import Iterable
from contextlib import suppress
from importlib import import_module

from sweeper.store.commits import Journal
from sweeper.store.records import Code, Commit, Heartbeat, Result, Speed
from sweeper.store.store import Format
from sweeper.worker import device

# Importing these starts no thread that a fork would lose, and leaves CUDA alone. Each job imports any other anew.
FORK_SAFE = {
    *sys.stdlib_module_names,
    *("sweeper", "trainables"),
    *("numpy", "scipy", "pandas", "sklearn", "h5py", "PIL", "matplotlib", "optuna"),
    *("torch", "torchvision", "triton", "numba", "safetensors", "einops", "tqdm", "pydantic"),
}
NVML_CHECK = "PYTORCH_NVML_BASED_CUDA_CHECK"


def engine() -> None:
    """Do once what every job would otherwise do for itself."""
    for record in (Code, Commit, Format, Heartbeat, Journal, Result, Speed):
        record.model_rebuild()
    device.versions()


def fork_safe(modules: Iterable[str]) -> list[str]:
    """Those of these modules that the server may import."""
    return [name for name in modules if name.partition(".")[0] in FORK_SAFE and not name.endswith("__main__")]


def libraries(modules: Iterable[str]) -> None:
    """Import these modules. A name that is none, or whose import fails, is left for the job to meet."""
    was_set = NVML_CHECK in os.environ
    os.environ.setdefault(NVML_CHECK, "1")  # so that an import which asks torch for a GPU does not start CUDA
    for name in modules:
        with suppress(Exception):
            import_module(name)
    if not was_set:
        del os.environ[NVML_CHECK]


def after_fork() -> None:
    """Give a forked process random states of its own, as a new one has, and leave the server's objects to it."""
    # Python's `random` reseeds by itself.
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()
    # Or each job's exit would remove a library's temporary folders, and spend 40 ms on torch's operators.
    for finalizer in list(weakref.finalize._registry):  # type: ignore[attr-defined]
        finalizer.atexit = False
