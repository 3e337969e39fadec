"""What must hold once the command has been run again."""

import os
from collections import Counter
from typing import Any, NamedTuple

from mlflow import MlflowClient

from benchmarks.faults.scene import Breach, Scene
from sweeper.store.garbage import MANIFESTS, files_of
from sweeper.store.records import Commit

Curves = dict[str, dict[str, list[tuple[int, float]]]]


def curves(scene: Scene) -> Curves:
    """Of every trial, needs included."""
    found = scene.results()
    return {
        trial: {
            name: list(zip(c.steps, c.values, strict=True)) for name, c in found.outcome(trial).curves.items()
        }
        for trial in found.sweep.trials
    }


def files(scene: Scene) -> dict[str, set[str]]:
    """The names in each trial's result, and in each step's kept weights."""
    found, objects = scene.results(), scene.store().objects
    commits = {trial: found.outcome(trial).commit for trial in found.sweep.trials}
    commits |= {name: objects.get(f"history/{name}", Commit) for name in objects.names("history")}
    return {key: set(commit.files) for key, commit in commits.items() if commit}


class Stored(NamedTuple):
    curves: Curves
    files: dict[str, set[str]]

    @classmethod
    def of(cls, scene: Scene) -> "Stored":
        return cls(curves(scene), files(scene))


def audit(scene: Scene, undisturbed: Stored) -> None:
    stored = Stored.of(scene)
    for what, own in stored._asdict().items():
        expected = getattr(undisturbed, what)
        if differing := [key for key in own | expected if own.get(key) != expected.get(key)]:
            raise Breach(f"the {what} of {', '.join(differing)} differ")
    _mlflow(scene, stored.curves)
    if alive := scene.settle():
        raise Breach(f"processes are left: {alive}")
    if left := [str(path) for path in (scene.folder / "t").iterdir()] + _litter(scene):
        raise Breach(f"files are left: {left[:5]}")


def _mlflow(scene: Scene, stored: Curves) -> None:
    client = MlflowClient(scene.env["MLFLOW_TRACKING_URI"] or f"sqlite:///{scene.folder / 'mlflow.db'}")
    experiment: Any = client.get_experiment_by_name(scene.name)
    runs = client.search_runs([experiment.experiment_id], run_view_type=3)  # deleted ones too
    if Counter(run.data.tags["sweeper.trial"] for run in runs) != Counter(list(stored)):
        raise Breach(f"MLflow has {len(runs)} runs for {len(stored)} trials")
    for run in runs:
        if run.info.status != "FINISHED":
            raise Breach(f"a run in MLflow is {run.info.status}")
        for name, points in stored[run.data.tags["sweeper.trial"]].items():
            if sorted((m.step, m.value) for m in client.get_metric_history(run.info.run_id, name)) != points:
                raise Breach(f"MLflow's {name} is not the store's")


def _litter(scene: Scene) -> list[str]:
    """In the store: half-written files, what a driver keeps while it runs, and files that no manifest has."""
    objects, owned = scene.store().objects, set[str]()
    for path in (f"{kind}/{name}" for kind in MANIFESTS for name in objects.names(kind)):
        owned.update(files_of(scene.store(), path))
    # A manifest that the fault has damaged no longer says which files are its own.
    orphans = (
        [] if scene.damaged else [name for name in objects.names("files") if f"files/{name}" not in owned]
    )
    passing = [name for folder in ("journal", "claims", "running", "stops") for name in objects.names(folder)]
    cached = [name for name in os.listdir(scene.folder / "cache") if name.startswith("tmp")]  # noqa: PTH208
    return [*map(str, objects.unfinished_writes()), *passing, *orphans, *cached]
