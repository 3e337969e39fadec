"""The report of a large sweep of made-up curves."""

import os
import subprocess
import sys
import tempfile
import time
from array import array
from pathlib import Path

import numpy as np

from sweeper.contract.trial import Curve, Trial
from sweeper.planning.plan import make_plan
from sweeper.space.load import load
from sweeper.store.store import Store

SPACE = """
trainable: nothing.py
sweep:
  lr: {geometric: [1e-4, 1e-1, 20]}
  width: {range: [16, 336, 16]}
  seed: {range: 5}
plateau: {metric: loss, below: 0.8, lasting: 3}
report:
  claims:
    wider: {of: plateau_steps, falls: width}
"""
POINTS = 10_000


def show(keep: Path | None) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = (keep or Path(scratch)).resolve()
        trials = _fill(folder)
        env, began = os.environ | {"SWEEPER_STORE": str(folder / "sweeps")}, time.perf_counter()
        command = [sys.executable, "-m", "sweeper", "report", "large"]
        # As when a report is asked for during a run, MLflow is left to the sweep's driver.
        with Store(str(folder / "sweeps")).lease("large"):
            subprocess.run(command, cwd=folder, env=env, check=True, stdout=subprocess.DEVNULL)
        seconds, size = time.perf_counter() - began, (folder / "reports/large/index.html").stat().st_size
        print(f"{trials:,} trials of {POINTS:,} points: {seconds:.1f} s, and a page of {size / 1e6:.1f} MB")


def _fill(folder: Path) -> int:
    folder.mkdir(exist_ok=True)
    (folder / "nothing.py").write_text("def train(config, trial): ...")
    (folder / "large.yaml").write_text(SPACE)
    plan = make_plan(load(folder / "large.yaml"), Store(str(folder / "sweeps"), create=True))
    plan.store.sweeps.replace(plan.sweep)
    random, steps = np.random.default_rng(0), array("q", range(POINTS))
    for spec in plan.graph.values():
        end = 6000 * (1 + np.log10(spec.config["lr"] / 3e-3) ** 2) * spec.config["width"] ** -0.25
        fall = np.tanh((np.arange(POINTS) / (end * random.lognormal(0, 0.1)) - 1) * 8)
        loss = 0.6 - 0.4 * fall + random.normal(0, 0.02, POINTS)
        curves = {"loss": Curve(steps, array("d", loss.tobytes()), steps)}
        plan.store.finish(spec, Trial(folder / "no outputs", curves=curves), seconds=0)
    return len(plan.graph)
