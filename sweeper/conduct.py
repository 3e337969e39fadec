"""The work behind the verbs, for both the command line and Python."""

import tempfile
import webbrowser
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sweeper.answer.results import Results
from sweeper.contract.errors import InputError
from sweeper.execute.dispatcher import Dispatcher
from sweeper.planning.estimate import Estimate, estimate
from sweeper.planning.plan import Plan
from sweeper.planning.trainable import describe_error
from sweeper.space.load import Overrides, load
from sweeper.store.store import Store
from sweeper.terminal.plan import opening
from sweeper.terminal.progress import LiveProgress, say
from sweeper.tracking import location, server
from sweeper.tracking.tracker import Tracker

if TYPE_CHECKING:
    from sweeper.answer.claims import Verdict


class Answer(NamedTuple):
    results: Results
    verdicts: "list[Verdict]"
    page: Path | None


def plan(
    file: str | Path, scale: str | None, overrides: Overrides, measure: bool
) -> tuple[Plan, Estimate | None]:
    planned = Plan(load(file, scale, overrides), Store())
    speeds = {}
    if measure and planned.stacks:
        from sweeper.execute.calibrate import CannotMeasureError, calibrate

        say("Timing a few steps of each different stack.")
        try:
            speeds = calibrate(planned)
        except CannotMeasureError as reason:
            say(f"warning: this sweep can't be measured: {reason}.")
    return planned, estimate(planned, speeds)


def run(file: str | Path, scale: str | None, overrides: Overrides) -> Answer:
    """Do what is missing. Ctrl-C checkpoints the running stacks, then raises KeyboardInterrupt."""
    planned = Plan(load(file, scale, overrides), Store())
    say(opening(planned))
    for data in planned.downloads:
        data.fetch()
    if planned.unknown:
        planned = Plan(planned.space, planned.store)
    store, sweep = Store(create=True), planned.sweep
    planned.store = store
    store.announce(sweep)
    store.forgive(set(planned.trials))
    with LiveProgress(planned) as progress:
        tracker = Tracker(store, sweep, progress.warned)
        try:
            if planned.members:
                _train(planned, progress, tracker)
        finally:
            store.rest(sweep.name)
            tracker.close()
    found = Results(store, sweep)
    if planned.functions:
        sweep.computed = {
            name: _compute(name, function, found) for name, function in planned.functions.items()
        }
        store.announce(sweep)
    return _answer(found, tracker, force=False)


def results(name: str) -> Results:
    store = Store()
    return Results(store, store.sweep(name))


def report(name: str) -> Answer:
    found = results(name)
    return _answer(found, _catch_up(found), force=True)


def ui(name: str | None, port: int, browse: bool) -> None:
    """Serve MLflow until Ctrl-C, unless it is a server already."""
    base, page = location.address(port), None
    if name:
        found = results(name)
        _catch_up(found)
        if links := found.store.links(name):
            page = links.model_copy(update={"base": base}).comparison([p.trial for p in found.sweep.points])

    def show() -> None:
        print(page or base, flush=True)
        if browse:
            webbrowser.open(page or base)

    if location.is_served():
        show()
        return
    say("Starting MLflow.")
    with suppress(KeyboardInterrupt), server.serve(port) as process:
        show()
        say("Ctrl-C stops it.")
        process.wait()


def _train(planned: Plan, progress: LiveProgress, tracker: Tracker) -> None:
    from sweeper.execute import cluster

    with tempfile.TemporaryDirectory(prefix="sweeper-") as scratch, cluster.local(planned.slots) as folder:
        from sweeper.execute import tune

        tracker.start()  # only now, so that MLflow and Ray are not imported at once
        dispatcher = Dispatcher(planned, Path(scratch), progress, tracker.changed)
        tune.fit(dispatcher, planned.slots, folder)
    if dispatcher.left:
        raise KeyboardInterrupt


def _catch_up(found: Results) -> Tracker | None:
    """Bring MLflow up to date, unless the sweep is running: then its driver is MLflow's one writer."""
    if found.store.running(found.sweep.name):
        return None
    tracker = Tracker(found.store, found.sweep, lambda message: say(f"warning: {message}"))
    tracker.close()
    return tracker


def _compute(name: str, function: Callable[..., Any], found: Results) -> dict[str, float]:
    """A user's function runs only here. Its results are stored, so that reading a sweep runs no code."""
    values, errors = {}, []
    for outcome in map(found.outcome, {point.trial: None for point in found.sweep.points}):
        if outcome.status == "done":
            curves = {metric: (np.array(c.steps), np.array(c.values)) for metric, c in outcome.curves.items()}
            try:
                values[outcome.spec.id] = float(function(curves, outcome.spec.config))
            except Exception as error:
                errors.append(f"{outcome.spec.id}: {describe_error(error)}")
    if errors:
        say(f"warning: the value {name} is missing for {len(errors):,} trials, such as {errors[0]}")
    return values


def _answer(found: Results, tracker: Tracker | None, force: bool) -> Answer:
    from sweeper.answer.claims import judge
    from sweeper.reporting import folder

    verdicts = judge(found)
    try:
        page, state = folder.write(found, verdicts, force)
    except OSError as error:
        if force:
            raise InputError(f"The report can't be written: {error}") from None
        say(f"warning: the report can't be written: {error}")
        return Answer(found, verdicts, None)
    if tracker:
        tracker.attach(page.parent, folder.files(page), state)
    return Answer(found, verdicts, page)
