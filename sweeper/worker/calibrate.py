"""Timing a few steps of each different stack, for the estimate. Nothing that it trains is stored."""

import pickle
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from joblib.externals.loky import ProcessPoolExecutor

from sweeper.contract.stack import Stack
from sweeper.contract.trial import Trial
from sweeper.planning.estimate import speed_keys
from sweeper.planning.placement import Placement
from sweeper.planning.plan import Plan
from sweeper.planning.slots import Slots
from sweeper.planning.trainable import Trainable
from sweeper.planning.trials import PlannedTrial
from sweeper.store.records import Speed
from sweeper.worker import device

TIMED_SECONDS = 0.3
PATIENCE_SECONDS = 90


class CannotMeasureError(Exception):
    """The message says why."""


def calibrate(plan: Plan, placement: Placement) -> dict[str, Speed]:
    """Return speeds by key. For a need that is not stored, a few steps of a trial of its shape stand in."""
    if plan.downloads:
        raise CannotMeasureError("its data is not downloaded yet")
    slots = placement.slots
    environment = device.environment(slots.cpu) | {"CUDA_VISIBLE_DEVICES": "".join(slots.devices[:1])}
    speeds: dict[str, Speed] = {}
    stand_ins: dict[str, Path] = {}  # outputs, by shape
    with tempfile.TemporaryDirectory(prefix="sweeper-") as name:
        worker = ProcessPoolExecutor(1, env=environment)
        try:
            for stack in placement.stacks:
                planned = [plan.trials[member.trial] for member in stack]
                exact, loose = speed_keys(stack, slots)
                if exact in speeds or not planned[0].trainable.stack:
                    continue
                trials = [_trial(plan, trial, slots, stand_ins, Path(name)) for trial in planned]
                configs = [trial.pickled_config for trial in planned]
                timing = worker.submit(_time_stack, planned[0].trainable, configs, trials, slots)
                speeds[exact] = speeds[loose] = timing.result(PATIENCE_SECONDS)
                stand_ins.setdefault(stack[0].shape, trials[0].outputs)
        except TimeoutError:
            raise CannotMeasureError(f"a few steps took over {PATIENCE_SECONDS} s") from None
        except CannotMeasureError:
            raise
        except Exception as error:
            raise CannotMeasureError(f"a stack raised {type(error).__name__}: {error}") from error
        finally:
            worker.shutdown(kill_workers=True)
    return speeds


def _trial(
    plan: Plan, planned: PlannedTrial, slots: Slots, stand_ins: dict[str, Path], folder: Path
) -> Trial:
    needs = {name: _need_outputs(plan, need, stand_ins, folder) for name, need in planned.needs.items()}
    inputs = {name: file.path for name, file in planned.files.items()}
    trial = Trial(folder / planned.id, needs, slots.device, inputs=inputs)
    trial.outputs.mkdir()
    return trial


def _need_outputs(plan: Plan, need: str, stand_ins: dict[str, Path], folder: Path) -> Path:
    if (folder / need).exists():
        return folder / need
    if result := plan.store.result(need):
        plan.store.fetch_outputs(result, folder / need)
        return folder / need
    trial = plan.trials[need]
    if trial.shape not in stand_ins:
        raise CannotMeasureError(f"it needs {trial.trainable.name}, which is timed only by running it")
    return stand_ins[trial.shape]


def _time_stack(
    trainable: Trainable, pickled_configs: list[bytes], trials: list[Trial], slots: Slots
) -> Speed:
    stack_class = trainable.stack
    assert stack_class
    device.prepare(slots)
    configs = [pickle.loads(config) for config in pickled_configs]

    began = time.monotonic()
    stack = stack_class(configs, trials)
    stack.advance(0, 1)  # compiles and allocates
    fixed_seconds = time.monotonic() - began
    step_seconds = _time_step(stack, trials)
    began = time.monotonic()
    stack.finish()
    fixed_seconds += time.monotonic() - began
    return Speed(
        step_seconds=step_seconds / len(trials),
        fixed_seconds=fixed_seconds / len(trials),
        memory=device.peak(),
    )


def _time_step(stack: Stack[Any], trials: Sequence[Trial]) -> float:
    """The mean seconds of a step, with its share of the work that comes at longer periods."""

    def seconds(start: int, stop: int) -> float:
        for trial in trials:
            trial.curves.clear()
        began = time.monotonic()
        stack.advance(start, stop)
        return time.monotonic() - began

    steps = stack.steps(stack.configs[0])
    periods = [period for period in stack.periods(stack.configs[0]) if period <= steps]
    plain_steps = max(1, min([*periods, steps]) - 2)  # in a row, with no extra work
    count = max(1, min(plain_steps, int(TIMED_SECONDS / seconds(1, 2))))
    mean = shorter = seconds(1, 1 + count) / count
    for period in periods:
        with_extra_work = seconds(period - 1, period)
        mean += max(0, with_extra_work - shorter) / period
        shorter = with_extra_work
    return mean
