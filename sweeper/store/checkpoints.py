"""A `kept` checkpoint stays, for other trials and replays to start from. A `latest` one gives way to later ones."""

import math
from collections import defaultdict
from typing import Any

from sweeper.contract.trial import LOSSES, Checkpoint, Trial
from sweeper.store import codec, contents
from sweeper.store.commits import Commits
from sweeper.store.objects import DamagedError
from sweeper.store.records import CheckpointId, Commit, Spec, along


class Checkpoints:
    def __init__(self, commits: Commits) -> None:
        self._commits = commits
        self._objects = commits.objects

    def steps(self) -> dict[str, list[int]]:
        """The steps of the checkpoints that are stored under each key."""
        steps = defaultdict(list)
        for name in self._objects.names("checkpoints"):
            key, _, file = name.partition("/")
            steps[key].append(contents.step_of(file))
        return dict(steps)

    def for_trial(self, spec: Spec) -> list[CheckpointId]:
        """The stored checkpoints that a trial can resume from."""
        return along(spec.route, lambda key: map(contents.step_of, self._objects.names(f"checkpoints/{key}")))

    def at(self, checkpoint: CheckpointId) -> Commit:
        """A checkpoint's manifest, whether it is kept or the latest."""
        for kept in (True, False):
            if commit := self._objects.get(_path(checkpoint, kept), Commit):
                return commit
        raise DamagedError(f"The checkpoint at step {checkpoint.step} is gone.")

    def save(
        self, checkpoint: CheckpointId, trial: Trial, state: Any, kept: bool, elapsed: float = 0
    ) -> None:
        files = contents.files(trial) | {contents.STATE: codec.encode_state(state)}
        self._commits.commit(
            _path(checkpoint, kept), Commit(**contents.header(trial, checkpoint.step), elapsed=elapsed), files
        )

    def restore(self, checkpoint: CheckpointId, trial: Trial) -> Checkpoint:
        """Put the trial's curves and outputs back as they were at a checkpoint, and return its step and state."""
        commit = self.at(checkpoint)
        state = codec.decode_state(self._commits.read(commit, contents.STATE))
        trial.curves = contents.curves(self._commits, commit)
        contents.fetch_outputs(self._commits, commit, trial.outputs)
        trial.step = max((curve.steps[-1] for curve in trial.curves.values()), default=-1)
        trial.diverged = any(
            not math.isfinite(c.values[-1]) for name, c in trial.curves.items() if name in LOSSES
        )
        return Checkpoint(checkpoint.step, state)

    def drop(self, checkpoint: CheckpointId, kept: bool = False) -> None:
        self._commits.withdraw(_path(checkpoint, kept))


def _path(checkpoint: CheckpointId, kept: bool) -> str:
    return f"checkpoints/{checkpoint.key}/{checkpoint.step}.{'kept' if kept else 'latest'}.json"
