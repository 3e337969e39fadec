"""What driving a stack has in common with driving a function or a script."""

import os
import time
from collections.abc import Sequence
from threading import Event

from sweeper.search.stopping import StopDecision, decide_stops
from sweeper.worker import device
from sweeper.worker.job import Job, JobStatus
from sweeper.worker.recording import RecordedTrial

CHECKPOINT_SECONDS = float(os.environ.get("SWEEPER_CHECKPOINT_SECONDS") or 20)


class JobLoop:
    def __init__(self, job: Job, trials: Sequence[RecordedTrial], status: JobStatus, stopping: Event) -> None:
        self.job = job
        self.trials = list(trials)  # those that are still training
        self.status = status
        self.stopping = stopping
        self.store = trials[0].store
        self.stops = self.store.stops(job.stop_key or "")
        self.began = time.monotonic()

    @property
    def seconds_each(self) -> float:
        """A member's share of the slot's time."""
        return (time.monotonic() - self.began) / len(self.job.members)

    def stop_decisions(self, step: int) -> dict[str, StopDecision]:
        """Apply the stopping rules at a step. It returns the trials that must stop."""
        decisions, watched = {}, []
        for trial in self.trials:
            if trial.stopper and not trial.diverged:
                watched.append((trial.stopper, trial.curves, step))
                if trial.is_out_of_time and step != trial.spec.steps:
                    decisions[trial.id] = StopDecision(step, "Its time was spent.")
        return decisions | decide_stops(watched, self.stops)

    def check_device(self) -> None:
        """Raise any error that the GPU has met, so that nothing is stored after it, and record the device.

        A caught lack of memory counts on a shared GPU: what the trial did about it depends on its neighbours.
        """
        device.synchronize()
        reservation = self.job.reservation
        is_kept_alone = reservation.measures and not self.status.gpu_memory
        lacked_memory = device.has_lacked_memory() or self.trials[0].script_lacked_memory
        if lacked_memory and reservation.share < 1 and not is_kept_alone:
            raise MemoryError("It went on after running out of memory on a shared GPU.")
        for trial in self.trials:
            trial.info["device"] = device.name()

    def announce_checkpoints(self) -> None:
        """Put the trials' checkpoints in the status, now that the store has them."""
        self.status.checkpoints = tuple(saved for trial in self.trials for saved in trial.saved_checkpoints())
        self.status.saves += 1
