"""Many trivial trials, whole command: sweeper, and Ray Tune with reused actors and its MLflow callback."""

import os
import sqlite3
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import Any

from benchmarks.timing import sweeper, timed
from sweeper.analysis.wording import table

REPORTS, PART = 100, 50  # the baseline runs one trial in so many
TRAINABLE = f"""
def train(config, trial):
    for step in range({REPORTS}):
        trial.report({{"loss": config["x"] / (1 + step)}}, step)
"""


def show(trials: int) -> None:
    rows = []
    for count in (trials // 10, trials):
        with tempfile.TemporaryDirectory() as name:
            (Path(name) / "trivial.py").write_text(TRAINABLE)
            (Path(name) / "trivial.yaml").write_text(
                f"trainable: trivial.py\nsweep: {{x: {{range: {count}}}}}"
            )
            ours = sweeper(Path(name), "run", "trivial.yaml")
            _check(Path(name), count)
        rows.append(
            (
                f"sweeper, {count:,} trials",
                f"{ours.seconds:.1f}",
                f"{ours.cpu_seconds:.1f} s, {ours.memory / 1e6:.0f} MB",
            )
        )
    with tempfile.TemporaryDirectory() as name:
        part = timed(Path(name), "-m", __name__, str(trials // PART))
        _check(Path(name), trials // PART)
    # From its first result to its last, which alone grows with the trials.
    logging = float(part.output.split()[-1])
    whole = part.seconds + logging * (PART - 1)
    rows.append((f"stock, {trials // PART:,} trials", f"{part.seconds:.1f}", ""))
    rows.append((f"stock, {trials:,} trials (extrapolated)", f"{whole:.0f}", ""))
    print(table(("way", "seconds", "the driver's CPU time and memory"), rows))
    print(f"\nsweeper is {whole / ours.seconds:.0f} times as fast.")


def _check(folder: Path, trials: int) -> None:
    """Both must have put the same losses in MLflow."""
    with closing(sqlite3.connect(folder / "mlflow.db")) as database:
        count, total = database.execute(
            "SELECT count(*), sum(value) FROM metrics WHERE key = 'loss'"
        ).fetchone()
    expected = sum(x / (1 + step) for x in range(trials) for step in range(REPORTS))
    if count != trials * REPORTS or abs(total / expected - 1) > 1e-9:
        sys.exit(
            f"MLflow has {count:,} losses that add up to {total}, and not {trials * REPORTS:,} and {expected}."
        )


def stock(trials: int) -> None:
    from sweeper.cluster import session
    from sweeper.planning.slots import Slots
    from sweeper.tracking.location import configure_environment, tracking_uri

    configure_environment()
    with session.private(Slots(count=len(os.sched_getaffinity(0)), cpu=1, gpu=0, hardware="CPU", stack=None)):
        from ray import tune
        from ray.air.integrations.mlflow import MLflowLoggerCallback

        def train(config: dict[str, Any]) -> None:
            for step in range(REPORTS):
                tune.report({"loss": config["x"] / (1 + step)})

        times = []

        class Clock(tune.Callback):
            def on_trial_result(self, *_: Any, **__: Any) -> None:
                times.append(time.perf_counter())

        callbacks = [MLflowLoggerCallback(tracking_uri(), experiment_name="trivial"), Clock()]
        tune.Tuner(
            train,
            param_space={"x": tune.grid_search(list(range(trials)))},
            tune_config=tune.TuneConfig(reuse_actors=True),
            run_config=tune.RunConfig(
                storage_path=str(Path("tune").resolve()), verbose=0, callbacks=callbacks
            ),
        ).fit()
    print(times[-1] - times[0])


if __name__ == "__main__":
    stock(int(sys.argv[1]))
