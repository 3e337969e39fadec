"""What each sweep takes up in the store, and what no sweep needs."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from sweeper.store.commits import Journal, paths
from sweeper.store.objects import DamagedError
from sweeper.store.records import Commit, Earlier, Spec
from sweeper.store.store import Store

MANIFESTS = ("trials", "checkpoints", "history", "stopped", "progress", "inputs", "damaged")
RECORDS = ("failures", "rungs", "code")


@dataclass
class Usage:
    present: int  # bytes, of which some may be other sweeps' too
    earlier: int


@dataclass
class Survey:
    sweeps: dict[str, Usage] = field(default_factory=dict)
    garbage: dict[str, int] = field(default_factory=dict)  # bytes by path, with manifests before their files
    total: int = 0


class Inventory:
    """Every manifest, record and file of a store, as it was at one reading.

    A writer goes from sweep to journal to files to manifest, and this reads the other way round, with sweeps last.
    So whatever it sees of a running sweep, it also sees what claims it.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        file_sizes = self._sizes_under("files")
        self.being_written = set(self._journalled_files())
        self.sizes = {
            path: size for kind in MANIFESTS + RECORDS for path, size in self._sizes_under(kind).items()
        }
        self._files = {path: files_of(store, path) for path in self.sizes if path.startswith(MANIFESTS)}
        self._by_key: dict[str, list[str]] = defaultdict(list)
        for path in self.sizes:
            self._by_key[path.split("/")[1].removesuffix(".json")].append(path)
        self.sizes |= file_sizes
        self._finished = store.finished()

    def _sizes_under(self, folder: str) -> dict[str, int]:
        return {f"{folder}/{name}": size for name, size in self._store.objects.sizes(folder).items()}

    def _journalled_files(self) -> Iterator[str]:
        objects = self._store.objects
        for name in objects.names("journal"):
            journal = objects.get(f"journal/{name}", Journal) or Journal()
            for commit in journal.commits().values():
                yield from paths(commit).values()

    def size(self, wanted: set[str]) -> int:
        return sum(self.sizes.get(path, 0) for path in wanted)

    def needed_by(self, specs: list[Spec], stop_keys: set[str | None]) -> set[str]:
        """The paths that these trials and their needs rest on, with what is under these keys of stopping rules."""
        needed = {path for key in stop_keys if key for path in self._by_key[key]}
        for spec in _with_needs(self._store, specs):
            needed.update(self._paths_of(spec))
        return needed | {file for path in needed for file in self._files.get(path, ())}

    def _paths_of(self, spec: Spec) -> Iterator[str]:
        """A trial's result, code and data, its kept weights, and the checkpoints from which it can go on."""
        is_finished = spec.id in self._finished
        keys = {spec.id, *spec.sources, *spec.data.values(), *(checkpoint.key for checkpoint in spec.route)}
        # Under a declared version, the code that trained it may be other than today's.
        if is_finished and spec.sources and spec.code.startswith("version"):
            with suppress(DamagedError):
                result = self._store.result(spec.id)
                keys.update(result.spec.sources if result else ())
        for key in keys:
            for path in self._by_key[key]:
                is_temporary = path.endswith(".latest.json") or path.startswith(("progress/", "failures/"))
                if not (is_finished and is_temporary):
                    yield path


def survey(store: Store, forget: Collection[str], earlier: bool) -> Survey:
    """Find what is garbage without the sweeps to `forget`, and with `earlier`, without any sweep's former points."""
    inventory = Inventory(store)
    usage, needed = {}, set(inventory.being_written)
    for sweep in map(store.sweeps.get, store.sweeps.names()):
        former = store.sweeps.earlier(sweep)
        results = (store.ending(trial, point.stop_key) for trial, point in former.items())
        former_specs = [result.spec for result in results if result]
        present = inventory.needed_by(list(sweep.trials.values()), {sweep.stop_key})
        past = inventory.needed_by(former_specs, {point.stop_key for point in former.values()})
        usage[sweep.name] = Usage(inventory.size(present), inventory.size(past - present))
        if store.drivers(sweep.name):
            needed |= present | past
        elif sweep.name not in forget:
            needed |= present if earlier else present | past
    garbage = {path: size for path, size in inventory.sizes.items() if path not in needed}
    return Survey(usage, garbage, total=sum(inventory.sizes.values()))


def collect(store: Store, shown: Survey, forget: Collection[str], earlier: bool) -> int:
    """Remove what was `shown` and is garbage still. It returns the bytes freed."""
    for name in store.sweeps.names():
        if name in forget and not store.drivers(name):
            store.sweeps.forget(name)
        elif earlier and not store.drivers(name):
            store.sweeps.put(name, Earlier(points={}))
    garbage = {path: size for path, size in survey(store, (), False).garbage.items() if path in shown.garbage}
    for path in garbage:
        store.objects.delete(path)
    return sum(garbage.values())


def files_of(store: Store, path: str) -> list[str]:
    """The files of the manifest at this path. One that is damaged has none."""
    with suppress(DamagedError):
        if commit := store.objects.get(path, Commit):
            return list(paths(commit).values())
    return []


def _with_needs(store: Store, specs: list[Spec]) -> list[Spec]:
    known = {spec.id for spec in specs}
    for spec in specs:  # it grows
        for need in set(spec.needs.values()) - known:
            known.add(need)
            if result := store.result(need):
                specs.append(result.spec)
    return specs
