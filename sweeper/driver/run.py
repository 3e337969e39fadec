"""Running a sweep: from its plan, through Ray, to a store that has all of it."""

import os
from contextlib import ExitStack
from pathlib import Path

from sweeper.analysis import functions
from sweeper.analysis.results import Results
from sweeper.cluster import service, session
from sweeper.contract.errors import InputError
from sweeper.driver.dispatcher import Dispatcher
from sweeper.driver.search_controller import SearchController
from sweeper.host import scratch, signals
from sweeper.planning import slots
from sweeper.planning.plan import Plan
from sweeper.planning.trainable import describe_error
from sweeper.space.load import SearchSpace
from sweeper.store.lease import DriverLease
from sweeper.store.objects import DamagedError
from sweeper.store.records import Submission
from sweeper.store.store import Store
from sweeper.terminal.plan import contents, placement
from sweeper.terminal.progress import LiveProgress, say
from sweeper.tracking.tracker import Tracker

MAX_ROUNDS = 3


def drive(space: SearchSpace, address: str | None) -> tuple[Results, Tracker]:
    """Train what is missing. What turns out to be damaged, or to have been removed meanwhile, is trained again."""
    rounds = 0
    while True:
        try:
            planned = _prepare(space, address)
            with signals.deferred(), planned.store.lease(space.name, signals.ask) as lease:
                tracker, gave_up = _round(planned, lease, address)
            found, rounds = Results(planned.store, planned.sweep, running=()), rounds + 1
            if _is_whole(found) or gave_up or rounds == MAX_ROUNDS:
                break
        except DamagedError as damage:
            if damage.manifest == "format.json" or not Store().set_aside(damage):
                raise
        say("Part of the store was damaged or is gone, and is trained again.")
    for name, errors in functions.compute(planned.functions, found).items():
        trial, error = next(iter(errors.items()))
        say(
            f"warning: {len(errors):,} trials lack the value {name}, such as {trial}: {describe_error(error)}"
        )
    if planned.functions:
        planned.store.sweeps.put(space.name, found.sweep)
    return found, tracker


def check_script(planned: Plan) -> None:
    if planned.script and planned.script.missing:
        raise planned.space.blame("command", planned.script.missing, quiet=True)


def _prepare(space: SearchSpace, address: str | None) -> Plan:
    store = Store()
    scratch.remove_abandoned(scratch.short(), scratch.usual())
    store.recover()
    planned = Plan(space, store)
    _check_submission(planned)
    check_script(planned)
    say(contents(planned))
    for data in planned.downloads:
        data.fetch()
    if planned.unknown:
        planned = Plan(space, store)
    planned.store = Store(create=True)
    for key, origin in planned.origins.items():
        planned.store.save_origin(key, origin)
    return planned


def _round(planned: Plan, lease: DriverLease, address: str | None) -> tuple[Tracker, bool]:
    """The tracker, closed, and whether the sweep gave up because all was failing."""
    with LiveProgress(planned) as progress, ExitStack() as undo:
        tracker = Tracker(planned.store, planned.sweep, lease, progress.warned)
        undo.callback(tracker.close)
        steering = SearchController(planned, progress.warned, tracker.follow)
        if not (address and (planned.members or planned.search.left)):  # a cluster is checked first
            steering.announce()
            if not planned.members:
                steering.more(idle=True)
        if not (steering.left or any(steering.wants(member.trial.id) for member in planned.members)):
            return tracker, False
        wanted, folder = planned.space.sections.resources, undo.enter_context(scratch.folder())
        home = None if address else str(Path.home())
        if not address:
            say(placement(planned))
        undo.enter_context(
            session.existing(address, wanted.cpu) if address else session.private(planned.slots)
        )
        if address:
            _settle_in(planned, lease.id)
            steering.announce()
        planned.store.clear_failures(set(planned.trials))
        lease.settled = True

        from sweeper.cluster import tune

        tracker.start()  # only now, so that MLflow and Ray are not imported at once
        dispatcher = Dispatcher(
            planned, steering, lease, None if address else folder, progress, tracker.changed
        )
        tune.fit(dispatcher, planned.slots, wanted.slots, home, folder)
        return tracker, dispatcher.gave_up


def _is_whole(found: Results) -> bool:
    """It sets aside whatever it finds damaged."""
    whole = True
    for trial in found.sweep.trials:
        try:
            whole &= found.outcome(trial).status != "pending"
        except DamagedError as damage:
            whole = False
            found.store.set_aside(damage)
    return whole


def _settle_in(planned: Plan, driver: str) -> None:
    """Check a cluster against the sweep, and give its nodes the data that only this machine has."""
    grows = session.grows if session.has_autoscaler() else None
    planned.slots = slots.on_cluster(planned.space, list(session.nodes().values()), grows)
    session.check_nodes(planned.store.location, driver, planned.slots)
    say(placement(planned))
    for file in planned.files:
        planned.store.share(file)


def _check_submission(planned: Plan) -> None:
    """In a submitted job: its store must be the one that it was submitted to."""
    job, found = os.environ.get(service.JOB), planned.store.sweeps.find(Submission, planned.space.name)
    if job and found and found.job != job:
        raise InputError(f"{planned.space.name} has been submitted again meanwhile, as {found.job}.")
    if job and not found:
        raise InputError(f"The cluster's head does not share the store {planned.store.location}. Try s3://.")
