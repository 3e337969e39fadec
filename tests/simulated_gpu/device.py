"""A simulated CUDA device, for a CPU build of torch. docs/gpus.md says what it shows, and what it does not."""

from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import pytest
import torch
import torch.backends.cudnn.rnn

from tests.simulated_gpu import kernels, operations
from tests.simulated_gpu.graphs import Graph
from tests.simulated_gpu.memory import Memory
from tests.simulated_gpu.placement import Dispatch, Placement
from tests.simulated_gpu.state import SYNC_ERRORS, Gpu

NAME, MEMORY_BYTES = "Simulated GPU", 80 * 2**30


class Stream:
    """Operations run in the order called, so there is nothing to wait for."""

    def wait_stream(self, other):
        pass


@contextmanager
def simulated():
    """Within it, `cuda` is a device in this thread. It yields the device's state."""
    gpu = Gpu(Memory(MEMORY_BYTES))
    with pytest.MonkeyPatch.context() as patch:
        install(gpu, patch)
        with in_this_thread(gpu):
            yield gpu


@contextmanager
def in_this_thread(gpu):
    placement = Placement(gpu)
    with placement, Dispatch(gpu, placement):
        yield


def install(gpu, patch):
    """Replace what the whole process shares: `torch.cuda`, cuDNN's handling of RNNs, and Triton's launches."""
    for name, function in (_queries(gpu) | _controls(gpu)).items():
        patch.setattr(torch.cuda, name, function)
    autocast = torch.autocast
    patch.setattr(torch, "autocast", lambda device_type, *args, **kwargs: autocast("cpu", *args, **kwargs))
    patch.setattr(torch.backends.cudnn, "is_acceptable", lambda tensor: tensor.is_cuda)
    patch.setattr(torch.backends.cudnn.rnn, "get_cudnn_mode", lambda mode: 0)
    patch.setattr(torch, "_use_cudnn_rnn_flatten_weight", lambda: True)
    patch.setattr(torch, "_cudnn_rnn_flatten_weight", operations.flatten_rnn_weights)
    kernels.install(gpu, patch)


def _queries(gpu):
    def properties(device=None):
        gpu.memory.create_context()
        return SimpleNamespace(
            name=NAME,
            total_memory=gpu.memory.total,
            shared_memory_per_block_optin=227 * 1024,  # an H100's
            multi_processor_count=132,
        )

    return {
        "is_available": lambda: True,
        "is_initialized": lambda: gpu.memory.has_context,
        "current_device": lambda: 0,
        "get_device_properties": properties,
        "get_device_name": lambda device=None: properties().name,
        "get_device_capability": lambda device=None: gpu.capability,
        "get_sync_debug_mode": lambda: gpu.sync_debug_mode,
        "is_current_stream_capturing": lambda: gpu.graph is not None,
        "memory_stats": lambda: {"num_ooms": gpu.memory.refusals},
        "max_memory_reserved": lambda: gpu.memory.peak,
    }


def _controls(gpu):
    class CUDAGraph(Graph):
        def __init__(self):
            super().__init__(gpu)

    def set_sync_debug_mode(mode):
        gpu.sync_debug_mode = {"default": 0, "warn": 1, "error": SYNC_ERRORS}.get(mode, mode)

    def set_memory_fraction(fraction):
        gpu.memory.create_context()
        gpu.memory.fraction = fraction

    def reset_peak():
        gpu.memory.peak = gpu.memory.reserved

    def empty_cache():
        gpu.check()
        gpu.memory.empty_cache()

    return {
        "Stream": Stream,
        "current_stream": Stream,
        "stream": nullcontext,
        "device_of": nullcontext,
        "synchronize": lambda device=None: gpu.wait("synchronize", debug_mode_sees_it=False),
        "set_sync_debug_mode": set_sync_debug_mode,
        "CUDAGraph": CUDAGraph,
        "graph": Graph.capturing,
        "set_per_process_memory_fraction": set_memory_fraction,
        "reset_peak_memory_stats": reset_peak,
        "empty_cache": empty_cache,
        # The simulated GPU draws from the CPU's generator.
        "manual_seed": lambda seed: None,
        "get_rng_state": lambda device=None: torch.get_rng_state(),
        "set_rng_state": lambda state, device=None: None,
    }
