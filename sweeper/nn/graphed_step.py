"""When a training step is replayed as a CUDA graph, and when it runs plainly."""

from collections.abc import Callable, Sequence
from typing import Protocol

from torch import Tensor

from sweeper.nn.graph import CHECKED_STEPS, ReplayDiffersError, SynchronizesError, capture
from sweeper.nn.python_state import PythonState, random_state

WATCHED_STEPS = 2  # the first may fill caches, and the second must change nothing in Python
MAX_RESTARTS = 3


class Trainer(Protocol):
    """What a graph needs of the loop."""

    def train_step(self) -> Tensor: ...

    def steps_left(self) -> int: ...

    def graph_state(self) -> Sequence[Tensor]: ...

    def user_objects(self) -> Sequence[object]: ...

    def record_graph_status(self, reason: str | None) -> None: ...

    def warn(self, text: str) -> None: ...


class GraphedStep:
    """Each call is one training step, which is a graph's replay wherever that does the same.

    A graph repeats the GPU's work and none of Python's. So a user's step first runs plainly, under watch, and is
    captured only if it draws no random numbers and leaves the user's objects as they were.
    """

    def __init__(self, trainer: Trainer) -> None:
        self._trainer, self._restarts = trainer, 0
        self._next: Callable[[], Tensor]
        self._settled: PythonState  # the user's objects as the graph knows them
        self._begin()

    def __call__(self) -> Tensor:
        if self._watched == WATCHED_STEPS and self._python_state() != self._settled:
            self.restart("evaluating changes values in Python, or making a batch does")
        return self._next()

    def restart(self, reason: str) -> None:
        """Drop the graph, which is out of date. If that keeps happening, no other is made."""
        if self._restarts < MAX_RESTARTS:
            self._restarts += 1
            self._begin()
        else:
            self._run_plainly(reason)

    def _begin(self) -> None:
        self._watched = 0
        self._next = self._watch if self._trainer.user_objects() else self._capture

    def _watch(self) -> Tensor:
        objects, generators = self._python_state(), random_state()
        losses = self._trainer.train_step()
        self._watched += 1
        self._trainer.record_graph_status("it ended before its step was captured")  # unless something follows
        if random_state() != generators:
            self._run_plainly("the step draws random numbers")
        elif self._watched == WATCHED_STEPS and self._python_state() != objects:
            self._run_plainly("the step changes values in Python")
        elif self._watched == WATCHED_STEPS:
            self._next, self._settled = self._capture, objects
        return losses

    def _capture(self) -> Tensor:
        trainer = self._trainer
        checked_steps = max(1, min(CHECKED_STEPS, trainer.steps_left()))  # a table by step has no more rows
        try:
            self._next = capture(trainer.train_step, trainer.graph_state(), checked_steps)
        except SynchronizesError:
            self._run_plainly("the step waits for the GPU")
        except ReplayDiffersError:
            self._run_plainly("its replays differed from the step")
            trainer.warn(
                "The step is not a CUDA graph, as its replays differ from it. If it keeps hidden state in"
                " Python, the check has advanced that state by a few steps."
            )
        else:
            self._settled = self._python_state()
            trainer.record_graph_status(None)
        return self._next()

    def _run_plainly(self, reason: str) -> None:
        self._next, self._restarts, self._watched = self._trainer.train_step, MAX_RESTARTS, 0
        self._trainer.record_graph_status(reason)

    def _python_state(self) -> PythonState:
        return PythonState(self._trainer.user_objects())
