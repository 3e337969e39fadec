"""The work behind the verbs, for both the command line and Python."""

import _thread
import os
import tempfile
import time
import webbrowser
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sweeper.answer.results import Results
from sweeper.contract.errors import InputError
from sweeper.execute import cluster, service
from sweeper.execute.dispatcher import Dispatcher
from sweeper.planning import slots
from sweeper.planning.estimate import Estimate, estimate
from sweeper.planning.plan import Plan
from sweeper.planning.trainable import describe_error
from sweeper.space.load import Overrides, load
from sweeper.store.records import Submission
from sweeper.store.store import Store
from sweeper.terminal.plan import contents, placement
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


def run(file: str | Path, scale: str | None, overrides: Overrides, address: str | None = None) -> Answer:
    """Do what is missing. Ctrl-C checkpoints the running stacks, then raises KeyboardInterrupt."""
    planned = Plan(load(file, scale, overrides), Store())
    _check_submission(planned)
    say(contents(planned))
    if planned.members and not address:
        say(placement(planned))
    for data in planned.downloads:
        data.fetch()
    if planned.unknown:
        planned = Plan(planned.space, planned.store)
    store, sweep = Store(create=True), planned.sweep
    planned.store = store
    for key, origin in planned.origins.items():
        store.note_origin(key, origin)
    with LiveProgress(planned) as progress:
        tracker = Tracker(store, sweep, progress.warned)
        if planned.members:
            _train(planned, address, progress, tracker)
        else:
            store.announce(sweep)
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


def submit(file: str | Path, scale: str | None, overrides: Sequence[str], address: str) -> tuple[str, str]:
    """The sweep's name and its job's id. Every point is validated here first."""
    if not os.environ.get("SWEEPER_STORE"):
        raise InputError("Set SWEEPER_STORE to the store that the cluster uses, such as s3://BUCKET/PREFIX.")
    planned = Plan(load(file, scale, overrides), Store(create=True))
    say(contents(planned))
    return planned.sweep.name, service.submit(planned, scale, overrides, address).job


def stop(name: str) -> bool:
    """Whether anything was running. Its driver is asked through the store, wherever it is."""
    store = Store()
    drivers, submission = [beat for beat in store.drivers() if beat.sweep == name], store.submission(name)
    for beat in drivers:
        store.ask_to_stop(beat.driver)
    if drivers:
        return True
    if submission and time.time() - submission.time < service.START_SECONDS:  # its driver may not be up yet
        return service.stop(submission)
    store.sweep(name)
    return False


def submission(name: str) -> Submission:
    store = Store()
    if found := store.submission(name):
        return found
    raise InputError(f"{store.sweep(name).name} was not submitted. Its output went to where it was run.")


def _check_submission(planned: Plan) -> None:
    """In a submitted job: its store must be the one that it was submitted to."""
    job, found = os.environ.get(service.JOB), planned.store.submission(planned.space.name)
    if job and found and found.job != job:
        raise InputError(f"{planned.space.name} has been submitted again meanwhile, as {found.job}.")
    if job and not found:
        raise InputError(f"The cluster's head does not share the store {planned.store.location}. Try s3://.")


def _train(planned: Plan, address: str | None, progress: LiveProgress, tracker: Tracker) -> None:
    store, wanted = planned.store, planned.space.sections.resources
    with ExitStack() as undo:
        presence = undo.enter_context(store.attend(planned.sweep.name, _thread.interrupt_main))
        scratch = (
            None if address else Path(undo.enter_context(tempfile.TemporaryDirectory(prefix="sweeper-")))
        )
        home = None if address else str(Path.home())
        last = undo.enter_context(ExitStack())  # what follows Ray's end
        undo.enter_context(
            cluster.existing(address, wanted.cpu) if address else cluster.private(planned.slots)
        )
        if address:
            _settle_in(planned, presence.id)
        store.announce(planned.sweep)
        store.forgive(set(planned.trials))
        presence.settled = True

        from sweeper.execute import tune

        tracker.start()  # only now, so that MLflow and Ray are not imported at once
        last.callback(tracker.close)
        dispatcher = Dispatcher(planned, presence, scratch, progress, tracker.changed)
        tune.fit(dispatcher, planned.slots, wanted.slots, home)
    if dispatcher.left:
        raise KeyboardInterrupt


def _settle_in(planned: Plan, driver: str) -> None:
    """Check a cluster against the sweep, and give its nodes the data that only this machine has."""
    grows = cluster.grows if cluster.has_autoscaler() else None
    planned.slots = slots.on_cluster(planned.space, list(cluster.nodes().values()), grows)
    cluster.check_nodes(planned.store.location, driver)
    say(placement(planned))
    for file in planned.files:
        planned.store.share(file)


def _catch_up(found: Results) -> Tracker | None:
    """Bring MLflow up to date, unless the sweep is running: then its driver is MLflow's one writer."""
    if any(beat.sweep == found.sweep.name for beat in found.store.drivers()):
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
