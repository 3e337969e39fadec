"""Every other place where a user waits: each command, small and large, and the same from Python."""

import tempfile
from array import array
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.timing import Timing, sweeper, timed
from sweeper.analysis.wording import table
from sweeper.contract.trial import Curve, Trial
from sweeper.planning.plan import make_plan
from sweeper.space.load import load
from sweeper.store.store import Store

FUNCTION = """
import sweeper

class Config(sweeper.Config):
    lr: float
    width: int
    seed: int

def train(config, trial): ...
"""
LAUGHS = ", ".join(f"a{i}: &a{i} [{', '.join([f'*a{i - 1}' if i else 'x'] * 9)}]" for i in range(12))
FILES = {
    "f.py": FUNCTION,
    "wrong.yaml": "trainable: f.py\nsweeep: {}",
    "aliases.yaml": f"trainable: f.py\nconfig: {{{LAUGHS}}}",
    "nested.yaml": "trainable: f.py\nconfig: " + "[" * 40_000,
    "long.yaml": "trainable: f.py\nconfig: {a: [" + "1," * 49_000 + "]}\nsweep: {b: {range: 1e9}}",
    "function.yaml": "trainable: f.py\nsweep: {lr: {geometric: [1e-5, 1, 1000]}, width: {range: 20}, seed: {range: 5}}",
    "transformer.yaml": "trainable: trainables.regression\n"
    "sweep: {train.lr: {geometric: [1e-5, 1, 1000]}, train.warmup: {range: [2, 22]}, seed: {range: 5}}",
    "random.yaml": "trainable: f.py\nconfig.seed: 0\nsweep: {lr: {log_uniform: [1e-5, 1]}, width: {int: [1, 99]}}\n"
    "search: {method: random, trials: 10000}",
    "large.yaml": "trainable: f.py\nsweep: {lr: {geometric: [1e-5, 1, 100]}, width: {range: 20}, seed: {range: 5}}",
    "small.yaml": "trainable: f.py\nsweep: {lr: [0.1, 0.2], width: [1], seed: {range: 5}}",
}


def show() -> None:
    with tempfile.TemporaryDirectory() as name:
        rows = [
            (what, f"{t.seconds:.2f}", f"{t.memory / 1e6:.0f}", goal)
            for what, t, goal in _measure(Path(name))
        ]
    print(table(("command", "seconds", "MB", "goal"), rows))


def _measure(folder: Path) -> Iterator[tuple[str, Timing, str]]:
    def thrice(*arguments: str, status: int = 0) -> Timing:
        runs = [sweeper(folder, *arguments, status=status) for _ in range(3)]
        return runs[0]._replace(seconds=median(run.seconds for run in runs))

    for name, text in FILES.items():
        (folder / name).write_text(text)
    yield "--help", thrice("--help"), "0.5 s"
    yield "an unknown key", thrice("plan", "wrong.yaml", status=2), "0.5 s"
    yield (
        "a bad value, with torch imported",
        thrice("plan", "entropy_plateau", "--set", "model.heads=5", status=2),
        "3 s",
    )
    for name in ("aliases", "nested", "long"):
        yield f"a file past a limit: {name}", sweeper(folder, "plan", f"{name}.yaml", status=2), "2 s, 500 MB"
    yield "plan entropy_plateau", thrice("plan", "entropy_plateau"), ""
    for name in ("function", "transformer"):
        yield f"plan of 100,000 points: {name}", sweeper(folder, "plan", f"{name}.yaml"), "10 s"
    yield (
        "plan --json of 100,000 points: function",
        sweeper(folder, "plan", "function.yaml", "--json"),
        "10 s",
    )
    yield "plan of 10,000 random points", sweeper(folder, "plan", "random.yaml"), ""
    for name, count, goal in (("small", 10, ""), ("large", 10_000, "2 s")):
        _fill(folder, name)
        for command in ("status", "results", "results --format json", "results --format csv"):
            yield f"{command} of {count:,} trials", thrice(*command.split(), name), goal
        yield (
            f"sweeper.results of {count:,} trials",
            timed(folder, "-c", f"import sweeper; sweeper.results({name!r})"),
            goal,
        )
    for command in ("list", "gc --yes", "schema", "init"):
        yield f"{command}, in that store", sweeper(folder, *command.split()), ""


def _fill(folder: Path, name: str) -> None:
    """Finished trials with three curves of 100 points."""
    plan = make_plan(load(folder / f"{name}.yaml"), Store(str(folder / "sweeps"), create=True))
    plan.store.sweeps.replace(plan.sweep)
    steps, draws = array("q", range(100)), np.random.default_rng(0)
    for id in plan.trials.keys() - plan.stored:
        curves = {
            metric: Curve(steps, array("d", draws.random(100)), steps)
            for metric in ("loss", "test_loss", "accuracy")
        }
        plan.store.finish(plan.graph[id], Trial(folder / "none", curves=curves, step=99), 1)
