"""How far sweeps have come. It reads no curves, so it is quick however large they are."""

from collections import Counter

from sweeper.analysis.samples import label
from sweeper.analysis.wording import count, printable, table
from sweeper.store.records import Sweep, along
from sweeper.store.store import Store

MAX_LINES = 20


def listing(store: Store) -> str:
    """A table of the store's sweeps, each with its state and its count of finished trials."""
    finished = store.finished()
    active = {beat.sweep for beat in store.drivers()}
    failed = store.failed()
    rows = []
    for sweep in map(store.sweeps.get, store.sweeps.names()):
        ended = len(_ended(store, sweep, finished))
        counts = f"{ended:,} of {len(sweep.trials):,}"
        if failed_count := len((failed & sweep.trials.keys()) - finished):
            counts += f", and {failed_count:,} failed"
        rows.append((sweep.name, _state(sweep, sweep.name in active, ended), counts))
    return table(("sweep", "state", "trials finished"), rows) if rows else f"{store.location} holds no sweep."


def describe(store: Store, sweep: Sweep) -> str:
    """A sweep's state and counts, then a line for each trial that is running, has failed or has diverged."""
    names = {point.trial: label(point.params) for point in sweep.points}
    finished = _ended(store, sweep, store.finished())
    failed = store.failed()
    running = store.running(sweep.name)
    statuses: Counter[str] = Counter()
    lines = []
    resumable = 0
    saved = store.checkpoints.steps() if len(finished) < len(sweep.trials) else {}
    for trial in sweep.trials:
        result = store.ending(trial, sweep.stops_of(trial)) if trial in finished else None
        failure = store.failure(trial) if trial in failed and not result else None
        if result:
            status: str = result.status
        elif failure:
            status = "failed"
        elif trial in running:
            status = "running"
        else:
            status = "pending"
        statuses[status] += 1
        checkpoints = [] if result else along(sweep.trials[trial].route, lambda key: saved.get(key, ()))
        if checkpoints and status == "pending":
            resumable += 1
        if status not in ("done", "stopped", "pending"):
            line = f"{status:<9}{trial}  {names.get(trial, 'a need')}"
            if failure:
                line += f"  {failure.error}"
            elif checkpoints:
                line += f"  saved at step {checkpoints[-1].step:,}"
            lines.append(line)
    active = bool(store.drivers(sweep.name))
    state = _state(sweep, active, len(finished))
    counts = ", ".join(f"{number:,} {status}" for status, number in statuses.items())
    head = f"{sweep.name} is {state}. {count(len(sweep.trials), 'trial')}: {counts}."
    if resumable:
        head += f" Of the pending, {resumable:,} will go on from a checkpoint."
    shown = sorted(lines)[:MAX_LINES]
    if len(lines) > MAX_LINES:
        shown.append(f"... and {len(lines) - MAX_LINES:,} more.")
    return printable("\n".join([head, *shown]))


def _ended(store: Store, sweep: Sweep, finished: set[str]) -> set[str]:
    """The sweep's trials that have finished, or that its rules have stopped."""
    stopped = store.stops(sweep.stop_key).trials() - sweep.needed if sweep.stop_key else set()
    return (finished | stopped) & sweep.trials.keys()


def _state(sweep: Sweep, active: bool, ended: int) -> str:
    if active:
        return "running"
    return "finished" if ended == len(sweep.trials) and not sweep.unproposed else "unfinished"
