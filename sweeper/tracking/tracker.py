"""A thread that keeps MLflow up to date, so that training never waits for it."""

import time
from collections.abc import Callable
from pathlib import Path
from threading import Condition, Thread
from typing import TYPE_CHECKING

from sweeper.answer.results import Results
from sweeper.contract.secrets import scrub
from sweeper.store.records import Sweep
from sweeper.store.store import Store
from sweeper.tracking.location import address, quieten, tracking_uri

if TYPE_CHECKING:
    from sweeper.tracking.view import View

RETRY_SECONDS = 10
PATIENCE_SECONDS = 30  # at the end, for MLflow to take one more trial


class Tracker:
    def __init__(self, store: Store, sweep: Sweep, warn: Callable[[str], None]) -> None:
        self._store, self._sweep, self._warn, self._uri = store, sweep, warn, tracking_uri()
        quieten()  # now, as what is set while Ray runs is undone with it
        self._stale = dict.fromkeys(sweep.trials)
        self._running: set[str] = set()
        self._closing, self._shown, self._links_due = False, 0, 0.0
        self._wake = Condition()
        self._view: View | None = None
        self._thread = Thread(target=self._work, daemon=True)

    def start(self) -> None:
        if not self._thread.ident:
            self._thread.start()

    def follow(self, sweep: Sweep) -> None:
        """A search adds points as it goes."""
        with self._wake:
            self._stale |= {trial: None for trial in sweep.trials if trial not in self._sweep.trials}
            self._sweep = sweep
            self._wake.notify()

    def changed(self, trial: str, status: str) -> None:
        with self._wake:
            (self._running.add if status == "running" else self._running.discard)(trial)
            self._stale[trial] = None
            self._wake.notify()

    def close(self) -> None:
        """Wait for as long as MLflow keeps taking trials."""
        with self._wake:
            self._stale |= dict.fromkeys(self._running)
            self._running.clear()
            self._closing = True
            self._wake.notify()
        self.start()
        shown = -1
        while self._thread.is_alive() and shown < self._shown:
            shown = self._shown
            self._thread.join(PATIENCE_SECONDS)
        if self._thread.is_alive() or self._stale:
            self._warn(
                "MLflow is behind. Nothing is lost: run the sweep again, and it catches up from the store."
            )
        elif self._view:
            self._note_links(self._view)

    def attach(self, folder: Path, files: list[Path], state: str) -> None:
        """Log the report, once the thread has closed with MLflow up to date."""
        if self._view and not self._thread.is_alive():
            try:
                self._view.attach(folder, files, state)
            except Exception as error:
                self._complain(error)

    def _work(self) -> None:
        while True:
            with self._wake:
                self._wake.wait_for(lambda: self._stale or self._closing)
                if not self._stale:
                    return
                trial, last_try = next(iter(self._stale)), self._closing
                del self._stale[trial]
                running = {trial} & self._running
            try:
                self._show(trial, running)
            except Exception as error:
                self._view = None  # what it knew of MLflow may no longer hold
                self._complain(error)
                with self._wake:
                    self._stale[trial] = None
                    if last_try:
                        return
                    self._wake.wait_for(lambda: self._closing, RETRY_SECONDS)

    def _show(self, trial: str, running: set[str]) -> None:
        from sweeper.tracking.view import View

        sweep = self._sweep
        self._view = self._view or View(self._uri, sweep)
        if trial in sweep.trials:
            self._view.show(trial, Results(self._store, sweep, running))
        self._shown += 1
        if not self._stale and time.monotonic() > self._links_due:
            self._note_links(self._view)

    def _note_links(self, view: "View") -> None:
        self._store.note_links(self._sweep.name, view.links(self._sweep.trials, address()))
        self._links_due = time.monotonic() + RETRY_SECONDS

    def _complain(self, error: Exception) -> None:
        self._warn(scrub(f"MLflow can't be written to: {str(error).strip()[:200]}"))
