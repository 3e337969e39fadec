"""The store's JSON documents."""

import json
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple
from urllib.parse import urlencode

from pydantic import BaseModel, ConfigDict, Field

from sweeper.store.settings import PlateauRule, ReportSettings, SearchSettings, StepSet, StopRules

Draws = dict[str, int | float]  # what a sampler drew for each axis


class Record(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="constants", defer_build=True)


class CheckpointId(NamedTuple):
    """A step of the training that `key` names. Trials that have the same key up to a step share it."""

    key: str
    step: int


class Spec(Record):
    """All that is known of a trial before it trains."""

    id: str
    trainable: str
    code: str
    config: dict[str, Any]
    needs: dict[str, str]
    steps: int | None  # unknown for a function
    route: list[CheckpointId]  # its keys in order, each with the last step that it holds for
    plateau: PlateauRule | None
    facts: dict[str, int | float | str]
    taken: dict[str, int | StepSet] = {}  # of needs whose weights it takes at one step, or at all kept steps
    data: dict[str, str] = {}  # the fingerprints of its inputs, by name
    other_plateaus: dict[str, PlateauRule] = {}  # further rules, by name
    sources: list[str] = []  # the keys of its user's code in the store

    @property
    def plateaus(self) -> dict[str, PlateauRule]:
        """Every rule by name. The rule NAME gives the values NAME_steps and NAME_censored."""
        return ({"plateau": self.plateau} if self.plateau else {}) | self.other_plateaus

    def checkpoint_id(self, step: int) -> CheckpointId:
        return CheckpointId(next(key for key, until in self.route if step <= until), step)


class Commit(Record):
    """The manifest of a checkpoint or of a finished trial. Writing it is what makes its files count."""

    path: str = Field("", exclude=True)  # where it was read from
    prefix: str = Field("", pattern=r"^(files/\w+)?$")
    files: dict[str, str] = {}  # SHA-256 by name
    step: int
    time: int  # milliseconds since 1970
    info: dict[str, str]
    warnings: list[str]
    elapsed: float = 0  # seconds of training up to a checkpoint


class Result(Commit):
    status: Literal["done", "diverged", "stopped"]
    spec: Spec
    seconds: float  # its share of the slot, in the attempt that finished it
    reason: str = ""  # for which it was stopped


class Code(Record):
    """The text of a user's modules, by name."""

    modules: dict[str, str]


class Failure(Record):
    error: str
    traceback: str = ""


class SweepPoint(Record):
    params: dict[str, Any]
    trial: str


class Sweep(Record):
    """A search space as it was last run. Reading its results takes nothing else, and no trainable."""

    name: str
    description: str
    headline: list[str]
    points: list[SweepPoint]
    trials: dict[str, Spec]  # needs included
    report: ReportSettings
    computed: dict[str, dict[str, float]] = {}  # the results of the report's functions, by value and trial
    resolved: str
    commit: str | None
    steps_asked: int  # if every point trained alone, with its own needs
    steps_distinct: int
    search: SearchSettings = SearchSettings()
    stop: StopRules | None = None
    stop_key: str | None = None  # under which its stopped trials are
    ended: str = ""  # why its search proposed no more, if that was not its number of trials
    unproposed: int = 0
    code: dict[str, dict[str, str]] = {}  # the digests of the user's files, by a trainable's code and name

    @cached_property
    def needed(self) -> set[str]:
        return {id for spec in self.trials.values() for id in spec.needs.values()}

    def stops_of(self, trial: str) -> str | None:
        """A need is never stopped."""
        return self.stop_key if self.stop_key and trial not in self.needed else None

    @property
    def over(self) -> tuple[str, ...]:
        """The axes whose values are repeats of one point."""
        return self.report.over or self.search.repeats


class EarlierPoint(Record):
    params: dict[str, Any]
    stop_key: str | None


class Earlier(Record):
    """The points that a sweep had before its file changed, by trial."""

    points: dict[str, EarlierPoint]


class Grouping(Record):
    """A sweep's stacks, so that it resumes in the same ones, and rounds as it would have."""

    slots: str
    stacks: list[list[str]]
    forks: dict[
        str, tuple[CheckpointId, str]
    ] = {}  # by trial: the checkpoint that it starts from, and whose that is


class SearchState(Record):
    """Every proposal of a search, in the batches that it was asked for."""

    batches: list[list[Draws]]
    population: int


class Links(Record):
    """Where a sweep is in MLflow."""

    base: str = ""
    experiment: str = ""
    runs: dict[str, str] = {}  # by trial
    writer: str = ""  # the driver that last wrote there

    def run(self, trial: str) -> str | None:
        return (
            f"{self.base}/#/experiments/{self.experiment}/runs/{self.runs[trial]}"
            if trial in self.runs
            else None
        )

    def comparison(self, trials: Iterable[str]) -> str:
        """The comparison of these trials' runs. Of more than an address can hold, the experiment's charts."""
        runs = list({self.runs[trial]: None for trial in trials if trial in self.runs})
        if not 2 <= len(runs) <= 100:
            return f"{self.base}/#/experiments/{self.experiment}/runs?compareRunsMode=CHART"
        lists = {
            "runs": json.dumps(runs, separators=(",", ":")),
            "experiments": json.dumps([self.experiment]),
        }
        return f"{self.base}/#/compare-runs?{urlencode(lists)}"


class Submission(Record):
    """The job that last ran a sweep on a cluster."""

    address: str
    job: str
    time: float


class Origin(Record):
    """The file that last trained under a name and a declared version."""

    file: Path


class Heartbeat(Record):
    driver: str
    sweep: str
    host: str
    process: int
    settled: bool  # past the checks that come before training
    time: float
    trials: list[str]


class Speed(Record):
    """What a member of a stack cost on a slot."""

    step_seconds: float
    fixed_seconds: float  # setting up and finishing
    memory: int  # bytes at the peak, for the whole stack
    most_members: int | None = None  # that the slot's GPU memory would hold


class GpuMemory(Record):
    """What a job took of a GPU that it had to itself, in bytes."""

    needed: int
    free: int  # before it began; 0 if the GPU could not be read


def along(route: list[CheckpointId], steps_of: Callable[[str], Iterable[int]]) -> list[CheckpointId]:
    """The checkpoints on a trial's route in order, given the steps that are stored under each key."""
    marks = [CheckpointId(key, step) for key, until in route for step in steps_of(key) if step <= until]
    return sorted(marks, key=lambda mark: mark.step)
