"""The store's layout: trials and their failures here, and each other part in a module of its own."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from obstore.exceptions import BaseError

from sweeper.contract.errors import InputError, RunError
from sweeper.contract.inputs import File
from sweeper.contract.trial import Curve, Trial
from sweeper.store import codec, contents, lease
from sweeper.store.checkpoints import Checkpoints
from sweeper.store.commits import Commits
from sweeper.store.contents import CURVES, OUTPUTS
from sweeper.store.history import History
from sweeper.store.lease import DriverLease
from sweeper.store.objects import DamagedError, Objects
from sweeper.store.records import (
    Code,
    Commit,
    Failure,
    GpuMemory,
    Heartbeat,
    Origin,
    Record,
    Result,
    SearchState,
    Spec,
    Speed,
)
from sweeper.store.stops import Stops
from sweeper.store.sweeps import Sweeps

FORMAT = 1


class Format(Record):
    format: int


Replaceable = TypeVar("Replaceable", Code, Speed, GpuMemory)


class Store:
    def __init__(self, location: str | None = None, create: bool = False, patient: bool = False) -> None:
        """Open a store. One that is not there reads as empty, unless it is to be created.

        If `patient`, it is known to exist, so even its first failure is waited out.
        """
        location = location or os.environ.get("SWEEPER_STORE") or "sweeps"
        self.location = location if "://" in location else str(Path(location).expanduser().resolve())
        try:
            self.objects = Objects(self.location, create)
            self.objects.patient = patient
            marker = self.objects.get("format.json", Format)
            if create and not marker:
                self.objects.create("format.json", Format(format=FORMAT))
        except (BaseError, OSError, ValueError, RunError) as error:
            reason = str(error).splitlines()[0].removeprefix(f"The store {self.location} has failed: ")
            raise InputError(f"The store {self.location} can't be opened: {reason}") from None
        if marker and marker.format > FORMAT:
            raise InputError(
                f"The store {self.location} has format {marker.format}, and this sweeper reads up to {FORMAT}."
                " Upgrade sweeper, or set SWEEPER_STORE to another place."
            )
        self.objects.patient = True
        self.commits, self.sweeps = Commits(self.objects), Sweeps(self.objects)
        self.checkpoints, self.history = Checkpoints(self.commits), History(self.commits)

    # Trials

    def finished(self) -> set[str]:
        return {name.removesuffix(".json") for name in self.objects.names("trials")}

    def result(self, trial: str) -> Result | None:
        return self.objects.get(f"trials/{trial}.json", Result)

    def finish(self, spec: Spec, trial: Trial, seconds: float) -> None:
        fields = contents.header(trial, trial.step)
        result = Result(status="diverged" if trial.diverged else "done", spec=spec, seconds=seconds, **fields)
        self.commits.commit(f"trials/{spec.id}.json", result, contents.files(trial))

    def stops(self, key: str) -> Stops:
        return Stops(self.commits, key)

    def ending(self, trial: str, stop_key: str | None) -> Result | None:
        """A trial's result for a sweep whose stopped trials are under this key."""
        return (self.stops(stop_key).result(trial) if stop_key else None) or self.result(trial)

    def endings(self, trial: str) -> list[Result]:
        """A trial's result if it has one, then each way in which a sweep has stopped it."""
        keys = (
            name.partition("/")[0]
            for name in self.objects.names("stopped")
            if name.endswith(f"/{trial}.json")
        )
        return list(filter(None, (self.ending(trial, key) for key in (None, *keys))))

    def progress(self, trial: str) -> Commit | None:
        """The curves so far, of a trial that takes no checkpoints."""
        return self.objects.get(f"progress/{trial}.json", Commit)

    def save_progress(self, id: str, trial: Trial | None) -> None:
        self.commits.withdraw(f"progress/{id}.json")
        if trial:
            commit = Commit(**contents.header(trial, trial.step))
            self.commits.commit(f"progress/{id}.json", commit, {CURVES: codec.encode_curves(trial.curves)})

    def failure(self, trial: str) -> Failure | None:
        return self.objects.get(f"failures/{trial}.json", Failure)

    def fail(self, trial: str, failure: Failure) -> None:
        self.objects.put(f"failures/{trial}.json", failure)

    def failed(self) -> set[str]:
        return {name.removesuffix(".json") for name in self.objects.names("failures")}

    def clear_failures(self, trials: set[str]) -> None:
        for trial in self.failed() & trials:
            self.objects.delete(f"failures/{trial}.json")

    def curves(self, commit: Commit) -> dict[str, Curve]:
        return contents.curves(self.commits, commit)

    def output(self, commit: Commit, name: str) -> bytes:
        return self.commits.read(commit, OUTPUTS + name) if OUTPUTS + name in commit.files else b""

    def fetch_outputs(self, commit: Commit, folder: Path) -> None:
        contents.fetch_outputs(self.commits, commit, folder)

    def weights(self, spec: Spec, step: int) -> Commit | None:
        """The commit that holds a trial's outputs as they were at a step, if that was kept."""
        if step != spec.steps and (kept := self.history.at(spec, step)) and kept.files:
            return kept
        result = self.result(spec.id)
        return result if result and step == (spec.steps or result.step) else None

    def quarantine(self, damage: DamagedError) -> bool:
        """Move a damaged manifest out of the way, so that its trial trains again. Its files stay until `gc`."""
        if damage.manifest:
            with suppress(FileNotFoundError):
                self.objects.put(f"damaged/{damage.manifest}", self.objects.read(damage.manifest))
            self.objects.delete(damage.manifest)
        return bool(damage.manifest)

    # Users' code, searches, and the files that declare a version

    def code(self, key: str) -> dict[str, str] | None:
        """The text of each module of a snapshot, by name."""
        code = self._find(f"code/{key}.json", Code)
        return code.modules if code else None

    def save_code(self, key: str, modules: Mapping[str, str]) -> None:
        self.objects.put(f"code/{key}.json", Code(modules=dict(modules)))

    def search_state(self, key: str) -> SearchState | None:
        return self.objects.get(f"searches/{key}.json", SearchState)

    def save_search(self, key: str, searched: SearchState) -> None:
        self.objects.put(f"searches/{key}.json", searched)

    def origin(self, key: str) -> Path | None:
        origin = self.objects.get(f"origins/{key}.json", Origin)
        return origin.file if origin else None

    def save_origin(self, key: str, file: Path) -> None:
        self.objects.put(f"origins/{key}.json", Origin(file=file))

    # Drivers

    def lease(self, sweep: str, stop: Callable[[], object] = lambda: None) -> DriverLease:
        driver = DriverLease(self.objects, sweep, stop)
        self.commits.writer = driver.id
        return driver

    def drivers(self, sweep: str | None = None) -> list[Heartbeat]:
        """The heartbeats of this sweep's live drivers, or else of any sweep's."""
        return [beat for beat in lease.drivers(self.objects) if sweep in (None, beat.sweep)]

    def running(self, sweep: str | None = None) -> set[str]:
        """The trials that this sweep's drivers, or else any, have taken on."""
        return {trial for beat in self.drivers(sweep) for trial in beat.trials}

    def ask_to_stop(self, driver: str) -> None:
        lease.ask_to_stop(self.objects, driver)

    def has_seen(self, driver: str) -> bool:
        return self.objects.get(f"running/{driver}.json", Heartbeat) is not None

    def recover(self) -> None:
        """Settle what drivers that have died had begun, and remove what they left."""
        self.commits.recover(lambda name: not lease.heartbeat(self.objects, name.partition("-")[0]))
        lease.remove_dead(self.objects)

    def creates_once(self) -> bool:
        """Whether it refuses to create what exists. Some S3 servers ignore the condition."""
        return not self.objects.create(
            "format.json", Format(format=FORMAT).model_dump_json().encode() + b"\n"
        )

    # Inputs, for nodes that don't have the driver's disk

    def share(self, file: File) -> None:
        if file.is_here() and not self.objects.get(path := f"inputs/{file.sha256}.json", Commit):
            files = {OUTPUTS + ("data" / name).as_posix(): source for name, source in file.contents().items()}
            self.commits.commit(path, Commit(step=0, time=0, info={}, warnings=[]), files)

    def fetch_input(self, file: File, folder: Path) -> Path | None:
        """Fetch a data file that the driver has shared, and return where its copy is."""
        if commit := self.objects.get(f"inputs/{file.sha256}.json", Commit):
            self.fetch_outputs(commit, folder)
            return (folder / "data").rename(folder / file.path.name)
        return None

    # Speeds

    def speed(self, key: str) -> Speed | None:
        return self._find(f"speeds/{key}.json", Speed)

    def save_speed(self, key: str, speed: Speed) -> None:
        self.objects.put(f"speeds/{key}.json", speed)

    def gpu_memory(self, key: str) -> GpuMemory | None:
        return self._find(f"speeds/{key}.gpu.json", GpuMemory)

    def save_gpu_memory(self, key: str, memory: GpuMemory) -> None:
        self.objects.put(f"speeds/{key}.gpu.json", memory)

    def _find(self, path: str, kind: type[Replaceable]) -> Replaceable | None:
        """Read a record that the next run writes again. A damaged one counts as absent."""
        with suppress(DamagedError):
            return self.objects.get(path, kind)
        return None
