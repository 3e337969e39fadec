"""One attempt at a stack, on a worker: from the store, through the trainable, back to the store."""

import errno
import math
import os
import sys
import time
import traceback
from functools import partial
from pathlib import Path
from threading import Event
from typing import Any

from sweeper.contract import reporting
from sweeper.contract.config import Hashing
from sweeper.contract.errors import FastPathError, InputError, RunError
from sweeper.contract.secrets import scrub
from sweeper.contract.steps import Steps
from sweeper.host import scratch
from sweeper.planning.identity import digest
from sweeper.planning.snapshot import overlooked
from sweeper.planning.trainable import describe_error, load_weights
from sweeper.store.objects import DamagedError
from sweeper.store.records import Commit, Failure
from sweeper.store.settings import StepSet
from sweeper.store.store import Store
from sweeper.worker import device, script_process
from sweeper.worker.gpu_meter import GpuMeter
from sweeper.worker.job import Job, JobStatus, Task
from sweeper.worker.loops import FunctionLoop, StackLoop
from sweeper.worker.recording import RecordedTrial, StopTraining

# A job's GPU memory is measured until it ends, or for so long after its first report, or for so long in all.
SETTLE_SECONDS, MAX_MEASURING_SECONDS = 10, 60


def open_shared(location: str, driver: str, patient: bool = False) -> Store:
    """The driver's store, or an error if this node has another by that name."""
    store = Store(location, patient=patient)
    if not store.has_seen(driver):
        raise InputError(
            f"It does not share the store {location}. Set SWEEPER_STORE to a folder that every node mounts,"
            " or to s3://BUCKET/PREFIX."
        )
    return store


def _is_full(error: BaseException) -> bool:
    """Libraries wrap the system's error in their own. No trial is to blame for it."""
    return any(os.strerror(number).lower() in str(error).lower() for number in (errno.ENOSPC, errno.EDQUOT))


class Attempt:
    def __init__(self, job: Job) -> None:
        self.job, self.news, self.stopping = job, JobStatus(job.start), Event()
        self._trials: list[RecordedTrial] = []
        self._meter: GpuMeter | None = None
        self._measured_by = math.inf  # the time at which its measurement ends

    def run(self) -> None:
        began = time.monotonic()
        try:
            self.news.fault = "store"
            self._store = open_shared(self.job.store, self.job.driver, patient=True)
            self._store.commits.writer, self.news.fault = self.job.writer, None
            with scratch.folder(self.job.scratch) as folder:
                self._folder, self._store.commits.vouch = folder, self._vouch
                self._train()
        except StopTraining:
            pass
        except script_process.ScriptError as error:
            self.news.failure = Failure(error=scrub(str(error)), traceback=scrub(error.output))
        except DamagedError as damage:  # of a need
            self.news.fault = "need" if self._store.set_aside(damage) else None
            self.news.failure = Failure(error=scrub(str(damage)))
        except BaseException as error:
            self._fail(error)
        else:
            self._sample_gpu(last=True)
        finally:
            self.news.warnings, self.news.seconds = self.warnings(), time.monotonic() - began
            self._trials = []
            self._release_gpu()
            sys.stdout.flush()

    def _fail(self, error: BaseException) -> None:
        """Put an error in the news, with what the driver can do about it."""
        if isinstance(error, RunError) or _is_full(error):
            self.news.fault = "store"
        words = str(error) if self.news.fault == "store" else describe_error(error)
        self.news.broke_gpu = device.is_cuda_error(error)
        if isinstance(error, FastPathError):
            self.news.fault, words = "fast path", f"{error} {describe_error(error.__cause__ or error)}"
        elif not self.news.broke_gpu and (lacking := device.out_of_memory(error, self.job.slots)):
            self.news.fault, words = "memory", lacking
        self.news.failure = Failure(error=scrub(words), traceback=scrub(traceback.format_exc()))

    def _release_gpu(self) -> None:
        if self.news.broke_gpu:
            return
        try:
            device.synchronize()
            device.release()
        except Exception:  # the trainable has caught a CUDA error, or raised another error in its place
            self.news.broke_gpu = True

    def watch_gpu(self) -> None:
        """Read the GPU's memory, if the job is being measured. The news has it once training is under way."""
        trials, now = self._trials, time.monotonic()
        if trials:
            self._measured_by = min(self._measured_by, trials[0].began + MAX_MEASURING_SECONDS)
        if any(trial.curves for trial in trials):
            self._measured_by = min(self._measured_by, now + SETTLE_SECONDS)
        self._sample_gpu(last=now > self._measured_by)

    def _sample_gpu(self, last: bool) -> None:
        """After the `last` sample other jobs may join the GPU, so it is read no more."""
        if self._meter and not self.news.gpu_memory:
            self._meter.sample()
            if last:
                self.news.gpu_memory = self._meter.memory

    def _vouch(self) -> None:
        """A worker may outlive its driver by a moment, and their folders are then being cleared away."""
        if not scratch.is_whole(self._folder):
            raise RunError(f"A worker's temporary folder was removed: {self._folder}")

    @property
    def training(self) -> bool:
        return bool(self._trials)

    def silence(self) -> float:
        """Seconds since its last sign of life. Fetching what it needs does not count."""
        return time.monotonic() - max((trial.heard for trial in self._trials), default=time.monotonic())

    def warnings(self) -> list[str]:
        return list({text: None for trial in self._trials for text in trial.warnings}) or self.news.warnings

    def _train(self) -> None:
        self._meter = GpuMeter() if self.job.reservation.measures else None
        trainable = self.job.trainable
        stack = trainable.stack  # imports it, as the configs need
        device.prepare(self.job.slots)
        configs = [task.config() for task in self.job.tasks]
        written = {name: file.path for name, file in self.job.tasks[0].files.items()}
        self._bring_inputs(configs)
        self._trials = [self._trial(task) for task in self.job.tasks]
        parts = (self.job, self._trials, self.news, self.stopping)
        if stack:
            StackLoop(*parts).run(stack, configs)
        elif trainable.script:
            FunctionLoop(*parts).run(partial(script_process.run, trainable.script, configs[0], written))
        else:
            with reporting.to(self._trials[0]):
                FunctionLoop(*parts).run(partial(self._call, configs[0]))

    def _call(self, config: Any, trial: RecordedTrial) -> object:
        trainable = self.job.trainable
        try:
            return trainable.module.train(config, trial)
        finally:
            if trainable.snapshot and not trainable.versioned_file:
                for path in overlooked(trainable.snapshot.root, len(sys.modules)):
                    if not any(map(path.is_relative_to, trial.inputs.values())):
                        trial.warnings.append(
                            f"An edit to {path.name} would go unnoticed. List it under `inputs:`."
                        )

    def _trial(self, task: Task) -> RecordedTrial:
        spec, job = task.spec, self.job
        trial = RecordedTrial(
            outputs=self._folder / spec.id,
            device=job.slots.device,
            id=spec.id,
            inputs={name: file.path for name, file in task.files.items()},
            configs={name: job.needs[id][0].config for name, id in spec.needs.items()},
            loaders={name: partial(load_weights, job.needs[id][1]) for name, id in spec.needs.items()},
            info=device.record() | {"stack_size": str(len(job.tasks))},
            fast_paths=job.fast_paths,
            task=task,
            store=self._store,
            news=self.news,
            latest=task.resume,
        )
        trial.outputs.mkdir()
        needs, history = {}, {}
        for name, id in spec.needs.items():
            if (result := self._store.result(id)) is None:
                raise DamagedError(f"The need {id} is gone from the store.", f"trials/{id}.json")
            need, taken = job.needs[id][0], spec.taken.get(name)
            steps = (
                Steps(**dict(taken)).within(need.steps or result.step) if isinstance(taken, StepSet) else []
            )
            kept = {
                step: self._store.weights(need, step)
                for step in ([taken] if isinstance(taken, int) else steps)
            }
            if lost := [
                step for step, commit in kept.items() if not commit and (need.steps or step == taken)
            ]:
                raise DamagedError(f"Its need {name} ({id}) has no weights at step {lost[0]:,}.")
            history[name] = {step: self._fetch(commit) for step, commit in kept.items() if commit}
            needs[name] = history[name][taken] if isinstance(taken, int) else self._fetch(result)
            if not isinstance(taken, int):
                history[name].setdefault(need.steps or result.step, needs[name])
            drifted = (
                text for commit in kept.values() if commit for text in commit.warnings if "Replayed" in text
            )
            trial.warnings += list(set(drifted))[:1]
        trial.needs, trial.history = needs, history
        return trial

    def _fetch(self, commit: Commit) -> Path:
        """Members that have one need share its copy."""
        folder = self._folder / Path(commit.prefix).name
        if not folder.exists():
            self._store.fetch_outputs(commit, folder)
        return folder

    def _bring_inputs(self, configs: list[Any]) -> None:
        found, copies = Hashing(), dict[str, Path | None]()
        digest([configs, [task.files for task in self.job.tasks]], found)
        for data in found.inputs:
            data.prepare()
            for file in (file for file in data.files() if not file.is_here()):
                if file.sha256 not in copies:
                    copies[file.sha256] = self._store.fetch_input(file, self._folder / file.sha256)
                if not (copy := copies[file.sha256]):
                    raise ValueError(f"{file.path} has changed since the sweep was planned.")
                file.move_to(copy)
