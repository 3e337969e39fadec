"""Running a sweep: from its plan, through Ray, to a store that has all of it."""

import os
from contextlib import ExitStack
from dataclasses import replace
from typing import NamedTuple

from sweeper.analysis import functions
from sweeper.analysis.results import Results
from sweeper.cluster import service, session
from sweeper.contract.errors import InputError
from sweeper.driver.dispatcher import Dispatcher
from sweeper.driver.publish import Answer, publish
from sweeper.driver.search_controller import SearchController
from sweeper.host import scratch, signals
from sweeper.planning import slots
from sweeper.planning.placement import place
from sweeper.planning.plan import Plan, make_plan
from sweeper.planning.trainable import describe_error
from sweeper.space.load import SearchSpace
from sweeper.store.lease import DriverLease
from sweeper.store.objects import DamagedError
from sweeper.store.records import Submission, Sweep
from sweeper.store.store import Store
from sweeper.terminal.plan import describe_contents, describe_placement
from sweeper.terminal.progress import LiveProgress, say
from sweeper.tracking.tracker import Tracker

MAX_ROUNDS = 3


class Round(NamedTuple):
    sweep: Sweep  # with all the points that its search has proposed
    tracker: Tracker
    gave_up: bool = False


def run(space: SearchSpace, address: str | None) -> Answer:
    """Train what is missing, and write the report. Ctrl-C checkpoints the stacks, then raises KeyboardInterrupt.

    What turns out to be damaged, or to have been removed meanwhile, is trained in another round.
    """
    rounds = 0
    while True:
        try:
            plan = _prepare(space)
            with signals.deferred(), plan.store.lease(space.name, signals.request_stop) as lease:
                sweep, tracker, gave_up = _train(plan, lease, address)
            rounds += 1
            results = Results(plan.store, sweep, running=())
            if _is_whole(results) or gave_up or rounds == MAX_ROUNDS:
                break
        except DamagedError as damage:
            if damage.manifest == "format.json" or not Store().quarantine(damage):
                raise
        say("Part of the store was damaged or is gone, and is trained again.")
    _compute_values(plan, results)
    return publish(results, tracker, force=False)


def check_script(plan: Plan) -> None:
    """Raise if the sweep's command names a program or a file that is not there."""
    script = plan.trainable.script
    if script and script.missing:
        raise plan.space.error_at("command", script.missing, quiet=True)


def _prepare(space: SearchSpace) -> Plan:
    """Plan the sweep and download its data. The store is created only once the plan has proved sound."""
    store = Store()
    scratch.remove_abandoned(scratch.ray_temp_root(), scratch.temp_root())
    store.recover()
    plan = make_plan(space, store)
    _check_submission(plan)
    check_script(plan)
    say(describe_contents(plan))
    for data in plan.downloads:
        data.fetch()
    if plan.provisional:
        plan = make_plan(space, store)
    plan = replace(plan, store=Store(create=True))
    for key, origin in plan.origins.items():
        plan.store.save_origin(key, origin)
    return plan


def _train(plan: Plan, lease: DriverLease, address: str | None) -> Round:
    """Train the plan's members, and all that its search proposes. Ray is started only if there is a job for it."""
    with LiveProgress(plan) as progress, ExitStack() as exits:
        tracker = Tracker(plan.store, plan.sweep, lease, progress.warned)
        exits.callback(tracker.close)
        if not (plan.members or plan.sampler.left):
            search = SearchController(plan, None, progress.warned, tracker.update_sweep)
            search.start()
            search.end_if_due()
            return Round(search.sweep, tracker)

        folder = exits.enter_context(scratch.folder())
        if address:
            exits.enter_context(session.existing(address, plan.space.sections.resources.cpu))
        placement = place(plan, _join_cluster(plan, lease) if address else slots.local(plan.space))
        search = SearchController(plan, placement, progress.warned, tracker.update_sweep)
        search.start()
        dispatcher = Dispatcher(
            plan, placement, search, lease, None if address else folder, progress, tracker.changed
        )
        dispatcher.tick(placement.slots.count)
        if dispatcher.is_done or signals.stop_requested():
            return Round(search.sweep, tracker)

        say(describe_placement(plan, placement))
        if not address:
            exits.enter_context(session.private(placement.slots))
        lease.settled = True

        from sweeper.cluster import tune

        tracker.start()  # only now, so that MLflow and Ray are not imported at once
        tune.fit(dispatcher, placement.slots, folder, is_private=not address)
        return Round(search.sweep, tracker, dispatcher.gave_up)


def _join_cluster(plan: Plan, lease: DriverLease) -> slots.Slots:
    """Check a cluster against the sweep, give its nodes the data that only this machine has, and return its slots."""
    grows = session.grows if session.has_autoscaler() else None
    cluster_slots = slots.on_cluster(plan.space, list(session.nodes().values()), grows)
    session.check_nodes(plan.store.location, lease.id, cluster_slots)
    for file in plan.files:
        plan.store.share(file)
    return cluster_slots


def _is_whole(results: Results) -> bool:
    """Whether no trial is pending or damaged. A damaged one is set aside."""
    is_whole = True
    for trial in results.sweep.trials:
        try:
            is_whole &= results.outcome(trial).status != "pending"
        except DamagedError as damage:
            is_whole = False
            results.store.quarantine(damage)
    return is_whole


def _compute_values(plan: Plan, results: Results) -> None:
    """Work out the report's values that are functions of the user's, and store them with the sweep."""
    for name, errors in functions.compute(plan.functions, results).items():
        trial, error = next(iter(errors.items()))
        say(
            f"warning: {len(errors):,} trials lack the value {name}, such as {trial}: {describe_error(error)}"
        )
    if plan.functions:
        plan.store.sweeps.put(plan.space.name, results.sweep)


def _check_submission(plan: Plan) -> None:
    """In a submitted job, raise unless the store is the one that the job was submitted to."""
    if not (job := os.environ.get(service.JOB)):
        return
    submission = plan.store.sweeps.find(Submission, plan.space.name)
    if not submission:
        raise InputError(f"The cluster's head does not share the store {plan.store.location}. Try s3://.")
    if submission.job != job:
        raise InputError(f"{plan.space.name} has been submitted again meanwhile, as {submission.job}.")
