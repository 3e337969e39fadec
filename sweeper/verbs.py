"""The commands as Python functions. Each raises `InputError` where the command would exit with status 2."""

from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from pydantic_core import to_json

from sweeper import conduct
from sweeper.answer.results import Results
from sweeper.contract.errors import InputError
from sweeper.execute import service
from sweeper.planning.trainable import load as load_trainable
from sweeper.space.load import Overrides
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


def results(name: str, *, curves: bool = False) -> "DataFrame":
    """A row for each point, or with `curves` for each point of each curve."""
    return _frame(conduct.results(name), curves)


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
    return describe(store, store.sweep(name))


def logs(name: str) -> str:
    """The output of a submitted sweep."""
    return "".join(service.logs(conduct.submission(name), follow=False))


def sweeps() -> list[str]:
    """The names that `sweeper list` shows."""
    return Store().sweeps()


def report(name: str) -> Path:
    """Write a sweep's report again, and return its page."""
    page = conduct.report(name).page
    assert page
    return page


def load(trial: str, *, trainable: str | None = None) -> Any:
    """A finished trial's model, from its trainable's `load`. A built-in one gives a plain `nn.Module`.

    `trainable` is the path of a user's .py file, which the store does not know.
    """
    store = Store()
    result = store.result(trial) if trial.isalnum() else None
    if result is None:
        raise InputError(f"{trial} is not the whole id of a finished trial in {store.location}.")
    found = load_trainable(trainable or result.spec.trainable, Path(), f"trial {trial}")
    loader = getattr(found.module, "load", found.source and found.source.load)
    if not callable(loader):
        raise InputError(f"{found.name} has no `load(config, outputs)`.")
    with TemporaryDirectory() as folder:
        store.fetch_outputs(result, Path(folder))
        return loader(result.spec.config, Path(folder))


def _frame(found: Results, curves: bool) -> "DataFrame":
    from pandas import DataFrame

    return DataFrame(found.flat(curves))
