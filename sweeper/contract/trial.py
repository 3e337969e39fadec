"""A trainable's view of the trial that it is training."""

import math
import operator
import re
import time
from array import array
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, SupportsFloat

LOSSES = ("loss", "train_loss")
METRIC_NAME = re.compile(r"\w[\w .-]*(/\w[\w .-]*)*")  # what MLflow takes on every system


def metric_name(name: str) -> str:
    """Another tool's name for a metric, with `_` for each character that can't be in one here."""
    parts = (re.sub(r"^\W|[^\w .-]", "_", part) or "_" for part in name[:240].split("/"))
    return "/".join(parts)[:250].rstrip("/")


class Checkpoint(NamedTuple):
    step: int
    state: Any


@dataclass
class Curve:
    """One metric by step. The times, in milliseconds, are kept so that MLflow always sees the same points."""

    steps: "array[int]" = field(default_factory=lambda: array("q"))
    values: "array[float]" = field(default_factory=lambda: array("d"))
    times: "array[int]" = field(default_factory=lambda: array("q"))


@dataclass
class Trial:
    """The engine hands one to each trial. One made by hand keeps everything in memory, which suits a test."""

    outputs: Path
    """A folder, stored when the trial is done and given to the trials that need it."""

    needs: Mapping[str, Path] = field(default_factory=dict)
    """The outputs of each need, to be read and not changed."""

    device: str = "cpu"
    id: str = ""
    curves: dict[str, Curve] = field(default_factory=dict)

    inputs: Mapping[str, Path] = field(default_factory=dict)
    """Where each file of the search space's `inputs:` is on this machine."""

    configs: Mapping[str, dict[str, Any]] = field(default_factory=dict)
    """Each need's config, as plain data."""

    history: Mapping[str, Mapping[int, Path]] = field(default_factory=dict)
    """For each need that is taken from another search space, its kept weights by step."""

    loaders: Mapping[str, Callable[[dict[str, Any], Path], Any]] = field(default_factory=dict)
    """The `load` of each need's trainable."""

    info: dict[str, str] = field(default_factory=dict)
    """How the trial was trained, such as its kernel path. It is recorded, and not hashed."""

    warnings: list[str] = field(default_factory=list)
    """What the user must be told. Each shows in the terminal and beside the trial's results."""

    fast_paths: bool = True
    """Whether CUDA graphs and custom kernels may be used. It is false once they have raised `FastPathError`."""

    diverged: bool = False
    step: int = -1
    """The latest step reported."""

    _saved: Checkpoint | None = None

    def report(self, metrics: Mapping[str, SupportsFloat], step: int | None = None) -> None:
        """Add a point to each metric's curve, by default at the next step.

        A `loss` or `train_loss` that is not finite makes the trial diverged, and is its last report.
        """
        if self.diverged:
            return
        step = self.step + 1 if step is None else operator.index(step)
        now = time.time_ns() // 1_000_000
        for name, reported in metrics.items():
            value = float(reported)
            curve = self.curves.get(name) or self._start_curve(name)
            if curve.steps and step < curve.steps[-1]:
                raise ValueError(f"{name} was reported at step {step} after step {curve.steps[-1]}.")
            if curve.steps and step == curve.steps[-1]:
                if value == curve.values[-1]:
                    continue
                del curve.steps[-1], curve.values[-1], curve.times[-1]
            curve.steps.append(step)
            curve.values.append(value)
            curve.times.append(now)
            if name in LOSSES and not math.isfinite(value):
                self.diverged = True
        self.step = max(self.step, step)

    def checkpoint(self, state: Any, step: int) -> None:
        """Save `state` with the curves and outputs so far: tensors, arrays and plain data, nested at will."""
        self._saved = Checkpoint(step, state)

    def restore(self) -> Checkpoint | None:
        """Go back to the latest checkpoint, curves and outputs included. None if there is none."""
        return self._saved

    def load(self, need: str, step: int | None = None) -> Any:
        """A need's model, as its trainable loads it: at one of the steps in its `history`, if one is given."""
        loader = self.loaders[need]
        folder = self.needs[need] if step is None else self.history[need][step]
        return loader(self.configs[need], folder)

    def _start_curve(self, name: str) -> Curve:
        if not (isinstance(name, str) and len(name) <= 250 and METRIC_NAME.fullmatch(name)):
            raise ValueError(
                f"{name!r} can't name a metric. Use up to 250 letters, digits, spaces and _ - . /"
            )
        return self.curves.setdefault(name, Curve())
