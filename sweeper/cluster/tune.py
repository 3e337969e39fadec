"""Stacks as Ray Tune trials on reused actors."""

import pickle
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.search import Searcher

from sweeper.cluster import session
from sweeper.cluster.actor import StackTrainable
from sweeper.contract.errors import RunError
from sweeper.driver.dispatcher import Dispatcher
from sweeper.host import signals
from sweeper.planning.slots import Slots

CENSUS_SECONDS = 3


class StackSearcher(Searcher, tune.Stopper):
    """Hands out the dispatcher's jobs.

    Tune keeps only one idle actor, and a new one takes seconds to start. So shortly before waiting stacks are
    released, free slots get standby trials, which import the trainable and then give way.
    """

    def __init__(self, dispatcher: Dispatcher, slots: Slots, limit: int | None, home: str | None) -> None:
        super().__init__(metric="training_iteration", mode="max")  # Tune wants one
        self._dispatcher, self._slots, self._limit, self._home = dispatcher, slots, limit, home
        self._jobs: dict[str, list[str]] = {}  # by Tune trial
        self._nodes: dict[str, str] = {}
        self._standby: set[str] = set()
        self._reserved: dict[str, float] = {}  # the share of a slot, by Tune trial
        self._present, self._counted = 0, 0.0
        self.error: Exception | None = None

    def suggest(self, trial_id: str) -> Any:
        with self._guarded():
            if not self.stop_all() and self._dispatcher.left and (config := self._next(trial_id)):
                return config | {"home": self._home}
        # After None, Tune asks again. While it has no trial it does nothing else, and so never asks to stop.
        return None if self._dispatcher.left and not self.stop_all() else Searcher.FINISHED

    def _next(self, trial_id: str) -> dict[str, Any] | None:
        dispatcher, busy = self._dispatcher, len(self._reserved)
        if self._is_full() or dispatcher.measuring:
            return None
        if jobs := dispatcher.shift():
            self._jobs[trial_id] = [job.id for job in jobs]
            return {"jobs": pickle.dumps(jobs)} | self._reserve(trial_id, jobs[0].reservation.share)
        # A standby takes a whole slot, and its actor would serve no job that takes a share.
        if busy < min(self._present, dispatcher.soon_wanted()) and not dispatcher.gpu_shares.sharing:
            self._standby.add(trial_id)
            return {"standby": pickle.dumps(dispatcher.trainable)} | self._reserve(trial_id, 1)
        return None

    def _is_full(self) -> bool:
        """The last request may be for more than was free. It then waits in Ray, and holds back all later ones."""
        if self._limit and len(self._reserved) >= self._limit:
            return True
        slots_taken = round(sum(self._reserved.values()), 6)
        return slots_taken >= max(self._slots.count, self._present)

    def _reserve(self, trial_id: str, share: float) -> dict[str, Any]:
        self._reserved[trial_id] = share
        return {"resources": session.request(self._slots, share)}

    def __call__(self, trial_id: str, result: object) -> bool:
        """Whether a trial should end: a standby, to give way."""
        return trial_id in self._standby and (
            self._dispatcher.has_ready() or not self._dispatcher.soon_wanted()
        )

    def stop_all(self) -> bool:
        """Tune asks at each of its steps. Its trials then checkpoint as they are cleaned up."""
        if time.monotonic() > self._counted + CENSUS_SECONDS:  # nodes join and leave
            self._present, self._counted = self._slots.on(list(session.nodes().values())), time.monotonic()
            if self._home and not self._present:
                self.error = self.error or RunError(
                    "Ray has died on this machine. It may have run out of memory."
                )
        return bool(signals.asked() or self.error or self._dispatcher.gave_up)

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        if "news" in result and trial_id in self._jobs:
            with self._guarded():
                self._nodes[trial_id] = result["node"]
                for job, news in pickle.loads(result["news"]).items():
                    self._dispatcher.hear(job, news)

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        self._standby.discard(trial_id)
        self._reserved.pop(trial_id, None)
        if trial_id in self._jobs:
            self.on_trial_result(trial_id, result or {})
            jobs, node = self._jobs.pop(trial_id), self._nodes.pop(trial_id, None)
            with self._guarded():
                lost = error and node not in session.nodes()  # or it was dead before it took these jobs
                for job in jobs if not self.stop_all() else ():
                    self._dispatcher.end(job, lost)

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        """Tune would take the driver's error for a trial's."""
        try:
            yield
        except Exception as error:
            self.error = self.error or error

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its searcher in case it is restored. It never is: a sweep resumes from the store."""
        return {}


def fit(dispatcher: Dispatcher, slots: Slots, limit: int | None, home: str | None, folder: Path) -> None:
    """Returns when all is done, or when it is asked to stop. `limit` is the most stacks at once."""
    searcher = StackSearcher(dispatcher, slots, limit, home)
    if not searcher.stop_all():
        tune.Tuner(
            tune.with_resources(
                StackTrainable, lambda config: tune.PlacementGroupFactory([config["resources"]])
            ),
            tune_config=tune.TuneConfig(
                search_alg=searcher,
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: str(trial.trial_id),
            ),
            run_config=tune.RunConfig(
                name=folder.name,
                storage_path=str(folder),
                stop=searcher,
                verbose=0,
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()
    if searcher.error:
        raise searcher.error
    if dispatcher.left and not dispatcher.gave_up:  # as after SIGUSR1, which Tune takes for an interrupt
        signals.ask()
