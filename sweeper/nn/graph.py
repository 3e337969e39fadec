"""A whole training step as one CUDA graph, which is used only once its replays agree with the step itself."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache

import torch
from torch import Tensor

from sweeper.contract.errors import FastPathError
from sweeper.nn.tensor_tracker import TensorTracker

Step = Callable[[], Tensor]

CHECKED_STEPS = 3
# A replay runs the same kernels as the step, so these allow only for the few that add in any order.
RTOL = 1e-5
ATOL = 1e-8


class SynchronizesError(Exception):
    """The step waits for the GPU, as `.item()` does, and so can't be captured."""


class ReplayDiffersError(Exception):
    """The graph does not do what the step does, as when the step reads a Python value that changes."""


class Graph:
    """A captured step. A call replays it and returns a copy of its result, without waiting for the GPU."""

    def __init__(self, step: Step, stream: torch.cuda.Stream, tracker: TensorTracker) -> None:
        self._graph = torch.cuda.CUDAGraph()
        try:
            with torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"), tracker:
                self._result = step()
        except torch.OutOfMemoryError:
            raise
        except Exception as error:
            raise FastPathError("Its step could not be captured as a CUDA graph.") from error
        # A graph knows only addresses. Whatever it reads must stay alive, even if its owner replaces it.
        self._inputs = tracker.storages

    def __call__(self) -> Tensor:
        self._graph.replay()
        return self._result.clone()


def capture(step: Step, state: Sequence[Tensor], checked_steps: int = CHECKED_STEPS) -> Graph:
    """Capture `step`, and compare `checked_steps` replays with as many plain steps. All their effects are undone.

    `state` is what the step updates. The plain steps come first, for two reasons: a capture that fails leaves
    CUDA unusable, so waits must be found before it, and the GPU may not hold both a graph and a plain step.
    """
    tracker = TensorTracker(state)
    stream = _side_stream()
    stream.wait_stream(torch.cuda.current_stream())
    try:
        with torch.cuda.stream(stream):
            with tracker.restoring():
                _run_tracked(step, tracker, 1)  # kernels compile and caches fill, which may wait
            with tracker.restoring():
                with _forbid_synchronizing():
                    results = _run_tracked(step, tracker, checked_steps)
                expected = _on_host([*results, *state])
    finally:
        torch.cuda.synchronize()  # whatever comes next runs on another stream
    graph = Graph(step, stream, tracker)
    with tracker.restoring():
        results = [graph() for _ in range(checked_steps)]
        actual = _on_host([*results, *state])
    for replayed, plain in zip(actual, expected, strict=True):
        if not torch.allclose(replayed, plain, RTOL, ATOL, equal_nan=True):
            raise ReplayDiffersError
    return graph


@cache
def _side_stream() -> torch.cuda.Stream:
    """Return the one stream for captures. cuBLAS keeps a workspace for each stream that it has run on."""
    return torch.cuda.Stream()


def _run_tracked(step: Step, tracker: TensorTracker, count: int) -> list[Tensor]:
    """Take `count` plain steps under the tracker, and return their results."""
    with tracker:
        return [step().clone() for _ in range(count)]


def _on_host(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [tensor.to("cpu", copy=True) for tensor in tensors]


@contextmanager
def _forbid_synchronizing() -> Iterator[None]:
    """Turn an operation that would wait for the GPU into a `SynchronizesError`."""
    previous_mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # that this mode misses some waits
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    except RuntimeError as error:
        if "synchronizing" in str(error):
            raise SynchronizesError from error
        raise
    finally:
        torch.cuda.set_sync_debug_mode(previous_mode)
