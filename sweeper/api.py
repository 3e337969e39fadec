"""The verbs, for both Python and the command line. Each raises `InputError` where the command exits with status 2."""

import os
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from pydantic_core import to_json

from sweeper.analysis.results import Results, with_earlier
from sweeper.analysis.samples import label
from sweeper.cluster import service
from sweeper.contract.config import Config
from sweeper.contract.errors import InputError
from sweeper.contract.trial import Trial
from sweeper.driver import run as driver
from sweeper.driver import single_trial
from sweeper.driver.publish import Answer, publish, update_mlflow
from sweeper.planning import slots
from sweeper.planning.estimate import Estimate, estimate
from sweeper.planning.placement import Placement, place
from sweeper.planning.plan import Plan, make_plan
from sweeper.planning.trainable import load as load_trainable
from sweeper.planning.trainable import load_weights
from sweeper.planning.trials import PlannedTrial
from sweeper.space.load import Overrides
from sweeper.space.load import load as load_space
from sweeper.space.schema import schema as space_schema
from sweeper.store.records import Commit, Spec, Submission
from sweeper.store.store import Store
from sweeper.terminal import status as status_text
from sweeper.terminal.plan import as_data, describe_contents
from sweeper.terminal.progress import say
from sweeper.worker.script_process import OUTPUT

if TYPE_CHECKING:
    from pandas import DataFrame


class Preview(NamedTuple):
    """A plan on this machine. One with nothing to train has no placement."""

    plan: Plan
    placement: Placement | None
    estimate: Estimate | None


def run(
    file: str | Path, *, scale: str | None = None, set: Overrides = (), address: str | None = None
) -> "DataFrame":
    """Do what is missing of a search space, and return its results. `set` is `{"train.steps": 500}`."""
    return _frame(driver.run(load_space(file, scale, set), address).results, curves=False)


def plan(
    file: str | Path, *, scale: str | None = None, set: Overrides = (), measure: bool = False
) -> dict[str, Any]:
    """Return what `plan --json` prints."""
    return as_data(*preview(file, scale, set, measure))


def preview(file: str | Path, scale: str | None, overrides: Overrides, measure: bool) -> Preview:
    """Plan a sweep for this machine. With `measure`, its estimate comes from timing a few steps."""
    planned = make_plan(load_space(file, scale, overrides), Store())
    if not planned.members:
        return Preview(planned, None, Estimate(0, 0))
    placement = place(planned, slots.local(planned.space))
    speeds = {}
    if measure:
        from sweeper.worker.calibrate import CannotMeasureError, calibrate

        say("Timing a few steps of each different stack.")
        try:
            speeds = calibrate(planned, placement)
        except CannotMeasureError as reason:
            say(f"warning: this sweep can't be measured: {reason}.")
    return Preview(planned, placement, estimate(planned, placement, speeds))


def results(name: str, *, curves: bool = False, earlier: bool = False) -> "DataFrame":
    """Return a row for each point, or with `curves` for each point of each curve. `earlier` gives its former points."""
    return _frame(read_results(name, earlier), curves)


def read_results(name: str, earlier: bool = False) -> Results:
    store = Store()
    sweep = store.sweeps.get(name)
    if earlier:
        sweep = with_earlier(store, sweep, store.sweeps.earlier(sweep))
    return Results(store, sweep)


def report(name: str) -> Path:
    """Write a sweep's report again, and return its page."""
    return cast(Path, republish(name).page)


def republish(name: str) -> Answer:
    """Write a sweep's report and its MLflow runs again, from the store alone."""
    stored = read_results(name)
    return publish(stored, update_mlflow(stored), force=True)


def submit(file: str | Path, address: str, *, scale: str | None = None, set: Overrides = ()) -> str:
    """Send a sweep to a cluster, and return its name. Every point is validated here first."""
    if not os.environ.get("SWEEPER_STORE"):
        raise InputError("Set SWEEPER_STORE to the store that the cluster uses, such as s3://BUCKET/PREFIX.")
    if isinstance(set, Mapping):
        set = [f"{key}={to_json(value, fallback=list).decode()}" for key, value in set.items()]
    planned = make_plan(load_space(file, scale, set), Store(create=True))
    driver.check_script(planned)
    say(describe_contents(planned))
    service.submit(planned, scale, set, address)
    return planned.space.name


def submission(name: str) -> Submission | None:
    """The job that last ran a sweep on a cluster."""
    return Store().sweeps.find(Submission, name)


def stop(name: str) -> bool:
    """Have a sweep checkpoint and end, wherever it runs. It returns False if it was not running."""
    store = Store()
    if drivers := store.drivers(name):
        for heartbeat in drivers:
            store.ask_to_stop(heartbeat.driver)
        return True
    job = submission(name)
    if job and time.time() - job.time < service.START_SECONDS:  # its driver may not be up yet
        return service.stop(job)
    store.sweeps.get(name)  # which refuses an unknown name
    return False


def status(name: str) -> str:
    """Return what `sweeper status` prints."""
    store = Store()
    return status_text.describe(store, store.sweeps.get(name))


def logs(name: str) -> str:
    """Return the output of a submitted sweep, or else of a sweep's scripts."""
    return "".join(stream_logs(name, follow=False))


def stream_logs(name: str, follow: bool) -> Iterator[str]:
    """Yield a sweep's output in pieces. With `follow`, a submitted sweep's goes on until it ends."""
    if job := submission(name):
        yield from service.logs(job, follow)
        return
    store = Store()
    sweep = store.sweeps.get(name)
    scripts = {
        point.trial: point for point in sweep.points if sweep.trials[point.trial].trainable == "command"
    }
    if not scripts:
        raise InputError(
            f"{name} was not submitted, and runs no script. Its output went to where it was run."
        )
    for trial, point in scripts.items():
        output = ""
        if result := store.ending(trial, sweep.stops_of(trial)):
            output = store.output(result, OUTPUT).decode()
        elif failure := store.failure(trial):
            output = failure.traceback
        yield f"==> {trial} {label(point.params)} <==\n{output}\n"


def sweeps() -> list[str]:
    """Return the names that `sweeper list` shows."""
    return Store().sweeps.names()


def schema(trainable: str | None = None) -> dict[str, Any]:
    """Return what `sweeper schema` prints."""
    return space_schema(load_trainable(trainable, Path(), "schema").model if trainable else None)


def tune_trainable(trainable: str, fixed_config: Mapping[str, Any] | None = None) -> Any:
    """Return a built-in experiment, a module or a function as a Ray Tune trainable with checkpoints.

    `trainable` is a module's name or a .py file. Tune's config is laid over `fixed_config`, and both take dotted keys.
    """
    from sweeper.cluster.tune_trainable import for_function, for_stack

    project, store = Path.cwd(), Store().location
    loaded = load_trainable(trainable, project, "tune_trainable")
    fixed = Config.nest(fixed_config or {})

    def prepare(config: Mapping[str, Any], slot: slots.Slots, folder: Path) -> tuple[PlannedTrial, Trial]:
        return single_trial.prepare(loaded, project, store, Config.nest(config, fixed), slot, folder)

    return for_stack(prepare) if loaded.stack else for_function(prepare)


def outputs(trial: str, folder: str | Path, *, step: int | None = None, sweep: str | None = None) -> Path:
    """Copy a trial's files into a new or empty folder: its outputs, or the weights that were kept at a step."""
    store, folder = Store(), Path(folder)
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder} is in use. Give a new or empty folder.")
    _, commit = _find_outputs(store, trial, step, sweep)
    store.fetch_outputs(commit, folder)
    return folder


def load(
    trial: str, *, step: int | None = None, sweep: str | None = None, trainable: str | None = None
) -> Any:
    """Return a trial's model at its end, or at a kept `step`, from its trainable's `load`.

    `trainable` is the path of a user's .py file or module. A built-in one gives an `nn.Module`.
    """
    store = Store()
    spec, commit = _find_outputs(store, trial, step, sweep)
    # A store must not choose what is imported.
    if not (trainable or spec.trainable.startswith("trainables.")):
        raise InputError(f"{trial} is a trial of {spec.trainable}. Name its file or module: trainable=...")
    loaded = load_trainable(trainable or spec.trainable, Path(), f"trial {trial}")
    with TemporaryDirectory() as folder:
        store.fetch_outputs(commit, Path(folder))
        return load_weights(loaded, spec.config, Path(folder))


def _find_outputs(store: Store, trial: str, step: int | None, sweep: str | None) -> tuple[Spec, Commit]:
    """Find a trial's outputs or kept weights. `sweep` says whose ending is meant, of one that was stopped early."""
    endings = store.endings(trial) if trial.isalnum() else []
    if endings and sweep:
        ending = store.ending(trial, store.sweeps.get(sweep).stops_of(trial))
        endings = [ending] if ending else []
    if not endings:
        raise InputError(f"{trial} is not the whole id of a finished trial in {sweep or store.location}.")
    result = endings[0]
    if step is None:
        last_steps = sorted({ending.step for ending in endings})
        if len(last_steps) > 1:
            raise InputError(
                f"Sweeps end {trial} at different steps: {last_steps}. Name the sweep, or the step."
            )
        if result.status != "stopped" or len(result.files) > 1:
            return result.spec, result
        step = result.step  # it was cut from a finished trial, so only `keep:` could have its weights
    if commit := store.weights(result.spec, step):
        return result.spec, commit
    kept = ", ".join(map(str, sorted(store.history.steps(result.spec))[:30])) or "none"
    raise InputError(
        f"{trial} has no weights at step {step}. Its kept steps: {kept}. Add it to `keep:`, and run again."
    )


def _frame(stored: Results, curves: bool) -> "DataFrame":
    from pandas import DataFrame

    return DataFrame(stored.flat(curves))
