"""A sweep of a small MLP: `sweeper run`, and a script for stock Ray Tune, each timed as a whole command.

Both have the same model, batches, first weights, schedule and evaluations. Only sweeper also writes MLflow,
stores weights and draws a report.
"""

import json
import os
import sys
import tempfile
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from benchmarks.timing import ROOT, sweeper, timed
from sweeper.analysis.wording import table

BATCH, EVALUATIONS = 32, 20
MAX_GAP = 0.05  # between the two final losses of the median trial, as training amplifies rounding


def show(steps: int, rates: int, seeds: int, layers: int, width: int, cores: int) -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    every = max(1, steps // EVALUATIONS)
    train = {"steps": steps, "batch": BATCH, "schedule": "cosine", "log_every": every, "eval_every": every}
    config = {"layers": layers, "width": width, "train": train}
    axes = {"train.lr": np.geomspace(3e-4, 1e-2, rates).tolist(), "seed": list(range(seeds))}
    space = {"trainable": str(ROOT / "benchmarks" / "mlp.py"), "config": config, "sweep": axes}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "mlp.yaml").write_text(json.dumps(space | {"resources": {"gpu": 0}}))
        ours = sweeper(folder, "run", "mlp.yaml").seconds
        theirs = timed(folder, "-m", "benchmarks.tuned", "mlp.yaml", "stock.json").seconds
        rows = json.loads(sweeper(folder, "results", "mlp", "--format", "json").output)
        stock = _losses(json.loads((folder / "stock.json").read_text()))
    stacked = _losses(rows)
    gap = median(abs(stacked[point] / stock[point] - 1) for point in stock)
    ways = {"stock Ray Tune, reused actors": (theirs, stock), "sweeper": (ours, stacked)}
    lines = [(way, f"{s:.1f}", f"{median(losses.values()):.5f}") for way, (s, losses) in ways.items()]
    print(f"Trials: {len(stock)}. Steps: {steps:,}. Cores: {len(os.sched_getaffinity(0))}.\n")
    print(table(("way", "seconds", "median test loss"), lines))
    print(
        f"\nsweeper is {theirs / ours:.2f} times as fast. The median trial's two losses are {gap:.1%} apart."
    )
    if not gap <= MAX_GAP:
        sys.exit("That is too far apart for the two to count as the same training.")


def _losses(rows: list[dict[str, Any]]) -> dict[tuple[float, int], float]:
    return {(row["params"]["train.lr"], row["params"]["seed"]): row["metrics"]["test_loss"] for row in rows}
