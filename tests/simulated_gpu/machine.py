"""A machine with a simulated GPU, for a whole command: its driver, Ray's workers and their scripts all see it."""

import json
import os
import sys
import threading
from importlib.abc import MetaPathFinder
from importlib.machinery import PathFinder
from pathlib import Path
from types import SimpleNamespace

VARIABLE = "SIMULATED_MACHINE"
HERE = Path(__file__).parent
PATCH = SimpleNamespace(setattr=setattr)  # these patches last as long as the process


def environment(folder, cores=2, gigabytes=40):
    """The variables under which a command runs on such a machine."""
    path = [str(HERE / "site"), str(HERE.parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
    machine = {"folder": str(folder), "cores": cores, "bytes": int(gigabytes * 2**30)}
    return {VARIABLE: json.dumps(machine), "PYTHONPATH": os.pathsep.join(path), "TRITON_INTERPRET": "1"}


def start():
    """Called as each Python process starts. It imports nothing heavy, and patches each module once it is loaded."""
    machine = SimpleNamespace(**json.loads(os.environ[VARIABLE]))
    hooks = {
        "torch": lambda _: _simulate_cuda(machine),
        "sweeper.planning.gpus": lambda _: _simulate_nvml(machine),
        "joblib": lambda joblib: PATCH.setattr(joblib, "cpu_count", lambda: machine.cores),
    }
    sys.meta_path.insert(0, AfterImport(hooks))


class AfterImport(MetaPathFinder):
    def __init__(self, hooks):
        self._hooks = hooks

    def find_spec(self, name, path, target=None):
        if name not in self._hooks:
            return None
        spec = PathFinder.find_spec(name, path)
        load = spec.loader.exec_module

        def load_and_patch(module):
            load(module)
            self._hooks[name](module)

        spec.loader.exec_module = load_and_patch
        return spec


def _simulate_nvml(machine):
    from tests.simulated_gpu import nvml
    from tests.simulated_gpu.memory import used_by_processes

    nvml.install(PATCH, [nvml.A100], lambda: machine.bytes - used_by_processes(Path(machine.folder)))


def _simulate_cuda(machine):
    if os.environ.get("CUDA_VISIBLE_DEVICES") == "":
        return
    from tests.simulated_gpu import device
    from tests.simulated_gpu.memory import Memory
    from tests.simulated_gpu.state import Gpu

    gpu, run = Gpu(Memory(machine.bytes, Path(machine.folder))), threading.Thread.run

    def run_on_gpu(thread):
        with device.in_this_thread(gpu):
            run(thread)

    device.install(gpu, PATCH)
    threading.Thread.run = run_on_gpu
    gpu.importing_thread = device.in_this_thread(gpu)  # it is never left
    gpu.importing_thread.__enter__()
