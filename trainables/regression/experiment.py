"""The regression task's loss and tests."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

import sweeper
from trainables.regression import data, references
from trainables.regression.config import Config, Task
from trainables.streams import Stream
from trainables.transformer import Hidden, Interface, Training

XS = slice(0, None, 2)  # the positions of the inputs
LAST = slice(-1, None)
CHUNK = 2**18  # predictions that the posterior holds at once: few enough for a core's cache


class Sequences(NamedTuple):
    x: Tensor  # on the CPU and in float64, as y is
    y: Tensor
    tokens: Tensor  # as the model takes them


class Stack(Training[Config]):
    @classmethod
    def interface(cls, config: Config) -> Interface:
        return Interface(inputs=config.task.dim, length=2 * config.task.pairs - 1, outputs=1)

    def __init__(self, configs: Sequence[Config], trials: Sequence[sweeper.Trial]) -> None:
        super().__init__(configs, trials)
        self._noise = self.column(lambda c: c.task.noise, torch.float64)
        self.pools = data.Pools([c.task for c in configs], self.seeds("pool"), self.device)
        self._task_stream = self.stream("tasks")
        self._batch_stream = self.stream("batches")
        self._batch_offsets = torch.arange(self.config.train.batch, device=self.device)[None]
        self.tests = self._test_sets()
        if self.config.task.references and not self.config.task.has_posterior:
            self.warn("This pool is too large for a posterior mean, so only ridge is reported.")

    def _test_sets(self) -> dict[str, Sequences]:
        """Return test sets with the same inputs and noise: under new tasks and, for the references, the pool's.

        They are made on the CPU, so that they are the same on every device.
        """
        count = self.config.train.test_sequences
        seeds = self.seeds("eval")
        pools = data.Pools([c.task for c in self.configs], self.seeds("pool"), "cpu")
        rows = torch.arange(count)[None]
        tasks = {"new": pools.from_prior(Stream("test/tasks", seeds), rows)}
        if self.config.task.references:
            tasks["pool"] = pools.draw(Stream("test/pool", seeds), 0, count, training=False)
        tests = {}
        for name, w in tasks.items():
            x, y = data.examples(Stream("test", seeds), rows, w, self.config.task.pairs, self._noise.cpu())
            tests[name] = Sequences(x, y, data.tokens(x, y).to(self.device, self.dtype))
        return tests

    def batch(self, step: Tensor) -> tuple[Tensor, Tensor]:
        """Return the tokens and targets of the batch for `step`."""
        size = self.config.train.batch
        w = self.pools.draw(self._task_stream, step, size, training=True)
        rows = step * size + self._batch_offsets
        x, y = data.examples(self._batch_stream, rows, w, self.config.task.pairs, self._noise)
        return data.tokens(x.to(self.dtype), y.to(self.dtype)), y.to(self.dtype)

    def loss(self, step: Tensor, hidden: Hidden) -> Tensor:
        tokens, y = self.batch(step)
        predictions = self.model.head(hidden(tokens, XS))[..., 0]
        return _mean_squared_error(predictions, y)

    def measure(self, step: int, last: bool) -> dict[str, Tensor]:
        """Return `test_loss` at the last position, and comparisons over all, as in Raventós et al. (2023)."""
        metrics = {"test_loss": self._test_losses(LAST)[:, 0]}
        if self.config.task.references:
            for name, test in self.tests.items():
                predictions = self._predictions(test, XS)
                metrics[f"{name}_loss"] = _mean_squared_error(predictions, test.y)
                for reference, reference_predictions in self._references[name].items():
                    metrics[f"{name}_{reference}_loss"] = _mean_squared_error(reference_predictions, test.y)
                    metrics[f"{name}_{reference}_distance"] = _mean_squared_error(
                        reference_predictions, predictions
                    )
        return metrics

    def profile(self) -> dict[str, tuple[int, Tensor]]:
        """Return the loss by position, beside the references' on the same sequences."""
        x, y, _ = self.tests["new"]

        def ridge_losses(penalties: Sequence[float]) -> Tensor:
            return (_ridge(x, y, penalties) - y).square().mean(1)

        return {
            "loss_by_position": (1, self._test_losses(XS)),
            "least_squares_by_position": (1, ridge_losses([0] * len(self.configs))),
            "ridge_by_position": (1, ridge_losses([c.task.penalty for c in self.configs])),
        }

    def _predictions(self, test: Sequences, read: slice) -> Tensor:
        """Return the model's predictions (K, sequences, positions), on the CPU."""
        chunks = self.chunks(self.config.train.test_sequences)
        states = (self.model.hidden(test.tokens[:, rows[0]], read) for rows in chunks)
        return torch.cat([self.model.head(state)[..., 0] for state in states], 1).cpu()

    def _test_losses(self, read: slice) -> Tensor:
        """Return the loss (K, positions) on new tasks."""
        test = self.tests["new"]
        predictions = self._predictions(test, read)
        targets = test.y[..., -predictions.shape[2] :].to(self.dtype)
        return (predictions - targets).square().mean(1)

    @cached_property
    def _references(self) -> dict[str, dict[str, Tensor]]:
        """The predictions (K, sequences, N) of each reference, by test set and then by reference."""
        tasks = [config.task for config in self.configs]
        predictions = {}
        for name, (x, y, _) in self.tests.items():
            predictions[name] = {"ridge": _ridge(x, y, [task.penalty for task in tasks])}
            if self.config.task.has_posterior:
                by_member = map(_posterior, x, y, tasks, self.seeds("pool"))
                predictions[name]["posterior"] = torch.stack(list(by_member))
        return predictions

    @classmethod
    def shape(cls, config: Config) -> list[Any]:
        """Add whether the posterior is reported, since the members of a stack report the same metrics."""
        reports_posterior = config.task.references and config.task.has_posterior
        return [*super().shape(config), reports_posterior]


def _ridge(x: Tensor, y: Tensor, penalties: Sequence[float]) -> Tensor:
    """Return ridge's predictions (K, sequences, N), with each member's penalty."""
    return torch.stack([references.ridge(x[k], y[k], penalty) for k, penalty in enumerate(penalties)])


def _posterior(x: Tensor, y: Tensor, task: Task, seed: int) -> Tensor:
    """Return the posterior mean's predictions (sequences, N) for one member."""
    if task.pool == "all":  # and so Gaussian
        return references.ridge(x, y, task.penalty)
    pools = data.Pools([task], [seed], "cpu")
    tasks_per_chunk = math.ceil(CHUNK / y.numel())
    chunks = (pools.tasks_at(indices[None])[0] for indices in torch.arange(task.pool).split(tasks_per_chunk))
    return references.posterior_mean(x, y, chunks, task.noise)


def _mean_squared_error(a: Tensor, b: Tensor) -> Tensor:
    return (a - b).square().mean((1, 2))
