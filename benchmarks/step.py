"""The training step, in milliseconds a model."""

import tempfile
import time
from pathlib import Path
from statistics import median

import torch

import sweeper
from benchmarks import stock
from benchmarks.stock import Step
from sweeper.answer.wording import table
from trainables.regression import Config, Stack

ROUNDS, STREAMS = 5, 4
SHAPES = {"laptop": None, "paper": "paper"}  # the scales of model_recycling.yaml


def compare(shapes: list[str] | None, compile: bool, seconds: float) -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.set_num_threads(1)
    print(f"torch {torch.__version__} on {torch.cuda.get_device_name() if device == 'cuda' else 'one core'}")
    for shape in shapes or (list(SHAPES) if device == "cuda" else ["laptop"]):
        planned = sweeper.plan("model_recycling", scale=SHAPES[shape])
        config = Config.model_validate(next(t["config"] for t in planned["trials"] if not t["needs"]))
        ways = {"stock, eager": (stock.trainer(config, device, "eager"), 1)}
        if compile:
            ways["stock, torch.compile"] = stock.trainer(config, device, "compiled"), 1
        if compile and device == "cuda":
            graphs = [stock.trainer(config, device, "graph") for _ in range(STREAMS)]
            ways["stock, compiled blocks in a CUDA graph"] = graphs[0], 1
            ways[f"stock, {STREAMS} such graphs on streams"] = stock.on_streams(graphs), STREAMS
        stocks = list(ways)
        for members in sorted({1, Stack.size(config, device)}):
            step, kernels = _stacked(config, device, members)
            ways[f"sweeper, a stack of {members} (kernels: {kernels})"] = step, members
        times = _race(ways, device, seconds)
        best = min(times[name] for name in stocks)
        rows = [(name, f"{ms:.3f}", f"{best / ms:.2f}") for name, ms in times.items()]
        print(f"\n{table((f'{shape} shape', 'ms a model', 'speed against the best stock'), rows)}")


def _stacked(config: Config, device: str, members: int) -> tuple[Step, str]:
    trials = [sweeper.Trial(Path(tempfile.gettempdir()), device=device) for _ in range(members)]
    stack = Stack([config.model_copy(update={"seed": seed}) for seed in range(members)], trials)
    return stack.stepper, trials[0].info["kernels"]


def _race(ways: dict[str, tuple[Step, int]], device: str, seconds: float) -> dict[str, float]:
    """The ways take turns, so that a change in the machine's speed touches them all."""

    def timed(step: Step, count: int) -> float:
        began = time.perf_counter()
        for _ in range(count):
            step()
        if device == "cuda":
            torch.cuda.synchronize()
        return (time.perf_counter() - began) / count

    counts = {}
    for name, (step, _) in ways.items():
        timed(step, 3)
        counts[name] = max(1, int(seconds / ROUNDS / timed(step, 2)))
    rounds = [
        {name: timed(step, counts[name]) / n for name, (step, n) in ways.items()} for _ in range(ROUNDS)
    ]
    return {name: 1000 * median(times[name] for times in rounds) for name in ways}
