"""The training step, in milliseconds a model."""

import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from statistics import median
from typing import Any, TypeVar

import torch

import sweeper
from benchmarks import stock
from benchmarks.stock import Step
from sweeper.analysis.wording import table
from trainables import regression, transformer

C = TypeVar("C", bound=transformer.Config)
Ways = dict[str, tuple[Step, int]]  # by name, a step and the number of models that take it

ROUNDS, STREAMS = 5, 4
SHAPES = {"laptop": None, "paper": "paper"}  # the scales of model_recycling.yaml


def compare(shapes: list[str] | None, compile: bool, seconds: float) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.set_num_threads(1)
    print(f"torch {torch.__version__} on {torch.cuda.get_device_name() if device == 'cuda' else 'one core'}")
    for shape in shapes or (list(SHAPES) if device == "cuda" else ["laptop"]):
        planned = sweeper.plan("model_recycling", scale=SHAPES[shape])
        config = regression.Config.model_validate(
            next(t["config"] for t in planned["trials"] if not t["needs"])
        )
        ways = _stock(config, device, compile)
        stocks = list(ways)
        for members in sorted({1, regression.Stack.size(config, device)}):
            stack = stacked(regression.Stack, config, device, members)
            name = f"sweeper, a stack of {members} (kernels: {stack.trials[0].info['kernels']})"
            ways[name] = stack.stepper, members
        times = race(ways, device, seconds)
        best = min(times[name] for name in stocks)
        rows = [(name, f"{ms:.3f}", f"{best / ms:.2f}") for name, ms in times.items()]
        print(f"\n{table((f'{shape} shape', 'ms a model', 'speed against the best stock'), rows)}")


def _stock(config: regression.Config, device: str, compile: bool) -> Ways:
    def trainer(way: stock.Way) -> Step:
        net = stock.model(config, regression.Stack.interface(config), device)
        return stock.trainer(config, net, stock.regression_batches(config, device), way)

    ways = {"stock, eager": (trainer("eager"), 1)}
    if compile:
        ways["stock, torch.compile"] = trainer("compiled"), 1
    if compile and device == "cuda":
        graphs = [trainer("graph") for _ in range(STREAMS)]
        ways["stock, compiled blocks in a CUDA graph"] = graphs[0], 1
        ways[f"stock, {STREAMS} such graphs on streams"] = stock.on_streams(graphs), STREAMS
    return ways


def stacked(
    kind: type[transformer.Training[C]],
    config: C,
    device: str,
    members: int,
    folder: Path | None = None,
    needs: Mapping[str, Path] | None = None,
) -> transformer.Training[C]:
    """A stack outside the engine, whose members differ in their seeds. Finishing it writes to `folder`."""
    outputs = folder or Path(tempfile.gettempdir())
    trials = [sweeper.Trial(outputs, needs or {}, device) for _ in range(members)]
    return kind([config.model_copy(update={"seed": seed}) for seed in range(members)], trials)


def each(call: Callable[[], Any], device: str, count: int = 1) -> float:
    """The seconds that a call takes, the device's work included."""
    wait = torch.cuda.synchronize if device == "cuda" else torch.cpu.synchronize
    wait()
    began = time.perf_counter()
    for _ in range(count):
        call()
    wait()
    return (time.perf_counter() - began) / count


def race(ways: Ways, device: str, seconds: float) -> dict[str, float]:
    """Milliseconds a model. The ways take turns, so that a change in the machine's speed touches them all."""
    counts = {}
    for name, (step, _) in ways.items():
        each(step, device, 3)
        counts[name] = max(1, int(seconds / ROUNDS / each(step, device, 2)))
    rounds = [
        {name: each(step, device, counts[name]) / n for name, (step, n) in ways.items()}
        for _ in range(ROUNDS)
    ]
    return {name: 1000 * median(times[name] for times in rounds) for name in ways}
