"""The one executor: each job is a Ray Tune trial, on a reused actor."""

import pickle
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from sweeper.cluster import session
from sweeper.cluster.actor import JobTrainable
from sweeper.contract.errors import RunError
from sweeper.host import signals
from sweeper.planning.slots import Slots
from sweeper.scheduler import results
from sweeper.worker.job import Job, JobStatus

COUNT_NODES_SECONDS = 3
IDLE_SECONDS = 120  # that an actor on a cluster is kept for a job to come
REUSED_ACTOR_SECONDS = 2  # that a trial takes at most to answer from a reused actor
NEW_ACTOR_SECONDS = 20  # likewise from a new one, unless it is waiting for resources


class JobSource(Protocol):
    """What the executor needs of the driver's `Dispatcher`."""

    outbox: deque[Job]

    @property
    def is_done(self) -> bool: ...
    @property
    def gave_up(self) -> bool: ...
    @property
    def jobs_to_come(self) -> int: ...
    def tick(self, slots: int) -> None: ...
    def update(self, number: int, status: JobStatus) -> None: ...
    def end(self, number: int, result: results.JobResult) -> None: ...


@dataclass
class TuneTrial:
    job: int | None  # None once that has ended, and for a standby
    resources: dict[str, float]
    needs_new_actor: bool
    suggested_at: float = field(default_factory=time.monotonic)
    node: str | None = None  # once it has answered
    idle_since: float = field(default_factory=time.monotonic)

    @property
    def has_answered(self) -> bool:
        return self.node is not None

    @property
    def is_overdue(self) -> bool:
        """Whether it has taken longer to start than its actor would need."""
        limit = NEW_ACTOR_SECONDS if self.needs_new_actor else REUSED_ACTOR_SECONDS
        return time.monotonic() - self.suggested_at > limit


class JobSearcher(Searcher, tune.Stopper):
    """Suggests the source's jobs to Tune, passes their statuses back, and says when each Tune trial ends.

    Tune keeps only one idle actor, and a new one takes seconds to start. So a Tune trial whose job has ended stays
    open, and holds its actor, until there is a next job for that actor or none is to come. While stacks wait
    for their needs, a free slot gets a standby, which is such a trial from its start.
    """

    def __init__(self, source: JobSource, slots: Slots, is_private: bool) -> None:
        super().__init__(metric="training_iteration", mode="max")  # Tune wants one
        self.error: Exception | None = None
        self._source = source
        self._slots = slots
        self._is_private = is_private
        self._home = str(Path.home()) if is_private else None
        self._trials: dict[str, TuneTrial] = {}
        self._has_free_actor = False  # whether a Tune trial has just ended, and left its actor for the next
        self._slots_present = 0
        self._counted_at = 0.0

    def suggest(self, trial_id: str) -> Any:
        has_free_actor, self._has_free_actor = self._has_free_actor, False
        if not self.stop_all():
            self._tick()
        if self.stop_all() or self._source.is_done:
            return Searcher.FINISHED
        # A job waits for an idle actor's trial to end, which is far quicker than starting another actor.
        jobs_without_actor = len(self._source.outbox) - self._idle_actors()
        if self._source.outbox and (has_free_actor or jobs_without_actor > 0):
            job = self._source.outbox.popleft()
        elif self._wants_standby():
            job = None
        else:
            return None  # Tune asks again
        resources = session.request(self._slots, job.reservation.share if job else 1)
        trial = TuneTrial(job.number if job else None, resources, needs_new_actor=not has_free_actor)
        self._trials[trial_id] = trial
        return {"job": pickle.dumps(job), "resources": resources, "home": self._home}

    def _wants_standby(self) -> bool:
        """Whether to start an actor for a job to come. On a cluster, others may want the slot meanwhile."""
        has_free_slot = len(self._trials) < self._slots.count
        has_whole_slots = self._slots.per_gpu == 1  # an actor serves only the very same request
        is_wanted = not self._source.outbox and self._idle_actors() < self._source.jobs_to_come
        return self._is_private and has_free_slot and has_whole_slots and is_wanted

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        """Take in a Tune trial's result, and return whether that trial should end."""
        trial = self._trials[trial_id]
        trial.node = result["node"]
        if trial.job is not None:
            job, status = trial.job, pickle.loads(result["status"])
            if status.result:
                trial.job = None
                trial.idle_since = time.monotonic()
            with self._keeping_errors():
                self._source.update(job, status)
            self._tick()
        if trial.job is not None or self._keeps_actor(trial):
            return False
        del self._trials[trial_id]
        self._has_free_actor = True
        return True

    def _keeps_actor(self, idle: TuneTrial) -> bool:
        """Whether a Tune trial that has no job should stay open."""
        source = self._source
        starting = [trial for trial in self._trials.values() if not trial.has_answered]
        # One of those may be waiting for the resources that this one holds.
        if any(trial.resources != idle.resources or trial.is_overdue for trial in starting):
            return False
        # Tune would hand it this actor and kill the one that it is starting, so short jobs would never get two.
        if any(trial.needs_new_actor for trial in starting):
            return bool(source.outbox or source.jobs_to_come)
        if source.outbox:
            return False
        may_hold_slot = self._is_private or time.monotonic() - idle.idle_since < IDLE_SECONDS
        return may_hold_slot and self._idle_actors() <= source.jobs_to_come

    def _idle_actors(self) -> int:
        return sum(trial.job is None for trial in self._trials.values())

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        """End the job of a Tune trial whose actor has died."""
        trial = self._trials.pop(trial_id, None)
        if trial and trial.job is not None and not self.stop_all():
            with self._keeping_errors():
                node_is_alive = trial.node in session.nodes()
                self._source.end(trial.job, results.Crashed() if node_is_alive else results.WorkerLost())

    def stop_all(self) -> bool:
        """Whether to end every Tune trial, which then checkpoints as it is cleaned up. Tune asks at each step."""
        return bool(signals.stop_requested() or self.error or self._source.gave_up)

    def _tick(self) -> None:
        with self._keeping_errors():
            if time.monotonic() > self._counted_at + COUNT_NODES_SECONDS:  # nodes join and leave
                self._slots_present = self._slots.capacity(list(session.nodes().values()))
                self._counted_at = time.monotonic()
            if self._is_private and not self._slots_present:
                raise RunError("Ray has died on this machine. It may have run out of memory.")
            self._source.tick(max(self._slots.count, self._slots_present))

    @contextmanager
    def _keeping_errors(self) -> Iterator[None]:
        """Keep the driver's first error for `fit` to raise. Tune would take it for a trial's."""
        try:
            yield
        except Exception as error:
            self.error = self.error or error

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its searcher in case it is restored. It never is: a sweep resumes from the store."""
        return {}


class InOrder(FIFOScheduler):
    def choose_trial_to_run(self, tune_controller: Any) -> None:
        """Prefer no trial, so that Tune starts them in order. Its default reads every past trial at each step."""


def fit(source: JobSource, slots: Slots, folder: Path, is_private: bool) -> tune.ResultGrid | None:
    """Run the source's jobs until all are done, or the driver is asked to stop. It returns Tune's own results."""
    searcher = JobSearcher(source, slots, is_private)
    if searcher.stop_all():
        return None
    grid = tune.Tuner(
        tune.with_resources(JobTrainable, lambda config: tune.PlacementGroupFactory([config["resources"]])),
        tune_config=tune.TuneConfig(
            search_alg=searcher,
            scheduler=InOrder(),  # type: ignore[no-untyped-call]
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
    if not (source.is_done or source.gave_up):  # as after SIGUSR1, which Tune takes for an interrupt
        signals.request_stop()
    return grid
