"""What the store knows of each sweep, by its name."""

from contextlib import suppress
from typing import TypeVar

from sweeper.contract.errors import InputError, suggest
from sweeper.store.objects import DamagedError, Objects
from sweeper.store.records import Earlier, EarlierPoint, Grouping, Links, Record, Submission, Sweep
from sweeper.store.settings import NAME

R = TypeVar("R", bound=Record)
FOLDERS: dict[type[Record], str] = {
    Sweep: "sweeps",
    Earlier: "earlier",
    Grouping: "groupings",
    Links: "links",
    Submission: "jobs",
}


class Sweeps:
    def __init__(self, objects: Objects) -> None:
        self._objects = objects

    def names(self) -> list[str]:
        return [file.removesuffix(".json") for file in self._objects.names("sweeps")]

    def get(self, name: str) -> Sweep:
        sweep = self._objects.get(_path(Sweep, name), Sweep) if _is_name(name) else None
        if sweep is None or sweep.name != name:
            raise InputError(
                f"There is no sweep {name} in {self._objects.location}. {suggest(name, self.names())}"
            )
        return sweep

    def find(self, kind: type[R], name: str) -> R | None:
        """One of a sweep's records, or None.

        A damaged one counts as absent, since the next run writes it again.
        """
        with suppress(DamagedError):
            return self._objects.get(_path(kind, name), kind) if _is_name(name) else None
        return None

    def put(self, name: str, record: Record) -> None:
        self._objects.put(_path(type(record), name), record)

    def replace(self, sweep: Sweep) -> None:
        """Store a sweep in place of its last version.

        The points that it no longer has become its earlier ones.
        """
        if before := self.find(Sweep, sweep.name):
            dropped = {
                point.trial: EarlierPoint(params=point.params, stop_key=before.stops_of(point.trial))
                for point in before.points
                if point.trial not in sweep.trials
            }
            if dropped:
                self.put(sweep.name, Earlier(points=self.earlier(sweep) | dropped))
        self.put(sweep.name, sweep)

    def earlier(self, sweep: Sweep) -> dict[str, EarlierPoint]:
        """The points that the sweep once had and now lacks, by trial."""
        record = self.find(Earlier, sweep.name)
        if not record:
            return {}
        return {trial: point for trial, point in record.points.items() if trial not in sweep.trials}

    def forget(self, name: str) -> None:
        for kind in reversed(FOLDERS):
            self._objects.delete(_path(kind, name))


def _is_name(name: str) -> bool:
    return all(map(NAME.fullmatch, name.split("@")))


def _path(kind: type[Record], name: str) -> str:
    return f"{FOLDERS[kind]}/{name}.json"
