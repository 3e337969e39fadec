"""What each sweep takes up in the store, and what no sweep needs."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from sweeper.store.commits import Journal, paths
from sweeper.store.objects import DamagedError
from sweeper.store.records import Commit, Earlier, Spec
from sweeper.store.store import Store

MANIFESTS = ("trials", "checkpoints", "history", "stopped", "progress", "inputs", "damaged")
RECORDS = ("failures", "rungs")


@dataclass
class Usage:
    present: int  # bytes, of which some may be other sweeps' too
    earlier: int


@dataclass
class Survey:
    sweeps: dict[str, Usage] = field(default_factory=dict)
    garbage: dict[str, int] = field(default_factory=dict)  # bytes by path, with manifests before their files
    total: int = 0


def survey(store: Store, forget: Collection[str], earlier: bool) -> Survey:
    """What is garbage without the sweeps to `forget`, and with `earlier`, without those sweeps' former points.

    A writer goes from sweep to journal to files to manifest, and this reads the other way round. So whatever it
    sees of a running sweep, it also sees what claims it.
    """
    objects = store.objects
    files = {f"files/{name}": size for name, size in objects.sizes("files").items()}
    journals = (objects.get(f"journal/{name}", Journal) for name in objects.names("journal"))
    coming = {
        path for j in journals if j for commit in j.commits().values() for path in paths(commit).values()
    }
    sizes = {
        f"{kind}/{name}": size for kind in MANIFESTS + RECORDS for name, size in objects.sizes(kind).items()
    }
    owned = {path: files_of(store, path) for path in sizes if path.startswith(MANIFESTS)}
    by_key: dict[str, list[str]] = {}
    for path in sizes:
        by_key.setdefault(path.split("/")[1].removesuffix(".json"), []).append(path)
    sizes |= files

    def reach(specs: list[Spec], stop_keys: set[str | None], ended: set[str]) -> set[str]:
        kept = {path for key in stop_keys for path in by_key.get(key or "", ())}
        kept.update(
            path for spec in _with_needs(store, specs) for path in _wanted(spec, by_key, spec.id in ended)
        )
        return kept | {file for path in kept for file in owned.get(path, ())}

    found, needed, finished = Survey(total=sum(sizes.values())), set(coming), store.finished()
    for sweep in map(store.sweeps.get, store.sweeps.names()):
        former = store.sweeps.earlier(sweep)
        results = (store.ending(trial, point.stop_key) for trial, point in former.items())
        present = reach(list(sweep.trials.values()), {sweep.stop_key}, finished)
        past = reach([r.spec for r in results if r], {point.stop_key for point in former.values()}, finished)
        found.sweeps[sweep.name] = Usage(
            *(sum(sizes.get(p, 0) for p in own) for own in (present, past - present))
        )
        if sweep.name not in forget or store.drivers(sweep.name):
            needed |= present | (set() if earlier and not store.drivers(sweep.name) else past)
    found.garbage = {path: size for path, size in sizes.items() if path not in needed}
    return found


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
    with suppress(DamagedError):
        if commit := store.objects.get(path, Commit):
            return list(paths(commit).values())
    return []


def _with_needs(store: Store, specs: list[Spec]) -> list[Spec]:
    known = {spec.id for spec in specs}
    for spec in specs:  # it grows
        for need in set(spec.needs.values()) - known:
            known.add(need)
            specs += [result.spec] if (result := store.result(need)) else []
    return specs


def _wanted(spec: Spec, by_key: dict[str, list[str]], finished: bool) -> Iterator[str]:
    """Its result and its data, its kept weights, and the checkpoints from which it can go on."""
    for key in {spec.id, *spec.data.values(), *(mark.key for mark in spec.route)}:
        for path in by_key.get(key, ()):
            spent = path.endswith(".latest.json") or path.startswith(("progress/", "failures/"))
            if not (finished and spent):
                yield path
