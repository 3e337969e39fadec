"""The state of the simulated GPU, and the rules on when it may be waited for."""

from collections import Counter
from contextlib import contextmanager

import torch
from torch import Tensor
from torch._C._functorch import get_unwrapped, is_functorch_wrapped_tensor
from torch.utils._python_dispatch import _disable_current_modes

from tests.simulated_gpu.memory import Memory

SYNC_ERRORS = 2  # of torch.cuda.set_sync_debug_mode


class Gpu:
    def __init__(self, memory: Memory, capability=(9, 0)):
        self.memory, self.capability = memory, capability
        self.graph = None  # that is being captured
        self.sync_debug_mode = 0
        self.error = None  # once there is one, every later call raises it
        self.replays = 0
        self.launches = Counter()  # of Triton's kernels, by name
        self.order = torch.Generator().manual_seed(0)  # in which atomic sums add
        self.stand_in = None  # for the census: called in place of each operation, and no kernel then runs
        self.observer = None  # for the census: told of each operation and launch

    def check(self):
        if self.error:
            raise torch.AcceleratorError(f"CUDA error: {self.error}")

    def wait(self, reason, debug_mode_sees_it=True):
        """The host waits for the GPU, which a capture does not survive."""
        if self.sync_debug_mode == SYNC_ERRORS and debug_mode_sees_it:
            raise RuntimeError(f"called a synchronizing CUDA operation ({reason})")
        if self.graph:
            self.error = f"operation not permitted when stream is capturing ({reason})"
        self.check()


def tensors(*values):
    """The tensors among arguments or results. torch's `tree_leaves` would take most of the simulator's time."""
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, list | tuple):
            found += tensors(*value)
        elif isinstance(value, dict):
            found += tensors(*value.values())
    return found


def on_gpu(tensor):
    """A tensor on the simulated GPU is a CPU tensor whose storage is tagged, so autograd and vmap work as ever."""
    while is_functorch_wrapped_tensor(tensor):
        tensor = get_unwrapped(tensor)
    if tensor.is_sparse:
        tensor = tensor._values()
    return not tensor._is_zerotensor() and hasattr(tensor.untyped_storage(), "allocation")


@contextmanager
def unsimulated():
    """Plain CPU PyTorch, for the simulator's own work."""
    with (
        _disable_current_modes(),
        torch._C.DisableTorchFunction(),
        torch.no_grad(),
        torch._C._DisableAutocast(),
    ):
        yield
