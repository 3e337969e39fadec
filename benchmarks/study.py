"""The whole recycling study, as `sweeper run` and as a script for stock Ray Tune, with every trial cut short.

Starting, compiling and finishing cost the same at any length, so they are counted once. Only steady work,
which is what a trial does after its first stretch between evaluations, is extrapolated.
"""

import json
import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import sweeper
from benchmarks import timing
from sweeper.store.store import Store

SPACE, SCALE = "model_recycling", "paper"


class Side(NamedTuple):
    seconds: float  # of the whole command, as it was run
    extrapolated: float  # to the paper's steps
    losses: list[float]  # each trial's mean over its last stretch


class Study(NamedTuple):
    steps: int
    full_steps: int
    stock: Side
    ours: Side


def run(folder: Path, device: str, steps: int, smaller: Mapping[str, Any]) -> Study:
    full_steps = sweeper.plan(SPACE, scale=SCALE)["trials"][0]["config"]["train"]["steps"]
    short = {**smaller, "train.steps": steps, "transfer.donor.train.steps": steps}
    trials = sorted(sweeper.plan(SPACE, scale=SCALE, set=short)["trials"], key=lambda t: len(t["needs"]))
    configs = {trial["id"]: trial["config"] for trial in trials}
    train = trials[0]["config"]["train"]
    every, logged = train["eval_every"], train["eval_every"] // train["log_every"]

    def side(seconds: float, steady: float, losses: list[float]) -> Side:
        return Side(seconds, seconds + steady * (full_steps - steps) / (steps - every), losses)

    (folder / "configs.json").write_text(json.dumps(configs))
    seconds = timing.timed(folder, "-m", "benchmarks.recycled", "configs.json", device, "stock.json").seconds
    found = json.loads((folder / "stock.json").read_text())
    stock = side(seconds, found["steady"], [fmean(found["losses"][id]) for id in configs])

    settings = short | {"resources.gpu": int(device == "cuda"), "resources.slots": 1}
    options = [f"--set={key}={value}" for key, value in settings.items()]
    seconds = timing.sweeper(folder, "run", SPACE, "--scale", SCALE, *options).seconds
    store = Store(str(folder / "sweeps"))
    curves = [store.curves(result)["train_loss"] for id in configs if (result := store.result(id))]
    steady = covered((curve.times[logged - 1], curve.times[-1]) for curve in curves) / 1000
    return Study(steps, full_steps, stock, side(seconds, steady, [fmean(c.values[-logged:]) for c in curves]))


def covered(spans: Iterable[tuple[float, float]]) -> float:
    """The length of their union: a stack's members train at the same time."""
    total, reached = 0.0, -math.inf
    for start, stop in sorted(spans):
        total, reached = total + max(0, stop - max(start, reached)), max(reached, stop)
    return total
