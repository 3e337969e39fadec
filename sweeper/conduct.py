"""The work behind the verbs, for both the command line and Python."""

import tempfile
from pathlib import Path

from sweeper.answer.results import Results
from sweeper.execute.dispatcher import Dispatcher
from sweeper.planning.estimate import Estimate, estimate
from sweeper.planning.plan import Plan
from sweeper.space.load import Overrides, load
from sweeper.store.store import Store
from sweeper.terminal import text
from sweeper.terminal.plan import opening
from sweeper.terminal.progress import LiveProgress
from sweeper.tracking.tracker import Tracker


def plan(
    file: str | Path, scale: str | None, overrides: Overrides, measure: bool
) -> tuple[Plan, Estimate | None]:
    planned = Plan(load(file, scale, overrides), Store())
    speeds = {}
    if measure and planned.stacks:
        from sweeper.execute.calibrate import CannotMeasureError, calibrate

        text.say("Timing a few steps of each different stack.")
        try:
            speeds = calibrate(planned)
        except CannotMeasureError as reason:
            text.say(f"warning: this sweep can't be measured: {reason}.")
    return planned, estimate(planned, speeds)


def run(file: str | Path, scale: str | None, overrides: Overrides) -> Results:
    """Do what is missing. Ctrl-C checkpoints the running stacks, then raises KeyboardInterrupt."""
    planned = Plan(load(file, scale, overrides), Store())
    text.say(opening(planned))
    for data in planned.downloads:
        data.fetch()
    if planned.unknown:
        planned = Plan(planned.space, planned.store)
    store = planned.store = Store(create=True)
    store.announce(planned.sweep)
    store.forgive(set(planned.trials))
    with LiveProgress(planned) as progress:
        tracker = Tracker(store, planned.sweep, progress.warned)
        try:
            if planned.members:
                _train(planned, progress, tracker)
        finally:
            store.rest(planned.sweep.name)
            tracker.close()
    return Results(store, planned.sweep)


def results(name: str) -> Results:
    store = Store()
    return Results(store, store.sweep(name))


def _train(planned: Plan, progress: LiveProgress, tracker: Tracker) -> None:
    from sweeper.execute import cluster

    with tempfile.TemporaryDirectory(prefix="sweeper-") as scratch, cluster.local(planned.slots) as folder:
        from sweeper.execute import tune

        tracker.start()  # only now, so that MLflow and Ray are not imported at once
        dispatcher = Dispatcher(planned, Path(scratch), progress, tracker.changed)
        tune.fit(dispatcher, planned.slots, folder)
    if dispatcher.left:
        raise KeyboardInterrupt
