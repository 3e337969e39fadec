"""What the fork server imports ahead of its jobs, so that a fresh process starts in milliseconds."""

import os
import pickle
import random
import sys
import weakref
from contextlib import suppress
from importlib import import_module

from sweeper.planning.preloading import Preloading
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

_tried: set[str] = set()


def engine() -> None:
    """Do once what every job would otherwise do for itself."""
    for record in (Code, Commit, Format, Heartbeat, Journal, Result, Speed):
        record.model_rebuild()
    device.versions()


def import_ahead(preloading: Preloading) -> bool:
    """Import a job's libraries. It returns False if this process must no longer be forked.

    That is so if a late import has drawn from a global generator, as scikit-learn's does. Alone, the job's code might
    have seeded that generator first, and would then have gone on from a later state.
    """
    was_set = NVML_CHECK in os.environ
    os.environ.setdefault(NVML_CHECK, "1")  # so that an import which asks torch for a GPU does not start CUDA
    for name in preloading.early:
        _import(name)
    is_safe = all(map(_imports_without_drawing, preloading.late or ()))
    if not was_set:
        del os.environ[NVML_CHECK]
    return is_safe


def _import(name: str) -> None:
    """Import a module once, if that is safe. A name that is no module, or whose import fails, is left to the job."""
    if name not in _tried and name.partition(".")[0] in FORK_SAFE and not name.endswith("__main__"):
        with suppress(Exception):
            import_module(name)
    _tried.add(name)


def _imports_without_drawing(name: str) -> bool:
    if name in _tried or name in sys.modules:
        return True
    before = _random_states()
    _import(name)
    return before.items() <= _random_states().items()


def _random_states() -> dict[str, bytes]:
    states = {"python": pickle.dumps(random.getstate())}
    if numpy_random := sys.modules.get("numpy.random"):
        states["numpy"] = pickle.dumps(numpy_random.get_state())
    if torch := sys.modules.get("torch"):
        states["torch"] = torch.get_rng_state().numpy().tobytes()
    return states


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
