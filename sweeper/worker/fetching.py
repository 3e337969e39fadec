"""Bringing a job's data, and its needs' outputs, to this node."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from sweeper.contract.config import Hashing
from sweeper.contract.steps import Steps
from sweeper.contract.trial import Trial
from sweeper.planning.identity import digest
from sweeper.store.objects import DamagedError
from sweeper.store.records import Commit, Result, Spec
from sweeper.store.settings import StepSet
from sweeper.store.store import Store
from sweeper.worker.recording import DRIFTED


def fetch_inputs(configs: Any, store: Store, folder: Path) -> None:
    """Point each file in these configs at a copy from the store, if this node lacks it or it has changed."""
    hashing = Hashing()
    digest(configs, hashing)  # which collects the inputs
    copies: dict[str, Path | None] = {}
    for data in hashing.inputs:
        data.prepare()
        for file in data.files():
            if file.is_here():
                continue
            if file.sha256 not in copies:
                copies[file.sha256] = store.fetch_input(file, folder / file.sha256)
            if not (copy := copies[file.sha256]):
                raise ValueError(f"{file.path} has changed since the sweep was planned.")
            file.move_to(copy)


def fetch_needs(trial: Trial, spec: Spec, specs: Mapping[str, Spec], store: Store, folder: Path) -> None:
    """Fill in a trial's `needs` and `history`. `specs` has those of its needs."""
    needs: dict[str, Path] = {}
    history: dict[str, dict[int, Path]] = {}
    for name, id in spec.needs.items():
        result = store.result(id)
        if result is None:
            raise DamagedError(f"The need {id} is gone from the store.", f"trials/{id}.json")
        taken = spec.taken.get(name)
        kept = _kept_weights(store, name, specs[id], result, taken)
        history[name] = {step: _fetch_outputs(store, commit, folder) for step, commit in kept.items()}
        if isinstance(taken, int):
            needs[name] = history[name][taken]
        else:
            needs[name] = _fetch_outputs(store, result, folder)
            history[name].setdefault(specs[id].steps or result.step, needs[name])
        drifted = [text for commit in kept.values() for text in commit.warnings if text.startswith(DRIFTED)]
        trial.warnings += drifted[:1]
    trial.needs, trial.history = needs, history


def _kept_weights(
    store: Store, name: str, need: Spec, result: Result, taken: int | StepSet | None
) -> dict[int, Commit]:
    """The weights that are taken of a need, by step. A function has them only where it took a checkpoint."""
    if taken is None:
        return {}
    steps = [taken] if isinstance(taken, int) else Steps(**dict(taken)).within(need.steps or result.step)
    kept = {}
    for step in steps:
        if commit := store.weights(need, step):
            kept[step] = commit
        elif need.steps or step == taken:
            raise DamagedError(f"Its need {name} ({need.id}) has no weights at step {step:,}.")
    return kept


def _fetch_outputs(store: Store, commit: Commit, folder: Path) -> Path:
    """Return the folder of a commit's outputs. Members that have one need share its copy."""
    outputs = folder / Path(commit.prefix).name
    if not outputs.exists():
        store.fetch_outputs(commit, outputs)
    return outputs
