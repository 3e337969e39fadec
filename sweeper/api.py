"""The commands as Python functions. Each raises `InputError` where the command would exit with status 2."""

from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, cast

from pydantic_core import to_json

from sweeper import conduct
from sweeper.analysis.results import Results
from sweeper.contract.errors import InputError
from sweeper.planning.trainable import load as load_trainable
from sweeper.planning.trainable import load_weights
from sweeper.space.load import Overrides
from sweeper.space.schema import schema as space_schema
from sweeper.store.records import Commit, Spec
from sweeper.store.store import Store
from sweeper.terminal.plan import as_data
from sweeper.terminal.status import describe

if TYPE_CHECKING:
    from pandas import DataFrame


def run(
    file: str | Path, *, scale: str | None = None, set: Overrides = (), address: str | None = None
) -> "DataFrame":
    """Do what is missing of a search space, and return its results. `set` is `{"train.steps": 500}`."""
    return _frame(conduct.run(file, scale, set, address).results, curves=False)


def plan(
    file: str | Path, *, scale: str | None = None, set: Overrides = (), measure: bool = False
) -> dict[str, Any]:
    """What `plan --json` prints."""
    return as_data(*conduct.plan(file, scale, set, measure))


def results(name: str, *, curves: bool = False, earlier: bool = False) -> "DataFrame":
    """A row for each point, or with `curves` for each point of each curve. `earlier` gives its former points."""
    return _frame(conduct.results(name, earlier), curves)


def submit(file: str | Path, address: str, *, scale: str | None = None, set: Overrides = ()) -> str:
    """Send a sweep to a cluster, and return its name."""
    texts = (
        [f"{key}={to_json(value, fallback=list).decode()}" for key, value in set.items()]
        if isinstance(set, Mapping)
        else set
    )
    return conduct.submit(file, scale, texts, address)[0]


def stop(name: str) -> bool:
    """Have a sweep checkpoint and end. False if it was not running."""
    return conduct.stop(name)


def status(name: str) -> str:
    """What `sweeper status` prints of the store."""
    store = Store()
    return describe(store, store.sweeps.get(name))


def logs(name: str) -> str:
    """The output of a submitted sweep, or else of a sweep's scripts."""
    return "".join(conduct.logs(name, follow=False))


def sweeps() -> list[str]:
    """The names that `sweeper list` shows."""
    return Store().sweeps.names()


def report(name: str) -> Path:
    return cast(Path, conduct.report(name).page)


def schema(trainable: str | None = None) -> dict[str, Any]:
    """What `sweeper schema` prints."""
    return space_schema(load_trainable(trainable, Path(), "schema").model if trainable else None)


def outputs(trial: str, folder: str | Path, *, step: int | None = None, sweep: str | None = None) -> Path:
    """Copy a trial's files into a new or empty folder: its outputs, or the weights that were kept at a step."""
    store, folder = Store(), Path(folder)
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder} is in use. Give a new or empty folder.")
    store.fetch_outputs(_find(store, trial, step, sweep)[1], folder)
    return folder


def load(
    trial: str, *, step: int | None = None, sweep: str | None = None, trainable: str | None = None
) -> Any:
    """A trial's model at its end, or at a kept `step`, from its trainable's `load`. A built-in one is an `nn.Module`.

    `trainable` is the path of a user's .py file or module.
    """
    store = Store()
    spec, commit = _find(store, trial, step, sweep)
    # A store must not choose what is imported.
    if not (trainable or spec.trainable.startswith("trainables.")):
        raise InputError(f"{trial} is a trial of {spec.trainable}. Name its file or module: trainable=...")
    found = load_trainable(trainable or spec.trainable, Path(), f"trial {trial}")
    with TemporaryDirectory() as folder:
        store.fetch_outputs(commit, Path(folder))
        return load_weights(found, spec.config, Path(folder))


def _find(store: Store, trial: str, step: int | None, sweep: str | None) -> tuple[Spec, Commit]:
    """`sweep` says whose ending is meant, of a trial that was stopped early."""
    found = store.endings(trial) if trial.isalnum() else []
    if found and sweep:
        found = list(filter(None, [store.ending(trial, store.sweeps.get(sweep).stops_of(trial))]))
    if not found:
        raise InputError(f"{trial} is not the whole id of a finished trial in {sweep or store.location}.")
    result, ends = found[0], sorted({ending.step for ending in found})
    if step is None and len(ends) > 1:
        raise InputError(f"Sweeps end {trial} at different steps: {ends}. Name the sweep, or the step.")
    if step is None and result.status == "stopped" and len(result.files) == 1:
        step = result.step  # it was cut from a finished trial, so only `keep:` could have its weights
    if commit := result if step is None else store.weights(result.spec, step):
        return result.spec, commit
    kept = ", ".join(map(str, sorted(store.history.steps(result.spec))[:30])) or "none"
    raise InputError(
        f"{trial} has no weights at step {step}. Its kept steps: {kept}. Add it to `keep:`, and run again."
    )


def _frame(found: Results, curves: bool) -> "DataFrame":
    from pandas import DataFrame

    return DataFrame(found.flat(curves))
