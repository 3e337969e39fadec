"""A whole training step as one CUDA graph."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor


def capture(step: Callable[[], Tensor], state: Sequence[Tensor]) -> Callable[[], Tensor]:
    """A function that replays `step` and returns a copy of its result, without waiting for the device.

    Capture needs a rehearsal, in which kernels compile and libraries allocate. What that does to `state`
    is undone.
    """
    before = [tensor.clone() for tensor in state]
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step()
        for tensor, saved in zip(state, before, strict=True):
            tensor.copy_(saved)
    torch.cuda.synchronize()
    del before
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=side):
        result = step()

    def replay() -> Tensor:
        graph.replay()
        return result.clone()

    return replay
