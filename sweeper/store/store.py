"""The store's layout: trials, checkpoints, sweeps and speeds."""

import os
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from obstore.exceptions import BaseError

from sweeper.contract.errors import InputError, suggest
from sweeper.contract.inputs import File
from sweeper.contract.trial import Checkpoint, Curve, Trial
from sweeper.space.sections import NAME
from sweeper.store import codec, contents, presence
from sweeper.store.contents import CURVES, OUTPUTS, STATE
from sweeper.store.history import History
from sweeper.store.objects import DamagedError, Objects
from sweeper.store.presence import Presence
from sweeper.store.records import (
    Commit,
    Failure,
    Heartbeat,
    Links,
    Mark,
    Origin,
    Record,
    Result,
    Searched,
    Spec,
    Speed,
    Submission,
    Sweep,
    along,
)
from sweeper.store.stops import Stops

FORMAT = 1


class Format(Record):
    format: int


class Store:
    def __init__(self, location: str | None = None, create: bool = False) -> None:
        """Unless asked to `create` it, a store that is not there reads as empty."""
        location = location or os.environ.get("SWEEPER_STORE") or "sweeps"
        self.location = location if "://" in location else str(Path(location).expanduser().resolve())
        try:
            self._objects = Objects(self.location, create)
            found = self._objects.get("format.json", Format)
            if create and not found:
                self._objects.create("format.json", Format(format=FORMAT))
        except (BaseError, OSError, ValueError) as error:
            reason = str(error).splitlines()[0]
            raise InputError(f"The store {self.location} can't be opened: {reason}") from None
        if found and found.format > FORMAT:
            raise InputError(
                f"The store {self.location} has format {found.format}, and this sweeper reads up to {FORMAT}."
                " Upgrade sweeper, or set SWEEPER_STORE to another place."
            )

    # Trials

    def finished(self) -> set[str]:
        return {name.removesuffix(".json") for name in self._objects.names("trials")}

    def result(self, trial: str) -> Result | None:
        return self._objects.get(f"trials/{trial}.json", Result)

    def finish(self, spec: Spec, trial: Trial, seconds: float) -> None:
        fields = contents.header(trial, trial.step)
        result = Result(status="diverged" if trial.diverged else "done", spec=spec, seconds=seconds, **fields)
        self._objects.commit(f"trials/{spec.id}.json", result, contents.files(trial))

    def stops(self, key: str) -> Stops:
        return Stops(self._objects, key)

    def ending(self, trial: str, stop_key: str | None) -> Result | None:
        """How it ended for a sweep whose stopped trials are under this key."""
        return (self.stops(stop_key).result(trial) if stop_key else None) or self.result(trial)

    def any_ending(self, trial: str) -> Result | None:
        """Its result, or else how some sweep has stopped it."""
        stopped = (
            name.partition("/")[0]
            for name in self._objects.names("stopped")
            if name.endswith(f"/{trial}.json")
        )
        return self.result(trial) or self.ending(trial, next(stopped, None))

    def progress(self, trial: str) -> Commit | None:
        """The curves so far, of a trial that takes no checkpoints."""
        return self._objects.get(f"progress/{trial}.json", Commit)

    def note_progress(self, id: str, trial: Trial | None) -> None:
        self._objects.withdraw(f"progress/{id}.json")
        if trial:
            commit = Commit(**contents.header(trial, trial.step))
            self._objects.commit(f"progress/{id}.json", commit, {CURVES: codec.encode_curves(trial.curves)})

    def failure(self, trial: str) -> Failure | None:
        return self._objects.get(f"failures/{trial}.json", Failure)

    def fail(self, trial: str, failure: Failure) -> None:
        self._objects.put(f"failures/{trial}.json", failure)

    def failed(self) -> set[str]:
        return {name.removesuffix(".json") for name in self._objects.names("failures")}

    def forgive(self, trials: set[str]) -> None:
        for trial in self.failed() & trials:
            self._objects.delete(f"failures/{trial}.json")

    def curves(self, commit: Commit) -> dict[str, Curve]:
        return codec.decode_curves(self._objects.read(commit, CURVES))

    def output(self, commit: Commit, name: str) -> bytes:
        return self._objects.read(commit, OUTPUTS + name) if OUTPUTS + name in commit.files else b""

    def fetch_outputs(self, commit: Commit, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for name in commit.files:
            if name.startswith(OUTPUTS):
                target = (folder / name.removeprefix(OUTPUTS)).resolve()
                if not target.is_relative_to(folder.resolve()):
                    raise DamagedError(
                        f"A manifest in {self.location} names a file outside its trial: {name}"
                    )
                self._objects.download(commit, name, target)

    # Checkpoints. A `kept` one stays for other trials to start from; a `latest` one gives way to the next.

    def checkpoints(self) -> dict[str, list[int]]:
        """The steps stored under each key."""
        steps = defaultdict(list)
        for name in self._objects.names("checkpoints"):
            key, _, file = name.partition("/")
            steps[key].append(_step(file))
        return dict(steps)

    def along(self, spec: Spec) -> list[Mark]:
        return along(spec.route, lambda key: map(_step, self._objects.names(f"checkpoints/{key}")))

    @property
    def history(self) -> History:
        return History(self._objects)

    def weights(self, spec: Spec, step: int) -> Commit | None:
        """What holds a trial's outputs as they were at a step, if that was kept."""
        found = self.result(spec.id) if step == spec.steps else self.history.at(spec, step)
        return found if found and found.files else None

    def checkpoint(self, mark: Mark) -> Commit:
        found = (self._objects.get(_checkpoint(mark, kept), Commit) for kept in (True, False))
        if commit := next(filter(None, found), None):
            return commit
        raise DamagedError(f"The checkpoint at step {mark.step} is gone.")

    def save(self, mark: Mark, trial: Trial, state: Any, kept: bool, elapsed: float = 0) -> None:
        files = contents.files(trial) | {STATE: codec.encode_state(state)}
        commit = Commit(**contents.header(trial, mark.step), elapsed=elapsed)
        self._objects.commit(_checkpoint(mark, kept), commit, files)

    def restore(self, mark: Mark, trial: Trial) -> Checkpoint:
        """Put the trial's curves and outputs back as they were at `mark`."""
        commit = self.checkpoint(mark)
        state = codec.decode_state(self._objects.read(commit, STATE))
        trial.curves = self.curves(commit)
        self.fetch_outputs(commit, trial.outputs)
        trial.step = max((curve.steps[-1] for curve in trial.curves.values()), default=-1)
        return Checkpoint(mark.step, state)

    def drop(self, mark: Mark, kept: bool = False) -> None:
        self._objects.withdraw(_checkpoint(mark, kept))

    # Sweeps

    def sweeps(self) -> list[str]:
        return sorted(file.removesuffix(".json") for file in self._objects.names("sweeps"))

    def sweep(self, name: str) -> Sweep:
        known = self.sweeps()
        found = self._objects.get(f"sweeps/{name}.json", Sweep) if name in known else None
        if found is None:
            raise InputError(f"There is no sweep {name} in {self.location}. {suggest(name, known)}")
        return found

    def announce(self, sweep: Sweep) -> None:
        self._objects.put(f"sweeps/{sweep.name}.json", sweep)

    def searched(self, key: str) -> Searched | None:
        return self._objects.get(f"searches/{key}.json", Searched)

    def note_search(self, key: str, searched: Searched) -> None:
        self._objects.put(f"searches/{key}.json", searched)

    def links(self, sweep: str) -> Links | None:
        return self._objects.get(f"links/{sweep}.json", Links)

    def note_links(self, sweep: str, links: Links) -> None:
        self._objects.put(f"links/{sweep}.json", links)

    def submission(self, sweep: str) -> Submission | None:
        return (
            self._objects.get(f"jobs/{sweep}.json", Submission)
            if NAME.fullmatch(sweep.replace("@", ""))
            else None
        )

    def note_submission(self, sweep: str, submission: Submission) -> None:
        self._objects.put(f"jobs/{sweep}.json", submission)

    def origin(self, key: str) -> Path | None:
        found = self._objects.get(f"origins/{key}.json", Origin)
        return found.file if found else None

    def note_origin(self, key: str, file: Path) -> None:
        self._objects.put(f"origins/{key}.json", Origin(file=file))

    # Drivers

    def attend(self, sweep: str, stop: Callable[[], object] = lambda: None) -> Presence:
        return Presence(self._objects, sweep, stop)

    def drivers(self, sweep: str | None = None) -> list[Heartbeat]:
        """The live ones of this sweep, or else of any."""
        return [beat for beat in presence.drivers(self._objects) if sweep in (None, beat.sweep)]

    def running(self, sweep: str | None = None) -> set[str]:
        """The trials that this sweep's drivers, or else any, have taken on."""
        return {trial for beat in self.drivers(sweep) for trial in beat.trials}

    def ask_to_stop(self, driver: str) -> None:
        presence.ask_to_stop(self._objects, driver)

    def has_seen(self, driver: str) -> bool:
        return self._objects.get(f"running/{driver}.json", Heartbeat) is not None

    def creates_once(self) -> bool:
        """Whether it refuses to create what exists. Some S3 servers ignore the condition."""
        return not self._objects.create("format.json", Format(format=FORMAT))

    # Inputs, for nodes that don't have the driver's disk

    def share(self, file: File) -> None:
        if file.is_here() and not self._objects.get(path := f"inputs/{file.sha256}.json", Commit):
            shown = {OUTPUTS + ("data" / at).as_posix(): own for at, own in file.contents().items()}
            self._objects.commit(path, Commit(step=0, time=0, info={}, warnings=[]), shown)

    def fetch_input(self, file: File, folder: Path) -> Path | None:
        """Where a copy now is, if the driver shared one."""
        if commit := self._objects.get(f"inputs/{file.sha256}.json", Commit):
            self.fetch_outputs(commit, folder)
            return (folder / "data").rename(folder / file.path.name)
        return None

    # Speeds

    def speed(self, key: str) -> Speed | None:
        with suppress(DamagedError):  # only a cache
            return self._objects.get(f"speeds/{key}.json", Speed)
        return None

    def note_speed(self, key: str, speed: Speed) -> None:
        self._objects.put(f"speeds/{key}.json", speed)


def _checkpoint(mark: Mark, kept: bool) -> str:
    return f"checkpoints/{mark.key}/{mark.step}.{'kept' if kept else 'latest'}.json"


def _step(file: str) -> int:
    return int(file.partition(".")[0])
