"""One attempt at a stack, on a worker: from the store, through the trainable, back to the store."""

import sys
import tempfile
import time
import traceback
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from threading import Event
from typing import Any, SupportsFloat

from sweeper.contract.config import Hashing
from sweeper.contract.errors import InputError
from sweeper.contract.secrets import scrub
from sweeper.contract.stack import Stack
from sweeper.contract.trial import Checkpoint, Trial
from sweeper.execute import device
from sweeper.execute.job import Job, News, Task
from sweeper.planning.identity import digest
from sweeper.planning.trainable import describe_error
from sweeper.store.objects import DamagedError
from sweeper.store.records import Failure, Mark, Speed
from sweeper.store.store import Store

PIECE_SECONDS = 0.5  # between chances to stop, to save, and to report progress
CHECKPOINT_SECONDS = 20
CHECKPOINT_SHARE = 0.02  # of the time, at most: slow checkpoints are taken less often


class _Leave(BaseException):
    """Ends a trainable early, through any `except Exception` of its own."""


def open_shared(location: str, driver: str) -> Store:
    """The driver's store, or an error if this node has another by that name."""
    store = Store(location)
    if not store.has_seen(driver):
        raise InputError(
            f"It does not share the store {location}. Set SWEEPER_STORE to a folder that every node mounts,"
            " or to s3://BUCKET/PREFIX."
        )
    return store


class Attempt:
    def __init__(self, job: Job) -> None:
        self.job, self.news = job, News(job.start)
        self.stopping, self._began = Event(), time.monotonic()
        self._trials: list[Trial] = []
        self._latest = {task.spec.id: task.resume for task in job.tasks}

    def run(self) -> None:
        try:
            self.news.fault = "store"
            self._store = open_shared(self.job.store, self.job.driver)
            self.news.fault = None
            with tempfile.TemporaryDirectory(dir=self.job.scratch) as folder:
                stack = self.job.trainable.stack  # imports it, as the configs need
                device.prepare(self.job.slots)
                self._prepare(Path(folder))
                if stack:
                    self._train_stack(stack)
                else:
                    self._train_function()
        except _Leave:
            pass
        except BaseException as error:
            lacking = device.out_of_memory(error, self.job.slots)
            words = str(error) if self.news.fault == "store" else lacking or describe_error(error)
            self.news.fault = "memory" if lacking else self.news.fault
            self.news.failure = Failure(error=scrub(words), traceback=scrub(traceback.format_exc()))
        finally:
            self.news.warnings = self.warnings()
            self._trials = []
            device.release()
            sys.stdout.flush()

    def warnings(self) -> list[str]:
        return [text for trial in self._trials for text in trial.warnings] or self.news.warnings

    def _prepare(self, folder: Path) -> None:
        self._configs = [task.config() for task in self.job.tasks]
        self._bring_inputs(folder)
        for need in {id for task in self.job.tasks for id in task.spec.needs.values()}:
            if (result := self._store.result(need)) is None:
                raise DamagedError(f"The need {need} is gone from the store.")
            self._store.fetch_outputs(result, folder / need)
        for task in self.job.tasks:
            needs = {name: folder / id for name, id in task.spec.needs.items()}
            id = task.spec.id
            trial = _StoredTrial(folder / id, needs, self.job.slots.device, id, attempt=self, task=task)
            trial.outputs.mkdir()
            trial.info |= device.record() | {"stack_size": str(len(self.job.tasks))}
            self._trials.append(trial)

    def _bring_inputs(self, folder: Path) -> None:
        found, copies = Hashing(), dict[str, Path | None]()
        digest(self._configs, found)
        for data in found.inputs:
            data.prepare()
            for file in (file for file in data.files() if not file.is_here()):
                if file.sha256 not in copies:
                    copies[file.sha256] = self._store.fetch_input(file, folder / file.sha256)
                if not (copy := copies[file.sha256]):
                    raise ValueError(f"{file.path} has changed since the sweep was planned.")
                file.move_to(copy)

    def _train_function(self) -> None:
        (task,), (trial,), began = self.job.tasks, self._trials, time.monotonic()
        try:
            returned = self.job.trainable.module.train(self._configs[0], trial)
            if isinstance(returned, Mapping):
                trial.report(returned)
        except _Leave:
            if not trial.diverged:
                raise
        self._finish()
        if not task.resume:
            self.news.speed = Speed(
                step_seconds=time.monotonic() - began, fixed_seconds=0, memory=device.peak()
            )

    def _train_stack(self, kind: type[Stack[Any]]) -> None:
        job, trials, began = self.job, self._trials, time.monotonic()
        stack = kind(self._configs, trials)
        for member, trial in enumerate(trials):
            if checkpoint := trial.restore():
                stack.load(member, checkpoint.state)
        end = job.tasks[0].spec.steps or 0
        stops = sorted({end, *(mark.step for task in job.tasks for mark in task.keeps)})
        step, piece, training = job.start, 1, time.monotonic()
        due = training + CHECKPOINT_SECONDS
        while step < end and not all(trial.diverged for trial in trials):
            before, stop = time.monotonic(), min(step + piece, next(s for s in stops if s > step))
            stack.advance(step, stop)
            now = time.monotonic()
            piece = max(1, min(4 * piece, int((stop - step) * PIECE_SECONDS / max(now - before, 1e-6))))
            step = self.news.step = stop
            leaving = self.stopping.is_set()
            if now >= due or leaving or step in stops:
                for member, (task, trial) in enumerate(zip(job.tasks, trials, strict=True)):
                    if not trial.diverged and (step < end or task.keeps):
                        self.save(task, trial, stack.state(member), step)
                due = now + max(CHECKPOINT_SECONDS, (time.monotonic() - now) / CHECKPOINT_SHARE)
            if leaving and step < end:
                raise _Leave
        training = time.monotonic() - training
        stack.finish()
        self._finish()
        if step == end > job.start:
            self.news.speed = Speed(
                step_seconds=training / (end - job.start) / len(trials),
                fixed_seconds=(time.monotonic() - began - training) / len(trials),
                memory=device.peak(),
                most_members=device.holds(len(trials), job.slots),
            )

    def save(self, task: Task, trial: Trial, state: Any, step: int) -> None:
        mark = Mark(next(key for key, until in task.spec.route if step <= until), step)
        previous, kept = self._latest[trial.id], mark in task.keeps
        if previous == mark:
            self._store.drop(mark)
        self._store.save(mark, trial, state, kept)
        if previous and previous != mark:
            self._store.drop(previous)
        self._latest[trial.id] = mark
        self.news.saved[trial.id] = [*(m for m in task.keeps if m.step < step), mark]

    def restore(self, trial: Trial) -> Checkpoint | None:
        mark = self._latest[trial.id]
        try:
            return self._store.restore(mark, trial) if mark else None
        except DamagedError as error:
            trial.warnings.append(f"{error} Training goes on from an earlier step.")
            self.news.fault = "checkpoint"
            raise _Leave from None

    def _finish(self) -> None:
        seconds = (time.monotonic() - self._began) / len(self._trials)
        for task, trial in zip(self.job.tasks, self._trials, strict=True):
            self._store.finish(task.spec, trial, seconds)
            if latest := self._latest[trial.id]:
                self._store.drop(latest)
            self.news.finished.append(trial.id)


@dataclass(kw_only=True, repr=False)
class _StoredTrial(Trial):
    """A trial whose checkpoints are in the store. A function, which owns its loop, is ended at a report."""

    attempt: Attempt
    task: Task

    def report(self, metrics: Mapping[str, SupportsFloat], step: int | None = None) -> None:
        super().report(metrics, step)
        if self.task.spec.steps is None:
            self.attempt.news.step = self.step
            if self.diverged or self.attempt.stopping.is_set():
                raise _Leave

    def checkpoint(self, state: Any, step: int) -> None:
        self.attempt.save(self.task, self, state, int(step))

    def restore(self) -> Checkpoint | None:
        return self.attempt.restore(self)
