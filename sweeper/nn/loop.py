"""The training loop that users' modules and the transformer share."""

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

    # Raise it when results change here or in the transformer. tests/test_versions.py records them.
    revision = 1
    optimizer: Optimizer

    @abstractmethod
    def backward(self, step: Tensor) -> Tensor:
        """Return each member's loss (K,) on its batch for `step`, and leave the gradients in `optimizer.grad`."""

    @abstractmethod
    def measure(self, step: int, last: bool) -> dict[str, Tensor]:
        """Return the metrics (K,) at an evaluation, or at the `last` step. Measuring must not change training."""

    @abstractmethod
    def named_views(self, row: Tensor, member: int) -> dict[str, Tensor]:
        """Return one member's row of the optimizer as a view for each parameter."""

    def __init__(self, configs: Sequence[C], trials: Sequence[Trial]) -> None:
        super().__init__(configs, trials)
        self.config = configs[0]  # for the fields that `shape` makes common to all
        self.device = trials[0].device
        self.dtype = self.weights_dtype(self.config)
        self.evaluations = self.config.train.evaluations()
        self._step = torch.zeros((), dtype=torch.int64, device=self.device)
        self._unlogged_losses: list[list[float]] = [[] for _ in configs]
        for trial in trials:
            trial.info["precision"] = self.config.train.precision

    @staticmethod
    def weights_dtype(config: Config) -> torch.dtype:
        return torch.float64 if config.train.precision == "float64" else torch.float32

    def seeds(self, draw: Draw) -> list[int]:
        """Return each member's seed for one sort of draw."""
        return [config.seed_of(draw) for config in self.configs]

    def train_step(self) -> Tensor:
        """Update every member once and return their losses, without waiting for the device."""
        with deterministic(self.device):
            losses = self.backward(self._step)
            self._step.add_(1)
            self.optimizer.step(self._step)
        return losses.detach()

    @cached_property
    def stepper(self) -> Step:
        """The function that takes a step: `train_step`, or on a GPU a `GraphedStep` around it."""
        if self.device == "cpu":
            return self.train_step
        reason = self.why_no_graph()
        if reason:
            self.record_graph_status(reason)
            return self.train_step
        return GraphedStep(self)

    def why_no_graph(self) -> str | None:
        """Return why the step can't be a CUDA graph, if that is known before it runs."""
        return None if self.trials[0].fast_paths else "a graph or a kernel had left the GPU unusable"

    def graph_state(self) -> list[Tensor]:
        """Return the tensors that a step updates."""
        return [self._step, *self._state_tensors().values()]

    def user_objects(self) -> list[object]:
        """Return the user's objects that a step uses, to be watched for changes that a graph would miss."""
        return []

    def record_graph_status(self, reason: str | None) -> None:
        """Record with each trial that its step is a CUDA graph, or why it is not."""
        for trial in self.trials:
            trial.info["cuda_graph"] = f"no: {reason}" if reason else "yes"

    def steps_left(self) -> int:
        return self.config.train.steps - int(self._step)

    def warn(self, text: str) -> None:
        """Add a warning to each trial that does not have it yet."""
        for trial in self.trials:
            if text not in trial.warnings:
                trial.warnings.append(text)

    def take_step(self, step: int) -> Tensor:
        """Take one step. A subclass adds here the work on the host that a graph can't replay."""
        return self.stepper()

    def advance(self, start: int, stop: int) -> None:
        if start == 0:
            self._evaluate(0)
        self._step.fill_(start)
        first_due = bisect_right(self.evaluations, start)
        end_of_due = bisect_right(self.evaluations, stop)
        step = start
        for evaluation_step in self.evaluations[first_due:end_of_due]:
            self._train(step, evaluation_step)
            self._evaluate(evaluation_step)
            step = evaluation_step
        if step < stop:
            self._train(step, stop)

    def _train(self, start: int, stop: int) -> None:
        """Take the steps from `start` to `stop`, and then log their losses, so that a GPU is waited for once."""
        losses = torch.stack([self.take_step(step) for step in range(start, stop)], 1)  # (K, steps)
        for member, member_losses in enumerate(losses.tolist()):
            log_every = self.configs[member].train.log_every
            window = self._unlogged_losses[member]
            for step, loss in enumerate(member_losses, start + 1):
                window.append(loss)
                if step % log_every == 0 or not math.isfinite(loss):
                    self.trials[member].report({"train_loss": fmean(window)}, step)
                    window.clear()

    def _evaluate(self, step: int, last: bool = False) -> None:
        with torch.no_grad(), deterministic(self.device):
            metrics = {name: values.tolist() for name, values in self.measure(step, last).items()}
        for member, trial in enumerate(self.trials):
            trial.report({name: values[member] for name, values in metrics.items()}, step)

    def finish(self) -> None:
        steps = self.config.train.steps
        for member, trial in enumerate(self.trials):
            window = self._unlogged_losses[member]
            if window:
                trial.report({"train_loss": fmean(window)}, steps)
            self.export(member, trial.outputs)
        self._evaluate(steps, last=True)

    def state(self, member: int) -> dict[str, Any]:
        state: dict[str, Any] = {}
        for key, rows in self._state_tensors().items():
            state[key] = self.named_views(rows[member].cpu(), member)
        state["unlogged"] = self._unlogged_losses[member]
        return state

    def load(self, member: int, state: dict[str, Any]) -> None:
        for key, rows in self._state_tensors().items():
            for name, view in self.named_views(rows[member], member).items():
                view.copy_(state[key][name])
        self._unlogged_losses[member] = list(state["unlogged"])

    def _state_tensors(self) -> dict[str, Tensor]:
        """Return the optimizer's (K, size) tensors, by the keys that stored checkpoints have."""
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
        """Return the prefixes of a trial whose model and data do not read `train.steps`.

        A decaying learning rate does depend on `train.steps`, but only after its warm-up.
        """
        train = config.train
        whole_run = Prefix(train.steps, config)
        if train.eval_every.log:  # log-spaced evaluations depend on the last step
            return [whole_run]
        constant_lr = train.model_copy(update={"steps": 0, "schedule": "constant", "final_fraction": 0.0})
        any_length = config.model_copy(update={"train": constant_lr})
        if train.schedule == "constant" or train.warmup >= train.steps:
            return [Prefix(train.steps, any_length)]
        if train.warmup:
            return [Prefix(train.warmup, any_length), whole_run]
        return [whole_run]
