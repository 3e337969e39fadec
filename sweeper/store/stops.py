"""Where one sweep's rules have stopped its trials. For any other sweep these trials are unfinished."""

from sweeper.contract.trial import Trial
from sweeper.store import contents
from sweeper.store.commits import Commits
from sweeper.store.records import Record, Result, Spec


class Stops:
    def __init__(self, commits: Commits, key: str) -> None:
        self._commits = commits
        self._objects = commits.objects
        self._folder = f"stopped/{key}"
        self._rungs = f"rungs/{key}"

    def trials(self) -> set[str]:
        return {name.removesuffix(".json") for name in self._objects.names(self._folder)}

    def result(self, trial: str) -> Result | None:
        return self._objects.get(f"{self._folder}/{trial}.json", Result)

    def record(self, spec: Spec, trial: Trial, step: int, reason: str, seconds: float) -> None:
        """Commit a trial's result as stopped at this step."""
        result = Result(
            status="stopped", spec=spec, seconds=seconds, reason=reason, **contents.header(trial, step)
        )
        self._commits.commit(f"{self._folder}/{spec.id}.json", result, contents.files(trial))

    def rung(self, rung: int) -> dict[str, float]:
        """The cost of each trial that has reached a rung.

        It is in the file's name, so one listing reads them all.
        """
        pairs = (
            name.removesuffix(".json").split("=") for name in self._objects.names(f"{self._rungs}/{rung}")
        )
        return {trial: float(cost) for trial, cost in pairs}

    def record_rung(self, rung: int, trial: str, cost: float) -> None:
        """Record a trial's cost at a rung."""
        self._objects.put(f"{self._rungs}/{rung}/{trial}={str(cost).replace('+', '')}.json", Record())
