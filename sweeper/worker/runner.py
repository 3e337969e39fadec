"""Running one job in this process: from the store, through the trainable, back to the store."""

import errno
import os
import pickle
import time
import traceback
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from threading import Event
from typing import Any

from sweeper.contract import reporting
from sweeper.contract.errors import FastPathError, InputError, RunError
from sweeper.contract.secrets import scrub
from sweeper.host import environment, imports, scratch
from sweeper.planning.snapshot import Snapshot, text_digests, unhashed_modules
from sweeper.planning.trainable import Trainable, describe_error, load_weights
from sweeper.scheduler import results
from sweeper.scheduler.members import Member
from sweeper.store.objects import DamagedError
from sweeper.store.records import Failure
from sweeper.store.store import Store
from sweeper.worker import device, fetching, script_process
from sweeper.worker.function_loop import FunctionLoop
from sweeper.worker.gpu_meter import GpuMeter
from sweeper.worker.job import Job, JobStatus
from sweeper.worker.recording import DamagedCheckpoint, RecordedTrial, StopTraining
from sweeper.worker.stack_loop import StackLoop


def open_shared_store(location: str, driver: str, patient: bool = False) -> Store:
    """Open the driver's store, or raise if this node has another by that name."""
    store = Store(location, patient=patient)
    if not store.has_seen(driver):
        raise InputError(
            f"It does not share the store {location}. Set SWEEPER_STORE to a folder that every node mounts,"
            " or to s3://BUCKET/PREFIX."
        )
    return store


class JobRunner:
    """`run` trains. Meanwhile another thread may ask for the `status`, or set `stopping`."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.stopping = Event()
        self._status = JobStatus(job.start)
        self._trials: list[RecordedTrial] = []
        self._meter = GpuMeter() if job.reservation.measures else None

    def run(self, before_training: Callable[[], None] = lambda: None) -> JobStatus:
        """Train until the job ends, and return its last status. That has the result, however it ended."""
        result = self._result(before_training)
        if isinstance(result, results.Completed | results.Paused | results.Pruned):
            self._measure_gpu(last=True)
        return replace(self.status(), result=result)

    def status(self) -> JobStatus:
        """Return a copy of the job's status as it is now."""
        self._measure_gpu(last=False)
        trials = self._trials
        warnings = dict.fromkeys(str(text) for trial in trials for text in trial.warnings)
        return replace(
            self._status,
            metrics={trial.id: dict(trial.latest_metrics) for trial in trials},
            warnings=tuple(warnings),
            silence=time.monotonic() - max(trial.last_heard for trial in trials) if trials else None,
        )

    def _measure_gpu(self, last: bool) -> None:
        """Sample the GPU's memory. Once the status has it other jobs may join the GPU, so it is read no more."""
        if self._meter and not self._status.gpu_memory:
            self._meter.sample()
            if last or self._meter.has_settled(self._trials):
                self._status.gpu_memory = self._meter.memory

    def _result(self, before_training: Callable[[], None]) -> results.JobResult:
        try:
            self._store = open_shared_store(self.job.store, self.job.driver, patient=True)
        except Exception as error:
            return results.StoreFailed(_failure(str(error)))
        self._store.commits.writer = self.job.writer
        try:
            with scratch.folder(self.job.scratch) as folder:
                self._store.commits.check_files = partial(_check_folder, folder)
                return self._train(folder, before_training)
        except BaseException as error:
            return self._classify(error)

    def _classify(self, error: BaseException) -> results.JobResult:
        """Turn the exception that is being handled into the job's result."""
        match error:
            case DamagedCheckpoint():
                return results.CheckpointDamaged()
            case StopTraining():
                return results.Paused()
            case script_process.ScriptError():
                return results.Raised(Failure(error=scrub(str(error)), traceback=scrub(error.output)))
            case DamagedError() if self._store.quarantine(error):
                return results.NeedDamaged()
            case DamagedError():
                return results.Raised(Failure(error=scrub(str(error))))
            case FastPathError():
                return results.FastPathFailed(_failure(f"{error} {describe_error(error.__cause__ or error)}"))
        if isinstance(error, RunError) or _is_disk_full(error):
            return results.StoreFailed(_failure(str(error)))
        if shortfall := device.out_of_memory(error, self.job.slots):
            return results.OutOfMemory(_failure(shortfall))
        return results.Raised(_failure(describe_error(error)))

    def _train(self, folder: Path, before_training: Callable[[], None]) -> results.JobResult:
        job = self.job
        last_import = imports.latest()
        trainable = job.trainable.with_texts(self._stored_texts)
        stack = trainable.stack  # imports the user's code, which the configs' classes are in
        device.prepare(job.slots)
        configs = [pickle.loads(job.pickled_configs[member.trial]) for member in job.members]
        planned_paths = {name: file.path for name, file in job.files[job.members[0].trial].items()}
        fetching.fetch_inputs([configs, job.files], self._store, folder)
        self._trials = [self._trial(member, folder) for member in job.members]
        before_training()

        if trainable.script:
            loop = FunctionLoop(job, self._trials, self._status, self.stopping)
            return loop.run(partial(script_process.run, trainable.script, configs[0], planned_paths))
        # Any Python that it starts, as joblib does, imports the hashed text too.
        with environment.overridden(script_process.hashed_code_variables(trainable.snapshots, folder)):
            if stack:
                return StackLoop(job, self._trials, self._status, self.stopping).run(stack, configs)
            loop = FunctionLoop(job, self._trials, self._status, self.stopping)
            with reporting.to(self._trials[0]):
                return loop.run(partial(_call_train, trainable, configs[0], last_import))

    def _stored_texts(self, snapshot: Snapshot) -> Mapping[str, str]:
        texts = self._store.code(snapshot.digest)
        if texts is None or text_digests(texts) != snapshot.digests:
            raise RunError(f"{self._store.location}/code/{snapshot.digest}.json is missing or damaged.")
        # Two snapshots with one digest may differ in their empty modules.
        return {name: texts.get(name, "") for name in snapshot.paths}

    def _trial(self, member: Member, folder: Path) -> RecordedTrial:
        job, spec = self.job, self.job.specs[member.trial]
        trial = RecordedTrial(
            outputs=folder / spec.id,
            device=job.slots.device,
            id=spec.id,
            inputs={name: file.path for name, file in job.files[spec.id].items()},
            configs={name: job.specs[need].config for name, need in spec.needs.items()},
            loaders={name: partial(self._load_need, need) for name, need in spec.needs.items()},
            info=device.record() | {"stack_size": str(len(job.members))},
            fast_paths=job.fast_paths,
            member=member,
            spec=spec,
            stop_rules=job.stop_rules if member.stoppable else None,
            store=self._store,
            latest_checkpoint=member.resume,
        )
        trial.outputs.mkdir()
        fetching.fetch_needs(trial, spec, job.specs, self._store, folder)
        return trial

    def _load_need(self, need: str, config: dict[str, Any], outputs: Path) -> Any:
        trainable = self.job.need_trainables.get(need)
        return load_weights(trainable and trainable.with_texts(self._stored_texts), config, outputs)


def _call_train(trainable: Trainable, config: Any, last_import: str, trial: RecordedTrial) -> object:
    """Call a function, and warn of any of the user's modules that it imported and that its id does not cover."""
    try:
        return trainable.module.train(config, trial)
    finally:
        if trainable.snapshot and not trainable.versioned_file:
            for path in unhashed_modules(imports.since(last_import), trainable.snapshot.root):
                if not any(map(path.is_relative_to, trial.inputs.values())):
                    trial.warnings.append(
                        f"An edit to {path.name} would go unnoticed. List it under `inputs:`."
                    )


def _check_folder(folder: Path) -> None:
    """Raise if a job's folder is being cleared away, as when the job outlives its driver by a moment."""
    if not scratch.is_intact(folder):
        raise RunError(f"A worker's temporary folder was removed: {folder}")


def _is_disk_full(error: BaseException) -> bool:
    """Whether an error says so in the system's words. Libraries wrap that error in their own."""
    return any(os.strerror(number).lower() in str(error).lower() for number in (errno.ENOSPC, errno.EDQUOT))


def _failure(message: str) -> Failure:
    """A failure with the traceback of the exception that is being handled."""
    return Failure(error=scrub(message), traceback=scrub(traceback.format_exc()))
