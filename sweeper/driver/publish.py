"""Bringing the store's two views, the report and MLflow, up to date."""

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from sweeper.analysis.results import Results
from sweeper.contract.errors import InputError
from sweeper.terminal.progress import say
from sweeper.tracking.tracker import Tracker

if TYPE_CHECKING:
    from sweeper.analysis.claims import Verdict


class Answer(NamedTuple):
    results: Results
    verdicts: "list[Verdict]"
    page: Path | None


def update_mlflow(results: Results) -> Tracker | None:
    """Bring MLflow up to date, unless the sweep is running: then its driver does."""
    store = results.store
    if store.drivers(results.sweep.name):
        return None
    with store.lease("") as lease:
        tracker = Tracker(store, results.sweep, lease, lambda message: say(f"warning: {message}"))
        tracker.close()
    return tracker


def publish(results: Results, tracker: Tracker | None, force: bool) -> Answer:
    """Judge the claims, write the report and attach it in MLflow. Unless forced, a current report is left as it is."""
    from sweeper.analysis.claims import judge
    from sweeper.reporting import folder

    verdicts = judge(results)
    try:
        page, state = folder.write(results, verdicts, force)
    except OSError as error:
        if force:
            raise InputError(f"The report can't be written: {error}") from None
        say(f"warning: the report can't be written: {error}")
        return Answer(results, verdicts, None)
    if tracker:
        tracker.attach(page.parent, folder.files(page), state)
    return Answer(results, verdicts, page)
