"""How far sweeps have come. It reads no curves, so it is quick however large they are."""

from collections import Counter

from sweeper.analysis.samples import label
from sweeper.analysis.wording import count, printable, table
from sweeper.store.records import Sweep, along
from sweeper.store.store import Store

MAX_LINES = 20


def listing(store: Store) -> str:
    """A table of the store's sweeps, each with its state and its count of finished trials."""
    finished, active = store.finished(), {beat.sweep for beat in store.drivers()}
    rows, failed = [], store.failed()
    for sweep in map(store.sweeps.get, store.sweeps.names()):
        ended = len(_ended(store, sweep, finished))
        failed_count = len(failed & sweep.trials.keys() - finished)
        counts = f"{ended:,} of {len(sweep.trials):,}" + f", and {failed_count:,} failed" * bool(failed_count)
        rows.append((sweep.name, _state(sweep, sweep.name in active, ended), counts))
    return table(("sweep", "state", "trials finished"), rows) if rows else f"{store.location} holds no sweep."


def describe(store: Store, sweep: Sweep) -> str:
    """A sweep's state and counts, then a line for each trial that is running, has failed or has diverged."""
    names = {point.trial: label(point.params) for point in sweep.points}
    finished = _ended(store, sweep, store.finished())
    failed = store.failed()
    running = store.running(sweep.name)
    statuses, lines, resumable = Counter[str](), [], 0
    saved = store.checkpoints.steps() if len(finished) < len(sweep.trials) else {}
    for trial in sweep.trials:
        result = store.ending(trial, sweep.stops_of(trial)) if trial in finished else None
        failure = store.failure(trial) if trial in failed and not result else None
        status = (
            result.status if result else "failed" if failure else "running" if trial in running else "pending"
        )
        statuses[status] += 1
        checkpoints = [] if result else along(sweep.trials[trial].route, lambda key: saved.get(key, ()))
        resumable += bool(checkpoints) and status == "pending"
        if status not in ("done", "stopped", "pending"):
            reached = f"  saved at step {checkpoints[-1].step:,}" if checkpoints else ""
            error = f"  {failure.error}" if failure else reached
            lines.append(f"{status:<9}{trial}  {names.get(trial, 'a need')}{error}")
    active = bool(store.drivers(sweep.name))
    state = _state(sweep, active, len(finished))
    counts = ", ".join(f"{number:,} {status}" for status, number in statuses.items())
    more = [f"... and {len(lines) - MAX_LINES:,} more."] * (len(lines) > MAX_LINES)
    head = f"{sweep.name} is {state}. {count(len(sweep.trials), 'trial')}: {counts}."
    head += f" Of the pending, {resumable:,} will go on from a checkpoint." * bool(resumable)
    return printable("\n".join([head, *sorted(lines)[:MAX_LINES], *more]))


def _ended(store: Store, sweep: Sweep, finished: set[str]) -> set[str]:
    """The sweep's trials that have finished, or that its rules have stopped."""
    stopped = store.stops(sweep.stop_key).trials() - sweep.needed if sweep.stop_key else set()
    return (finished | stopped) & sweep.trials.keys()


def _state(sweep: Sweep, active: bool, ended: int) -> str:
    if active:
        return "running"
    return "finished" if ended == len(sweep.trials) and not sweep.unproposed else "unfinished"
