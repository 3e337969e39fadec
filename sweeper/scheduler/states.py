"""The one table of trials' states, and the moves between them. docs/architecture.md draws it."""

from enum import StrEnum


class State(StrEnum):
    WAITING = "waiting"  # for a need to end, or for the checkpoint that it forks from
    READY = "ready"  # for a free slot
    RUNNING = "running"
    DEFERRED = "deferred"  # until another driver has trained it, or a lost checkpoint is rebuilt
    FINISHED = "finished"  # the store has its result: done, diverged, or stopped early
    FAILED = "failed"
    DROPPED = "dropped"  # this run leaves it unfinished


TRANSITIONS: dict[State, set[State]] = {
    State.WAITING: {State.READY},
    State.READY: {State.RUNNING, State.DROPPED},
    State.RUNNING: {State.READY, State.DEFERRED, State.FINISHED, State.FAILED, State.DROPPED},
    State.DEFERRED: {State.READY},
    State.FINISHED: set(),
    State.FAILED: set(),
    State.DROPPED: set(),
}


class StateTable:
    """Each trial's state. A move that `TRANSITIONS` lacks is a bug, and raises."""

    def __init__(self) -> None:
        self._states: dict[str, State] = {}
        self.open_trials = 0  # those that have not ended

    def __getitem__(self, trial: str) -> State:
        return self._states[trial]

    def add(self, trial: str) -> None:
        if trial in self._states:
            raise ValueError(f"The trial {trial} is scheduled already.")
        self._states[trial] = State.WAITING
        self.open_trials += 1

    def move(self, trial: str, state: State) -> None:
        if state not in TRANSITIONS[self._states[trial]]:
            raise ValueError(f"The trial {trial} can't go from {self._states[trial]} to {state}.")
        self._states[trial] = state
        if not TRANSITIONS[state]:
            self.open_trials -= 1

    def is_open(self, trial: str) -> bool:
        """Whether the trial is scheduled, and has not ended."""
        return trial in self._states and bool(TRANSITIONS[self._states[trial]])
