"""Timing a few steps of each different stack, for the estimate. Nothing that it trains is stored."""

import tempfile
import time
from pathlib import Path

from joblib.externals.loky import ProcessPoolExecutor

from sweeper.contract.trial import Trial
from sweeper.planning.estimate import speed_keys
from sweeper.planning.history import Stretch
from sweeper.planning.plan import Plan
from sweeper.store.records import Speed
from sweeper.worker import device
from sweeper.worker.job import Job

TIMED_SECONDS = 0.3
PATIENCE_SECONDS = 90
RAY_WORKER_BYTES = 200 * 2**20  # what Tune adds to a process


class CannotMeasureError(Exception):
    """The message says why."""


def calibrate(plan: Plan) -> dict[str, Speed]:
    """Speeds by key. For a need that is not stored, a few steps of a trial of its shape stand in."""
    if plan.downloads:
        raise CannotMeasureError("its data is not downloaded yet")
    speeds: dict[str, Speed] = {}
    with tempfile.TemporaryDirectory(prefix="sweeper-") as name:
        folder, outputs = Path(name), dict[str, Path]()
        gpu = {"CUDA_VISIBLE_DEVICES": "".join(plan.slots.devices[:1])}
        worker = ProcessPoolExecutor(1, env=device.environment(plan.slots.cpu) | gpu)
        try:
            for stack in plan.stacks:
                first, (exact, loose) = stack.members[0].trial, speed_keys(stack, plan.slots)
                if exact not in speeds and first.trainable.stack:
                    needs = [
                        {n: _outputs(plan, id, outputs, folder) for n, id in m.trial.needs.items()}
                        for m in stack.members
                    ]
                    job = Job.of(dict.fromkeys(stack.members, Stretch(None, None)), plan, folder, "")
                    speeds[exact] = speeds[loose] = worker.submit(_time, job, needs, folder).result(
                        PATIENCE_SECONDS
                    )
                    outputs.setdefault(first.shape, folder / first.id)
        except TimeoutError:
            raise CannotMeasureError(f"a few steps took over {PATIENCE_SECONDS} s") from None
        except CannotMeasureError:
            raise
        except Exception as error:
            raise CannotMeasureError(f"a stack raised {type(error).__name__}: {error}") from error
        finally:
            worker.shutdown(kill_workers=True)
    return speeds


def _outputs(plan: Plan, need: str, by_shape: dict[str, Path], folder: Path) -> Path:
    if (folder / need).exists():
        return folder / need
    if result := plan.store.result(need):
        plan.store.fetch_outputs(result, folder / need)
        return folder / need
    if (shape := plan.trials[need].shape) not in by_shape:
        raise CannotMeasureError(
            f"it needs {plan.trials[need].trainable.name}, which is timed only by running it"
        )
    return by_shape[shape]


def _time(job: Job, needs: list[dict[str, Path]], folder: Path) -> Speed:
    kind = job.trainable.stack
    assert kind
    device.prepare(job.slots)
    configs = [task.config() for task in job.tasks]
    trials = [Trial(folder / t.spec.id, n, job.slots.device) for t, n in zip(job.tasks, needs, strict=True)]
    for task, trial in zip(job.tasks, trials, strict=True):
        trial.inputs = {name: file.path for name, file in task.files.items()}
        trial.outputs.mkdir()
    began = time.monotonic()
    stack = kind(configs, trials)
    stack.advance(0, 1)  # compiles and allocates
    fixed = time.monotonic() - began

    def seconds(start: int, stop: int) -> float:
        for trial in trials:
            trial.curves.clear()
        began = time.monotonic()
        stack.advance(start, stop)
        return time.monotonic() - began

    periods = [period for period in kind.periods(configs[0]) if period <= kind.steps(configs[0])]
    plain = max(1, min([*periods, kind.steps(configs[0])]) - 2)  # steps in a row that have no extra work
    count = max(1, min(plain, int(TIMED_SECONDS / seconds(1, 2))))
    step = below = seconds(1, 1 + count) / count
    for period in periods:
        here = seconds(period - 1, period)
        step, below = step + max(0, here - below) / period, here
    began = time.monotonic()
    stack.finish()
    fixed += time.monotonic() - began
    memory = device.peak() + (0 if job.slots.gpu else RAY_WORKER_BYTES)
    return Speed(step_seconds=step / len(trials), fixed_seconds=fixed / len(trials), memory=memory)
