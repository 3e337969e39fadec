"""Driving a trainable: a stack piece by piece, or a function or a script from within its reports."""

import os
import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from threading import Event
from typing import Any

from sweeper.contract.stack import Stack
from sweeper.planning.history import anchors, wanted
from sweeper.search.stopping import StopDecision, judge
from sweeper.store import codec, contents
from sweeper.store.records import Speed
from sweeper.worker import device
from sweeper.worker.job import Job, JobStatus
from sweeper.worker.recording import RecordedTrial, StopTraining

PIECE_SECONDS = 0.5  # between chances to stop, to save, and to report progress
CHECKPOINT_SECONDS = float(os.environ.get("SWEEPER_CHECKPOINT_SECONDS") or 20)
CHECKPOINT_SHARE = 0.02  # of the time, at most: slow checkpoints are taken less often


class Loop:
    def __init__(self, job: Job, trials: Sequence[RecordedTrial], news: JobStatus, stopping: Event) -> None:
        self.job, self.trials, self.news, self.stopping = job, list(trials), news, stopping
        self.began, self._refused_before = time.monotonic(), device.refused_allocations()
        self._stops = trials[0].store.stops(job.stop_key or "")
        self._together = trials[0].store.commits.together

    def halts(self, step: int) -> dict[str, StopDecision]:
        live = [trial for trial in self.trials if trial.watch and not trial.diverged]
        late = {t.id: halt for t in live if step != t.task.spec.steps and (halt := t.overtime(step))}
        return late | judge([(t.watch, t.curves, step) for t in live if t.watch], self._stops)

    def check_device(self) -> None:
        """Raise any error that the GPU has met, so that nothing is stored after it, and record the device.

        A caught lack of memory counts on a shared GPU: what the trial did about it depends on its neighbours.
        """
        device.synchronize()
        refused = device.refused_allocations() > self._refused_before or self.trials[0].script_lacked_memory
        if refused and self.job.may_have_neighbours(self.news):
            raise MemoryError("It went on after running out of memory on a shared GPU.")
        for trial in self.trials:
            trial.info["device"] = device.name()

    def stop(self, trial: RecordedTrial, halt: StopDecision, overshot: bool) -> None:
        trial.stop(halt, self._stops, self.seconds, overshot)

    @property
    def seconds(self) -> float:
        """A member's share of the slot's time."""
        return (time.monotonic() - self.began) / len(self.job.tasks)


class StackLoop(Loop):
    """The steps at which it judges and regroups depend on no timing, so neither do its results."""

    def run(self, kind: type[Stack[Any]], configs: Sequence[Any]) -> None:
        job, steps = self.job, self.job.tasks[0].spec.steps or 0
        self._stack = kind(configs, self.trials)
        self.check_device()
        for member, trial in enumerate(self.trials):
            if checkpoint := trial.restore():
                self._stack.load(member, checkpoint.state)
        self._missing = {trial.id: set(trial.missing(steps)) for trial in self.trials}
        self._anchors = {t.id: anchors(wanted(t.task.history, steps), steps) for t in self.trials}
        period = next(iter(kind.periods(configs[0])), None)
        checks = {step for trial in self.trials if trial.watch for step in trial.watch.checks(period)}
        end = steps if job.until is None else job.until
        marks = {mark.step for task in job.tasks for mark in task.keeps}
        halts = iter(
            sorted(s for s in {end, *marks, *checks}.union(*self._missing.values()) if s > job.start)
        )
        step, piece, training = job.start, 1, time.monotonic()
        due, halt = training + CHECKPOINT_SECONDS, step
        self._keep(step)
        while step < end and not all(trial.diverged for trial in self.trials):
            if step in checks or any(trial.overtime(step) for trial in self.trials):
                self._regroup(step)
                if not self.trials:
                    return
            halt = next(halts) if halt == step else halt
            before, stop = time.monotonic(), min(step + piece, halt)
            self._stack.advance(step, stop)
            self.check_device()
            now = time.monotonic()
            piece = max(1, min(4 * piece, int((stop - step) * PIECE_SECONDS / max(now - before, 1e-6))))
            self.news.steps += (stop - step) * len(self.trials)
            step, self.news.step, self.trials[0].heard = stop, stop, now
            self._keep(step)
            leaving = self.stopping.is_set()
            if now >= due or leaving or step in marks or step == end:
                self._save(step)
                due = now + max(CHECKPOINT_SECONDS, (time.monotonic() - now) / CHECKPOINT_SHARE)
            if leaving and step < end:
                raise StopTraining
        if job.until is None or step < end:
            self._finish(step, time.monotonic() - training)
        else:
            self.news.paused = True

    def _save(self, step: int) -> None:
        """All members at once, so that the stack can always resume as it is."""
        with self._together():
            for member, trial in enumerate(self.trials):
                if step != trial.task.spec.steps or trial.task.keeps:
                    trial.save(self._stack.state(member), step)
        for trial in self.trials:
            trial.announce()

    def _keep(self, step: int) -> None:
        for member, trial in enumerate(self.trials):
            if step in self._missing[trial.id] and not trial.diverged:
                if step in self._anchors[trial.id]:
                    trial.save(self._stack.state(member), step, anchor=True)
                trial.keep(step, partial(self._stack.export, member), partial(self._stack.state, member))

    def _regroup(self, step: int) -> None:
        """Stop those that are due, and go on with a stack of the rest."""
        if not (halts := self.halts(step)):
            return
        gone = [trial.id for trial in self.trials if trial.id in halts or trial.diverged]
        with self._together():
            for member, trial in enumerate(self.trials):
                if trial.diverged:
                    trial.finish(self.seconds)
                    continue
                trial.save(self._stack.state(member), step)  # a sweep without the rule goes on from here
                if trial.id in halts:
                    self._stack.export(member, trial.outputs)
                    trial.info["trained_to"] = str(step)
                    self.stop(trial, halts[trial.id], overshot=True)
        self.news.finished += gone
        rest = [member for member, trial in enumerate(self.trials) if trial.id not in gone]
        if self.job.regroups and 0 < len(rest) <= len(self.job.tasks) / 2:
            self.news.paused, rest = True, []
        kind, configs = type(self._stack), [self._stack.configs[member] for member in rest]
        states = [codec.decode_state(codec.encode_state(self._stack.state(member))) for member in rest]
        self.trials = [self.trials[member] for member in rest]
        del self._stack
        device.release()
        if rest:
            self._stack = kind(configs, self.trials)
            for member, state in enumerate(states):
                self._stack.load(member, state)

    def _finish(self, step: int, training: float) -> None:
        job, halts = self.job, self.halts(step)
        self._stack.finish()
        self.check_device()
        with self._together():
            for trial in self.trials:
                if trial.id in halts:  # since the last check. It is finished for other sweeps
                    self.stop(trial, halts[trial.id], overshot=True)
                trial.finish(self.seconds)
        self.news.finished += [trial.id for trial in self.trials]
        if step == job.tasks[0].spec.steps and step > job.start and len(self.trials) == len(job.tasks):
            self.news.speed = Speed(
                step_seconds=training / (step - job.start) / len(job.tasks),
                fixed_seconds=self.seconds - training / len(job.tasks),
                memory=device.peak(),
                most_members=device.holds(len(job.tasks), job.slots),
            )


class FunctionLoop(Loop):
    def run(self, train: Callable[[RecordedTrial], object]) -> None:
        (trial,), self._over = self.trials, False
        self._halt: StopDecision | None = None
        self._due = self.began + CHECKPOINT_SECONDS
        trial.reported, trial.checkpointed = self._reported, self._checkpointed
        try:
            if isinstance(returned := train(trial), Mapping):
                trial.report(returned)
        except StopTraining:
            if not (trial.diverged or self._halt or self._over):
                raise
        except Exception:
            self._show(trial)
            raise
        self.check_device()
        if self._halt:
            self.stop(trial, self._halt, overshot=False)
        elif not trial.diverged or trial.task.replay:
            self._account(trial)
        if self.job.until is not None and (self._over or trial.task.replay):
            self.news.paused = True
            return
        with self._together():
            trial.store.save_progress(trial.id, None)
            if not self._halt:
                trial.finish(self.seconds)
        self.news.finished.append(trial.id)
        if not (trial.task.resume or self._halt):
            self.news.speed = Speed(step_seconds=self.seconds, fixed_seconds=0, memory=device.peak())

    def _reported(self) -> None:
        trial, news, until = self.trials[0], self.news, self.job.until
        news.steps, news.step = news.steps + max(0, trial.step - news.step), trial.step
        self._over = until is not None and trial.step > until
        self._halt = self._halt or (self.halts(trial.step).get(trial.id) if trial.watch else None)
        if trial.diverged or self._halt or self._over or self.stopping.is_set():
            raise StopTraining
        if time.monotonic() > self._due:
            self._show(trial)

    def _show(self, trial: RecordedTrial) -> None:
        """Without checkpoints, MLflow would see nothing of a trial until its end."""
        if trial.curves and not (trial.latest or trial.task.replay):
            trial.store.save_progress(trial.id, trial)
            self.news.saved[trial.id] = [trial.task.spec.mark(trial.step)]
        self._due = time.monotonic() + CHECKPOINT_SECONDS

    def _checkpointed(self, state: Any, step: int) -> None:
        self.check_device()
        trial = self.trials[0]
        kept = step in wanted(trial.task.history, step)

        def export(folder: Path) -> None:
            shutil.copytree(trial.outputs, folder, dirs_exist_ok=True)
            (folder / contents.STATE).write_bytes(codec.encode_state(state))

        if kept:
            trial.keep(step, export, lambda: state)
        trial.save(state, step, anchor=kept)
        trial.announce()
        if self.job.until is not None and step >= self.job.until:
            self._over = True
            raise StopTraining

    def _account(self, trial: RecordedTrial) -> None:
        """Note the steps that it passed with no checkpoint, so that no later run replays it for them."""
        passed = trial.missing(trial.step if self.job.until is None else self.job.until)
        for step in passed:
            trial.store.history.keep(trial.task.spec, step, trial, None)
        if skipped := [step for step in passed if step]:
            trial.warnings.append(
                f"It takes no checkpoint at step {skipped[0]:,}, so no weights are kept there."
            )
