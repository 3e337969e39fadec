"""Decides whether a training step is replayed as a CUDA graph or runs eagerly."""

from collections.abc import Callable, Sequence
from typing import Protocol

from torch import Tensor

from sweeper.nn.graph import CHECKED_STEPS, ReplayDiffersError, SynchronizesError, capture
from sweeper.nn.python_state import PythonState, random_state

WATCHED_STEPS = 2  # the first may fill caches, and the second must change nothing in Python
MAX_RESTARTS = 3


class Trainer(Protocol):
    """The methods of the loop that `GraphedStep` calls."""

    def train_step(self) -> Tensor: ...

    def steps_left(self) -> int: ...

    def graph_state(self) -> Sequence[Tensor]: ...

    def user_objects(self) -> Sequence[object]: ...

    def record_graph_status(self, reason: str | None) -> None: ...

    def warn(self, text: str) -> None: ...


class GraphedStep:
    """Takes one training step at each call, by replaying a CUDA graph wherever that does the same.

    A graph repeats the GPU's work and none of Python's. So a user's step first runs eagerly, under watch, and is
    captured only if it draws no random numbers and leaves the user's objects as they were.
    """

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        self._restarts = 0
        self._take_step: Callable[[], Tensor]
        self._captured_state: PythonState  # the user's objects as the graph knows them
        self._start_over()

    def __call__(self) -> Tensor:
        if self._watched_steps == WATCHED_STEPS and self._python_state() != self._captured_state:
            self.restart("evaluating changes values in Python, or making a batch does")
        return self._take_step()

    def restart(self, reason: str) -> None:
        """Drop the graph, which is out of date. If that keeps happening, no other is made."""
        if self._restarts < MAX_RESTARTS:
            self._restarts += 1
            self._start_over()
        else:
            self._fall_back_to_eager(reason)

    def _start_over(self) -> None:
        """Make the next step the first on the way to a new graph."""
        self._watched_steps = 0
        self._take_step = self._watch if self._trainer.user_objects() else self._capture

    def _watch(self) -> Tensor:
        """Take an eager step, and decide from its side effects whether the step may be captured."""
        python_before = self._python_state()
        random_before = random_state()
        losses = self._trainer.train_step()
        self._watched_steps += 1
        # A capture or a fallback replaces this status.
        self._trainer.record_graph_status("it ended before its step was captured")
        if random_state() != random_before:
            self._fall_back_to_eager("the step draws random numbers")
        elif self._watched_steps == WATCHED_STEPS:
            if self._python_state() != python_before:
                self._fall_back_to_eager("the step changes values in Python")
            else:
                self._take_step = self._capture
                self._captured_state = python_before
        return losses

    def _capture(self) -> Tensor:
        """Capture the graph, or fall back to eager steps, and then take a step."""
        trainer = self._trainer
        # The check must not run past the last step, where a user's table by step has no more rows.
        checked_steps = max(1, min(CHECKED_STEPS, trainer.steps_left()))
        try:
            self._take_step = capture(trainer.train_step, trainer.graph_state(), checked_steps)
        except SynchronizesError:
            self._fall_back_to_eager("the step waits for the GPU")
        except ReplayDiffersError:
            self._fall_back_to_eager("its replays differed from the step")
            trainer.warn(
                "The step is not a CUDA graph, as its replays differ from it. If it keeps hidden state in"
                " Python, the check has advanced that state by a few steps."
            )
        else:
            self._captured_state = self._python_state()
            trainer.record_graph_status(None)
        return self._take_step()

    def _fall_back_to_eager(self, reason: str) -> None:
        """Run every later step eagerly, and never capture again."""
        self._take_step = self._trainer.train_step
        self._restarts = MAX_RESTARTS
        self._watched_steps = 0
        self._trainer.record_graph_status(reason)

    def _python_state(self) -> PythonState:
        return PythonState(self._trainer.user_objects())
