"""Driving a function or a script. It owns its loop, so it is checkpointed and stopped from within its reports."""

import shutil
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from sweeper.planning.history import steps_to_keep
from sweeper.scheduler import results
from sweeper.search.stopping import StopDecision
from sweeper.store import codec, contents
from sweeper.store.records import Speed
from sweeper.worker import device
from sweeper.worker.loop import CHECKPOINT_SECONDS, JobLoop
from sweeper.worker.recording import RecordedTrial, StopTraining


class FunctionLoop(JobLoop):
    def run(self, train: Callable[[RecordedTrial], object]) -> results.JobResult:
        (trial,) = self.trials
        self._trial = trial
        self._decision: StopDecision | None = None
        self._reached_until = False
        self._progress_due = self.began + CHECKPOINT_SECONDS
        trial.on_report = self._on_report
        trial.on_checkpoint = self._on_checkpoint
        try:
            returned = train(trial)
            if isinstance(returned, Mapping):
                trial.report(returned)
        except StopTraining:
            if not self._is_over:
                raise
        except Exception:
            self._save_progress()
            raise
        self.check_device()
        return self._finish()

    @property
    def _is_over(self) -> bool:
        """Whether the trial has trained for as long as this job wants."""
        return self._trial.diverged or self._decision is not None or self._reached_until

    def _finish(self) -> results.JobResult:
        trial = self._trial
        if self._decision:
            trial.stop(self._decision, self.stops, self.seconds_each, overshot=False)
        elif (
            not trial.diverged or trial.member.replay
        ):  # a diverged result is never replayed, but a done one is
            self._record_skipped_steps()
        if self.job.until is not None and (self._reached_until or trial.member.replay):
            return results.Paused()
        with self.store.commits.transaction():
            self.store.save_progress(trial.id, None)
            if not self._decision:
                trial.finish(self.seconds_each)
        self.status.finished += (trial.id,)
        if trial.member.resume or self._decision:
            return results.Completed()
        return results.Completed(Speed(step_seconds=self.seconds_each, fixed_seconds=0, memory=device.peak()))

    def _on_report(self) -> None:
        trial, until = self._trial, self.job.until
        self.status.steps_trained += max(0, trial.step - self.status.step)
        self.status.step = trial.step
        # A report at `until` itself is not the end, since its checkpoint may follow.
        self._reached_until = until is not None and trial.step > until
        if trial.stopper and not self._decision:
            self._decision = self.stop_decisions(trial.step).get(trial.id)
        if self._is_over or self.stopping.is_set():
            raise StopTraining
        if time.monotonic() > self._progress_due:
            self._save_progress()

    def _save_progress(self) -> None:
        """Store the curves of a trial that takes no checkpoints, or MLflow would see nothing until its end."""
        trial = self._trial
        if trial.curves and not (trial.latest_checkpoint or trial.member.replay):
            self.store.save_progress(trial.id, trial)
            self.status.saves += 1
        self._progress_due = time.monotonic() + CHECKPOINT_SECONDS

    def _on_checkpoint(self, state: Any, step: int) -> None:
        trial = self._trial

        def export(folder: Path) -> None:
            shutil.copytree(trial.outputs, folder, dirs_exist_ok=True)
            (folder / contents.STATE).write_bytes(codec.encode_state(state))

        self.check_device()
        is_kept = step in steps_to_keep(trial.member.history, step)
        if is_kept:
            trial.keep_weights(step, export, lambda: state)
        trial.save(state, step, anchor=is_kept)
        self.announce_checkpoints()
        if self.job.until is not None and step >= self.job.until:
            self._reached_until = True
            raise StopTraining

    def _record_skipped_steps(self) -> None:
        """Record the kept steps that it passed with no checkpoint, so that no later run replays it for them."""
        trial = self._trial
        passed = trial.missing_steps(trial.step if self.job.until is None else self.job.until)
        for step in passed:
            self.store.history.keep(trial.spec, step, trial, None)
        if skipped := [step for step in passed if step]:
            trial.warnings.append(
                f"It takes no checkpoint at step {skipped[0]:,}, so no weights are kept there."
            )
