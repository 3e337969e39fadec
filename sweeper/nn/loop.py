"""The one training loop."""

import math
from abc import abstractmethod
from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property
from statistics import fmean
from typing import Any, TypeVar

import torch
from torch import Tensor

from sweeper.contract.stack import Prefix, Stack
from sweeper.contract.trial import Trial
from sweeper.nn.config import Config, Draw
from sweeper.nn.determinism import deterministic
from sweeper.nn.graph import Step
from sweeper.nn.graphed_step import GraphedStep
from sweeper.nn.optimizer import Optimizer

C = TypeVar("C", bound=Config)


class Loop(Stack[C]):
    """Steps, logs, evaluates and resumes K models. A subclass has the models, and makes their `optimizer`."""

    revision = 1
    optimizer: Optimizer

    @abstractmethod
    def backward(self, step: Tensor) -> Tensor:
        """Each member's loss (K,) on its batch for `step`, leaving all gradients in `optimizer.grad`."""

    @abstractmethod
    def measure(self, step: int, last: bool) -> dict[str, Tensor]:
        """Metrics (K,) at an evaluation, or at the `last` step. It must not change training."""

    @abstractmethod
    def named_views(self, row: Tensor, member: int) -> dict[str, Tensor]:
        """One member's row of the optimizer, as a view for each parameter."""

    def __init__(self, configs: Sequence[C], trials: Sequence[Trial]) -> None:
        super().__init__(configs, trials)
        self.config = configs[0]  # for the fields that `shape` makes common to all
        self.device = trials[0].device
        self.dtype = self.weights_dtype(self.config)
        self.evaluations = self.config.train.evaluations()
        self._step = torch.zeros((), dtype=torch.int64, device=self.device)
        self._unlogged: list[list[float]] = [[] for _ in configs]
        for trial in trials:
            trial.info["precision"] = self.config.train.precision

    @staticmethod
    def weights_dtype(config: Config) -> torch.dtype:
        return torch.float64 if config.train.precision == "float64" else torch.float32

    def seeds(self, draw: Draw) -> list[int]:
        return [config.seed_of(draw) for config in self.configs]

    def train_step(self) -> Tensor:
        """One update of every member. It returns their losses, and never waits for the device."""
        with deterministic(self.device):
            losses = self.backward(self._step)
            self.optimizer.step(self._step.add_(1))
        return losses.detach()

    @cached_property
    def stepper(self) -> Step:
        """`train_step` as this device runs it best."""
        if self.device == "cpu":
            return self.train_step
        if reason := self.why_no_graph():
            self.record_graph_status(reason)
            return self.train_step
        return GraphedStep(self)

    def why_no_graph(self) -> str | None:
        """Why the step can't be a CUDA graph, if that is known before it runs."""
        return None if self.trials[0].fast_paths else "a graph or a kernel had left the GPU unusable"

    def graph_state(self) -> list[Tensor]:
        """The tensors that a step updates."""
        return [self._step, *self._rows().values()]

    def user_objects(self) -> list[object]:
        """The user's objects that a step runs or reads. They are watched for changes that a graph would miss."""
        return []

    def record_graph_status(self, reason: str | None) -> None:
        """Record with each trial that its step is a CUDA graph, or why it is not."""
        for trial in self.trials:
            trial.info["cuda_graph"] = f"no: {reason}" if reason else "yes"

    def steps_left(self) -> int:
        return self.config.train.steps - int(self._step)

    def warn(self, text: str) -> None:
        for trial in self.trials:
            if text not in trial.warnings:
                trial.warnings.append(text)

    def take_step(self, step: int) -> Tensor:
        """The place for what a step needs from the host, which a graph can't replay."""
        return self.stepper()

    def advance(self, start: int, stop: int) -> None:
        if start == 0:
            self._evaluate(0)
        self._step.fill_(start)
        due = self.evaluations[bisect_right(self.evaluations, start) : bisect_right(self.evaluations, stop)]
        for end in due:
            self._train(start, end)
            self._evaluate(start := end)
        if start < stop:
            self._train(start, stop)

    def _train(self, start: int, stop: int) -> None:
        losses = torch.stack([self.take_step(step) for step in range(start, stop)], 1).tolist()
        for config, trial, window, own in zip(self.configs, self.trials, self._unlogged, losses, strict=True):
            every = config.train.log_every
            for step, loss in enumerate(own, start + 1):
                window.append(loss)
                if step % every == 0 or not math.isfinite(loss):
                    trial.report({"train_loss": fmean(window)}, step)
                    window.clear()

    def _evaluate(self, step: int, last: bool = False) -> None:
        with torch.no_grad(), deterministic(self.device):
            metrics = {name: values.tolist() for name, values in self.measure(step, last).items()}
        for member, trial in enumerate(self.trials):
            trial.report({name: values[member] for name, values in metrics.items()}, step)

    def finish(self) -> None:
        steps = self.config.train.steps
        for member, (trial, window) in enumerate(zip(self.trials, self._unlogged, strict=True)):
            if window:
                trial.report({"train_loss": fmean(window)}, steps)
            self.export(member, trial.outputs)
        self._evaluate(steps, last=True)

    def state(self, member: int) -> dict[str, Any]:
        tensors = {part: self.named_views(rows[member].cpu(), member) for part, rows in self._rows().items()}
        return tensors | {"unlogged": self._unlogged[member]}

    def load(self, member: int, state: dict[str, Any]) -> None:
        for part, rows in self._rows().items():
            for name, view in self.named_views(rows[member], member).items():
                view.copy_(state[part][name])
        self._unlogged[member] = list(state["unlogged"])

    def _rows(self) -> dict[str, Tensor]:
        return {
            "weights": self.optimizer.flat,
            "mean": self.optimizer.exp_avg,
            "square": self.optimizer.exp_avg_sq,
        }

    @classmethod
    def steps(cls, config: C) -> int:
        return config.train.steps

    @classmethod
    def periods(cls, config: C) -> list[int]:
        every = config.train.eval_every.every
        return [every] if every else []

    @classmethod
    def prefixes(cls, config: C) -> list[Prefix]:
        """For a model and data that don't read `train.steps`. A falling rate does, after its warm-up."""
        train = config.train
        whole = Prefix(train.steps, config)
        if train.eval_every.log:  # the curves' own steps depend on the last
            return [whole]
        steady = train.model_copy(update={"steps": 0, "schedule": "constant", "final_fraction": 0.0})
        endless = config.model_copy(update={"train": steady})
        if train.schedule == "constant" or train.warmup >= train.steps:
            return [Prefix(train.steps, endless)]
        return [Prefix(train.warmup, endless), whole] if train.warmup else [whole]
