"""The work behind the verbs, for both the command line and Python."""

import os
import time
import webbrowser
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from sweeper.analysis.results import Results, with_earlier
from sweeper.analysis.samples import label
from sweeper.cluster import service
from sweeper.contract.errors import InputError
from sweeper.driver import run as driver
from sweeper.planning.estimate import Estimate, estimate
from sweeper.planning.plan import Plan
from sweeper.space.load import Overrides, load
from sweeper.store.records import Links, Submission
from sweeper.store.store import Store
from sweeper.terminal.plan import contents
from sweeper.terminal.progress import say
from sweeper.tracking import location, server
from sweeper.tracking.tracker import Tracker
from sweeper.worker import script_process

if TYPE_CHECKING:
    from sweeper.analysis.claims import Verdict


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
        from sweeper.worker.calibrate import CannotMeasureError, calibrate

        say("Timing a few steps of each different stack.")
        try:
            speeds = calibrate(planned)
        except CannotMeasureError as reason:
            say(f"warning: this sweep can't be measured: {reason}.")
    return planned, estimate(planned, speeds)


def run(file: str | Path, scale: str | None, overrides: Overrides, address: str | None = None) -> Answer:
    """Do what is missing. Ctrl-C checkpoints the running stacks, then raises KeyboardInterrupt."""
    return _answer(*driver.drive(load(file, scale, overrides), address), force=False)


def results(name: str, earlier: bool = False) -> Results:
    store = Store()
    sweep = store.sweeps.get(name)
    return Results(store, with_earlier(store, sweep, store.sweeps.earlier(sweep)) if earlier else sweep)


def report(name: str) -> Answer:
    found = results(name)
    return _answer(found, _catch_up(found), force=True)


def ui(name: str | None, port: int, browse: bool) -> None:
    """Serve MLflow until Ctrl-C, unless it is a server already."""
    base, page = location.address(port), None
    for found in map(results, [name] if name else Store().sweeps.names()):
        _catch_up(found)
        if name and (links := found.store.sweeps.find(Links, name)):
            page = links.model_copy(update={"base": base}).comparison([p.trial for p in found.sweep.points])

    def show() -> None:
        print(page or base, flush=True)
        if browse:
            webbrowser.open(page or base)

    if location.is_served():
        show()
        return
    say("Starting MLflow.")
    with suppress(KeyboardInterrupt), server.serve(port) as served:
        show()
        say("Ctrl-C stops it.")
        served.wait()


def submit(file: str | Path, scale: str | None, overrides: Sequence[str], address: str) -> tuple[str, str]:
    """The sweep's name and its job's id. Every point is validated here first."""
    if not os.environ.get("SWEEPER_STORE"):
        raise InputError("Set SWEEPER_STORE to the store that the cluster uses, such as s3://BUCKET/PREFIX.")
    planned = Plan(load(file, scale, overrides), Store(create=True))
    driver.check_script(planned)
    say(contents(planned))
    return planned.sweep.name, service.submit(planned, scale, overrides, address).job


def stop(name: str) -> bool:
    """Whether anything was running. Its driver is asked through the store, wherever it is."""
    store = Store()
    drivers, submission = store.drivers(name), store.sweeps.find(Submission, name)
    for beat in drivers:
        store.ask_to_stop(beat.driver)
    if drivers:
        return True
    if submission and time.time() - submission.time < service.START_SECONDS:  # its driver may not be up yet
        return service.stop(submission)
    store.sweeps.get(name)
    return False


def logs(name: str, follow: bool) -> Iterator[str]:
    store = Store()
    if submission := store.sweeps.find(Submission, name):
        yield from service.logs(submission, follow)
        return
    sweep = store.sweeps.get(name)
    trials = {
        point.trial: label(point.params)
        for point in sweep.points
        if sweep.trials[point.trial].trainable == "command"
    }
    if not trials:
        raise InputError(
            f"{name} was not submitted, and runs no script. Its output went to where it was run."
        )
    for trial, params in trials.items():
        result, failure = store.ending(trial, sweep.stops_of(trial)), store.failure(trial)
        output = (
            store.output(result, script_process.OUTPUT).decode()
            if result
            else failure.traceback
            if failure
            else ""
        )
        yield f"==> {trial} {params} <==\n{output}\n"


def _catch_up(found: Results) -> Tracker | None:
    """Bring MLflow up to date, unless the sweep is running: then its driver does."""
    if found.store.drivers(found.sweep.name):
        return None
    with found.store.lease("") as lease:
        tracker = Tracker(found.store, found.sweep, lease, lambda message: say(f"warning: {message}"))
        tracker.close()
    return tracker


def _answer(found: Results, tracker: Tracker | None, force: bool) -> Answer:
    from sweeper.analysis.claims import judge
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
