"""The commands as Python functions. Each raises `InputError` where the command would exit with status 2."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from sweeper import conduct
from sweeper.answer.results import Results
from sweeper.space.load import Overrides
from sweeper.terminal.plan import as_data

if TYPE_CHECKING:
    from pandas import DataFrame


def run(file: str | Path, *, scale: str | None = None, set: Overrides = ()) -> "DataFrame":
    """Do what is missing of a search space, and return its results. `set` is `{"train.steps": 500}`."""
    return _frame(conduct.run(file, scale, set), curves=False)


def plan(
    file: str | Path, *, scale: str | None = None, set: Overrides = (), measure: bool = False
) -> dict[str, Any]:
    """What `plan --json` prints."""
    return as_data(*conduct.plan(file, scale, set, measure))


def results(name: str, *, curves: bool = False) -> "DataFrame":
    """A row for each point, or with `curves` for each point of each curve."""
    return _frame(conduct.results(name), curves)


def _frame(found: Results, curves: bool) -> "DataFrame":
    from pandas import DataFrame

    return DataFrame(found.flat(curves))
