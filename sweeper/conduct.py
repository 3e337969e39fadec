"""The work behind the verbs, for both the command line and Python."""

import _thread
import os
import tempfile
import time
import webbrowser
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from sweeper.answer import functions
from sweeper.answer.results import Results
from sweeper.answer.samples import label
from sweeper.contract.errors import InputError
from sweeper.execute import cluster, process, service
from sweeper.execute.dispatcher import Dispatcher
from sweeper.execute.steering import Steering
from sweeper.planning import slots
from sweeper.planning.estimate import Estimate, estimate
from sweeper.planning.plan import Plan
from sweeper.planning.trainable import describe_error
from sweeper.space.load import Overrides, load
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
    _check_script(planned)
    say(contents(planned))
    if planned.members and not address:
        say(placement(planned))
    for data in planned.downloads:
        data.fetch()
    if planned.unknown:
        planned = Plan(planned.space, planned.store)
    store = planned.store = Store(create=True)
    for key, origin in planned.origins.items():
        store.note_origin(key, origin)
    with LiveProgress(planned) as progress:
        tracker = Tracker(store, planned.sweep, progress.warned)
        steering = Steering(planned, progress.warned, tracker.follow)
        if not (address and (planned.members or planned.search.left)):  # a cluster is checked first
            steering.announce()
            if not planned.members:
                steering.more(idle=True)
        if steering.left or any(steering.wants(member.trial.id) for member in planned.members):
            _train(planned, address, steering, progress, tracker)
        else:
            tracker.close()
    found = Results(store, planned.sweep)
    for name, errors in functions.compute(planned.functions, found).items():
        trial, error = next(iter(errors.items()))
        say(
            f"warning: the value {name} is missing for {len(errors):,} trials, such as {trial}: {describe_error(error)}"
        )
    if planned.functions:
        store.announce(found.sweep)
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
    with suppress(KeyboardInterrupt), server.serve(port) as served:
        show()
        say("Ctrl-C stops it.")
        served.wait()


def submit(file: str | Path, scale: str | None, overrides: Sequence[str], address: str) -> tuple[str, str]:
    """The sweep's name and its job's id. Every point is validated here first."""
    if not os.environ.get("SWEEPER_STORE"):
        raise InputError("Set SWEEPER_STORE to the store that the cluster uses, such as s3://BUCKET/PREFIX.")
    planned = Plan(load(file, scale, overrides), Store(create=True))
    _check_script(planned)
    say(contents(planned))
    return planned.sweep.name, service.submit(planned, scale, overrides, address).job


def stop(name: str) -> bool:
    """Whether anything was running. Its driver is asked through the store, wherever it is."""
    store = Store()
    drivers, submission = store.drivers(name), store.submission(name)
    for beat in drivers:
        store.ask_to_stop(beat.driver)
    if drivers:
        return True
    if submission and time.time() - submission.time < service.START_SECONDS:  # its driver may not be up yet
        return service.stop(submission)
    store.sweep(name)
    return False


def logs(name: str, follow: bool) -> Iterator[str]:
    store = Store()
    if submission := store.submission(name):
        yield from service.logs(submission, follow)
        return
    sweep = store.sweep(name)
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
            store.output(result, process.OUTPUT).decode() if result else failure.traceback if failure else ""
        )
        yield f"==> {trial} {params} <==\n{output}\n"


def _check_script(planned: Plan) -> None:
    if planned.script and planned.script.missing:
        raise planned.space.blame("command", planned.script.missing, quiet=True)


def _check_submission(planned: Plan) -> None:
    """In a submitted job: its store must be the one that it was submitted to."""
    job, found = os.environ.get(service.JOB), planned.store.submission(planned.space.name)
    if job and found and found.job != job:
        raise InputError(f"{planned.space.name} has been submitted again meanwhile, as {found.job}.")
    if job and not found:
        raise InputError(f"The cluster's head does not share the store {planned.store.location}. Try s3://.")


def _train(
    planned: Plan, address: str | None, steering: Steering, progress: LiveProgress, tracker: Tracker
) -> None:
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
            steering.announce()
        store.forgive(set(planned.trials))
        presence.settled = True

        from sweeper.execute import tune

        tracker.start()  # only now, so that MLflow and Ray are not imported at once
        last.callback(tracker.close)
        dispatcher = Dispatcher(planned, steering, presence, scratch, progress, tracker.changed)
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
    if found.store.drivers(found.sweep.name):
        return None
    tracker = Tracker(found.store, found.sweep, lambda message: say(f"warning: {message}"))
    tracker.close()
    return tracker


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
