"""A thread that keeps MLflow up to date, so that training never waits for it."""

import time
from collections.abc import Callable
from pathlib import Path
from threading import Condition, Thread
from typing import TYPE_CHECKING

from sweeper.analysis.results import Results, with_earlier
from sweeper.contract.secrets import scrub
from sweeper.host import signals
from sweeper.planning.identity import digest
from sweeper.store.lease import DriverLease
from sweeper.store.objects import DamagedError
from sweeper.store.records import Links, Sweep
from sweeper.store.store import Store
from sweeper.tracking.location import address, configure_environment, tracking_uri

if TYPE_CHECKING:
    from sweeper.tracking.view import View

SYNC_INTERVAL_SECONDS = 1  # between rounds of syncing, so that a short trial is written once
RETRY_SECONDS = 10
STALL_TIMEOUT_SECONDS = 30  # at the end, for MLflow to take one more trial
INTERRUPT_GRACE_SECONDS = 1.5


class Tracker:
    """Copies a sweep's trials from the store to MLflow as they change."""

    def __init__(self, store: Store, sweep: Sweep, lease: DriverLease, warn: Callable[[str], None]) -> None:
        self._store = store
        self._sweep = sweep
        self._lease = lease
        self._warn = warn
        self._uri = tracking_uri()
        self._claim_name = f"mlflow-{digest(sweep.name)}"
        configure_environment()  # now, as what is set while Ray runs is undone with it
        self._stale = dict.fromkeys(sweep.trials)
        self._running: set[str] = set()
        self._closing = False
        self._given_up = False
        self._synced_count = 0
        self._wake = Condition()
        self._view: View | None = None
        self._thread = Thread(target=self._work, daemon=True)

    def start(self) -> None:
        if not self._thread.ident:
            self._thread.start()

    def update_sweep(self, sweep: Sweep) -> None:
        """Track a newer version of the sweep, since a search adds points as it goes."""
        with self._wake:
            self._stale |= {trial: None for trial in sweep.trials if trial not in self._sweep.trials}
            self._sweep = sweep
            self._wake.notify()

    def changed(self, trial: str, status: str) -> None:
        """Note a trial's new status, and queue the trial to be synced."""
        with self._wake:
            if status == "running":
                self._running.add(trial)
            else:
                self._running.discard(trial)
            self._stale[trial] = None
            self._wake.notify()

    def close(self) -> None:
        """Sync what is left, and warn if MLflow is still behind."""
        with self._wake:
            self._stale = dict.fromkeys(self._running) | self._stale
            self._running.clear()
            self._closing = True
            self._wake.notify()
        if self._view or not signals.stop_requested():
            self.start()
            self._wait_for_thread()
        if self._thread.is_alive() or self._stale:
            self._warn(
                "MLflow is behind. Nothing is lost: run the sweep again, and it catches up from the store."
            )
        self._given_up = True

    def _wait_for_thread(self) -> None:
        """Wait for as long as MLflow keeps taking trials. After Ctrl-C, only for a moment."""
        synced_count = self._synced_count
        last_progress = time.monotonic()
        while self._thread.is_alive():
            self._thread.join(0.1)
            if signals.stop_requested():
                self._thread.join(INTERRUPT_GRACE_SECONDS)
            if synced_count < self._synced_count:
                synced_count = self._synced_count
                last_progress = time.monotonic()
            if signals.stop_requested() or time.monotonic() > last_progress + STALL_TIMEOUT_SECONDS:
                return

    def attach(self, folder: Path, files: list[Path], state: str) -> None:
        """Log the report, once the thread has closed with MLflow up to date."""
        if self._view and not self._thread.is_alive():
            try:
                self._view.attach(folder, files, state)
            except Exception as error:
                self._warn_of(error)

    def _work(self) -> None:
        """The thread's loop: sync the stale trials in rounds, until the tracker is closed."""
        while not self._given_up:
            with self._wake:
                self._wake.wait_for(lambda: self._stale or self._closing)
                if not self._stale:
                    return
                last_try = self._closing
            pause = SYNC_INTERVAL_SECONDS
            try:
                self._sync_stale()
            except Exception as error:
                self._view = None  # what it knew of MLflow may no longer hold
                pause = RETRY_SECONDS
                self._warn_of(error)
                if last_try:
                    return
            with self._wake:
                self._wake.wait_for(lambda: self._closing, pause)

    def _sync_stale(self) -> None:
        """Sync the trials that are stale now.

        Drivers of one sweep take turns, so no two make a run for one trial.
        """
        from sweeper.tracking.view import View

        if not self._lease.claim(self._claim_name):
            self._synced_count += 1  # the other is making progress for both
            time.sleep(0.2)
            return
        try:
            name = self._sweep.name
            links = self._store.sweeps.find(Links, name)
            if not (self._view and links and links.writer == self._lease.id):
                self._store.sweeps.put(name, (links or Links()).model_copy(update={"writer": self._lease.id}))
                self._view = View(self._uri, self._sweep)
                self._sync_earlier_points(self._view)
            view = self._view
            for _ in range(len(self._stale)):
                self._sync_next(view)
            self._store.sweeps.put(name, view.links(self._sweep.trials, address(), self._lease.id))
        finally:
            self._lease.release(self._claim_name)

    def _sync_next(self, view: "View") -> None:
        """Sync the trial that has been stale for longest. If that fails, it is queued again."""
        with self._wake:
            trial = next(iter(self._stale))
            del self._stale[trial]
            sweep = self._sweep
            running = {trial} & self._running
        try:
            if trial in sweep.trials and not self._given_up:
                view.sync(trial, Results(self._store, sweep, running))
        except DamagedError:
            pass  # the driver has it trained again
        except Exception:
            with self._wake:
                self._stale[trial] = None
            raise
        self._synced_count += 1

    def _sync_earlier_points(self, view: "View") -> None:
        """Sync the trials of the sweep's earlier points that MLflow lacks, or was left showing as running."""
        behind = [id for id in self._store.sweeps.earlier(self._sweep) if view.is_behind(id)]
        earlier = Results(self._store, with_earlier(self._store, self._sweep, behind), ())
        for trial in behind:
            if trial in earlier.sweep.trials:
                view.sync(trial, earlier)
            elif trial not in self._store.running(self._sweep.name):
                view.abandon(trial)
            self._synced_count += 1

    def _warn_of(self, error: Exception) -> None:
        self._warn(scrub(f"MLflow can't be written to: {str(error).strip()[:200]}"))
