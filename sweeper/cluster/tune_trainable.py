"""A sweeper trainable as a Ray Tune trainable, for a user's own `Tuner` and schedulers."""

import math
import shutil
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, SupportsFloat

import ray
from ray import tune

from sweeper.contract import reporting
from sweeper.contract.trial import Checkpoint, Trial
from sweeper.planning.slots import Slots
from sweeper.planning.trials import PlannedTrial
from sweeper.store import codec
from sweeper.store.contents import CURVES, STATE
from sweeper.worker import device
from sweeper.worker.recording import StopTraining

Prepare = Callable[[Mapping[str, Any], Slots, Path], tuple[PlannedTrial, Trial]]

ITERATIONS = 50  # of a stack that has no period of evaluation
OUTPUTS = "outputs"


def for_stack(prepare: Prepare) -> type[tune.Trainable]:
    """Wrap a stacked trainable. Each Tune trial is a stack of one, and an iteration ends at its next evaluation."""

    class StackTrainable(tune.Trainable):
        def setup(self, config: dict[str, Any]) -> None:
            planned, self._trial = _start(prepare, config, Path(self.logdir))
            stack_class = planned.trainable.stack
            assert stack_class and planned.steps
            self._stack = stack_class([planned.config], [self._trial])
            self._steps = planned.steps
            self._step = 0
            periods = stack_class.periods(planned.config)
            self._period = periods[0] if periods else math.ceil(self._steps / ITERATIONS)

        def reset_config(self, new_config: dict[str, Any]) -> bool:
            self.setup(new_config)
            return True

        def step(self) -> dict[str, Any]:
            stop = min(self._steps, (self._step // self._period + 1) * self._period)
            if stop > self._step:
                self._stack.advance(self._step, stop)
                self._step = stop
            done = self._step >= self._steps or self._trial.diverged
            if done:
                self._stack.finish()
            return _latest_metrics(self._trial) | {"step": self._step, "done": done}

        def save_checkpoint(self, checkpoint_dir: str) -> None:
            _write_checkpoint(Path(checkpoint_dir), self._trial, Checkpoint(self._step, self._stack.state(0)))
            self._stack.export(0, Path(checkpoint_dir, OUTPUTS))

        def load_checkpoint(self, checkpoint: Any) -> None:
            if saved := _read_checkpoint(Path(checkpoint), self._trial):
                self._stack.load(0, saved.state)
                self._step = saved.step

    return StackTrainable


def for_function(prepare: Prepare) -> Callable[[dict[str, Any]], None]:
    """Wrap a function. An iteration is a step at which it reports, and its checkpoints are Tune's."""

    def function_trainable(config: dict[str, Any]) -> None:
        planned, prepared = _start(prepare, config, Path(tune.get_context().get_trial_dir()))
        trial = ReportingTrial(**vars(prepared))
        with reporting.to(trial), suppress(StopTraining):
            returned = planned.trainable.module.train(planned.config, trial)
            if isinstance(returned, Mapping):
                trial.report(returned)
        trial.finish()

    return function_trainable


class ReportingTrial(Trial):
    """Passes a function's reports to Tune.

    Tune takes a checkpoint only with a result. A function reports and checkpoints in any order, so all that it does
    at one step is sent together, once it goes on to a later step or ends.
    """

    _has_unsent_metrics = False  # of the latest step that was reported
    _checkpoint_step: int | None = None  # of the checkpoint that waits to be sent

    @property
    def _folder(self) -> Path:
        return self.outputs.with_name("checkpoint")

    def report(self, metrics: Mapping[str, SupportsFloat], step: int | None = None) -> None:
        if step is None or step > self.step:
            self._send()
        super().report(metrics, step)
        self._has_unsent_metrics = True
        if self.diverged:
            raise StopTraining

    def checkpoint(self, state: Any, step: int) -> None:
        if step > self.step:
            self._send()
        shutil.rmtree(self._folder, ignore_errors=True)
        _write_checkpoint(self._folder, self, Checkpoint(int(step), state))
        self._checkpoint_step = int(step)

    def restore(self) -> Checkpoint | None:
        if not (checkpoint := tune.get_checkpoint()):
            return None
        with checkpoint.as_directory() as folder:
            return _read_checkpoint(Path(folder), self)

    def finish(self) -> None:
        """Send the last result with the outputs, and with a state only if that is of the last step."""
        if self._checkpoint_step != self.step:
            shutil.rmtree(self._folder, ignore_errors=True)
        shutil.copytree(self.outputs, self._folder / OUTPUTS, dirs_exist_ok=True)
        self._has_unsent_metrics = True
        self._checkpoint_step = self.step
        self._send()

    def _send(self) -> None:
        if not self._has_unsent_metrics:
            return
        self._has_unsent_metrics = False
        checkpoint = (
            tune.Checkpoint.from_directory(self._folder) if self._checkpoint_step == self.step else None
        )
        tune.report(_latest_metrics(self) | {"step": self.step}, checkpoint=checkpoint)


def _start(prepare: Prepare, config: dict[str, Any], trial_folder: Path) -> tuple[PlannedTrial, Trial]:
    """Prepare a trial on the resources that Tune has given this process."""
    resources = ray.get_runtime_context().get_assigned_resources()
    gpu = min(1, resources.get("GPU", 0))
    slots = Slots(count=1, cpu=max(1, int(resources.get("CPU", 1))), gpu=gpu, hardware="Ray Tune", stack=None)
    if not gpu:
        device.hide_gpus()
    planned, trial = prepare(config, slots, Path(tempfile.mkdtemp(dir=trial_folder)))
    device.prepare(slots)
    return planned, trial


def _latest_metrics(trial: Trial) -> dict[str, Any]:
    return {str.__str__(name): curve.values[-1] for name, curve in trial.curves.items()}


def _write_checkpoint(folder: Path, trial: Trial, checkpoint: Checkpoint) -> None:
    shutil.copytree(trial.outputs, folder / OUTPUTS)
    (folder / CURVES).write_bytes(codec.encode_curves(trial.curves))
    (folder / STATE).write_bytes(codec.encode_state(checkpoint))


def _read_checkpoint(folder: Path, trial: Trial) -> Checkpoint | None:
    """Put a trial's curves and outputs back as they were at a checkpoint, and return its step and state."""
    if not (folder / STATE).exists():
        return None
    checkpoint = Checkpoint(*codec.decode_state((folder / STATE).read_bytes()))
    shutil.copytree(folder / OUTPUTS, trial.outputs, dirs_exist_ok=True)
    trial.curves = codec.decode_curves((folder / CURVES).read_bytes())
    trial.step = max((curve.steps[-1] for curve in trial.curves.values()), default=-1)
    return checkpoint
