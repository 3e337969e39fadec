"""Weights that are kept at chosen steps. Like checkpoints, they serve every trial that shares those steps."""

from collections.abc import Iterable
from pathlib import Path

from sweeper.contract.trial import Trial
from sweeper.store import contents
from sweeper.store.commits import Commits
from sweeper.store.records import CheckpointId, Commit, Spec


class History:
    def __init__(self, commits: Commits) -> None:
        self._commits = commits
        self._objects = commits.objects

    def steps(self, spec: Spec) -> set[int]:
        """The steps at which a trial's weights are kept."""
        stored = (
            CheckpointId(key, contents.step_of(name))
            for key, _ in spec.route
            for name in self._objects.names(f"history/{key}")
        )
        return {
            checkpoint.step
            for checkpoint in stored
            if checkpoint.step <= spec.route[-1].step and spec.checkpoint_id(checkpoint.step) == checkpoint
        }

    def missing(self, spec: Spec, steps: Iterable[int]) -> list[int]:
        """Those of these steps at which no weights are kept.

        The last never counts, as the outputs are its weights.
        """
        wanted = set(steps) - {spec.steps}
        return sorted(wanted - self.steps(spec)) if wanted else []

    def at(self, spec: Spec, step: int) -> Commit | None:
        """The manifest of the weights kept at a step.

        One without files says that the trial took no checkpoint there.
        """
        return self._objects.get(_path(spec, step), Commit) if 0 <= step <= spec.route[-1].step else None

    def keep(self, spec: Spec, step: int, trial: Trial, folder: Path | None) -> None:
        """Commit the weights in a folder as the trial's at this step."""
        files = contents.outputs(folder) if folder else {}
        self._commits.commit(_path(spec, step), Commit(**contents.header(trial, step)), files)


def _path(spec: Spec, step: int) -> str:
    return f"history/{spec.checkpoint_id(step).key}/{step}.json"
