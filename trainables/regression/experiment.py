"""The regression task's loss and tests."""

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

XS, LAST = slice(0, None, 2), slice(-1, None)
CHUNK = 2**18  # guesses that the posterior holds at once: few enough for a core's cache


class Sequences(NamedTuple):
    x: Tensor  # on the CPU and in float64, as y is
    y: Tensor
    tokens: Tensor  # as the model takes them


class Stack(Training[Config]):
    @classmethod
    def interface(cls, config: Config) -> Interface:
        return Interface(config.task.dim, 2 * config.task.pairs - 1, 1)

    def __init__(self, configs: Sequence[Config], trials: Sequence[sweeper.Trial]) -> None:
        super().__init__(configs, trials)
        self._noise = self.column(lambda c: c.task.noise, torch.float64)
        self.pools = data.Pools([c.task for c in configs], self.seeds("pool"), self.device)
        self._task_stream, self._batch_stream = self.stream("tasks"), self.stream("batches")
        self._batch_offsets = torch.arange(self.config.train.batch, device=self.device)[None]
        self.tests = self._test_sets()
        if self.config.task.references and not self.config.task.has_posterior:
            for trial in trials:
                trial.warnings.append(
                    "This pool is too large for a posterior mean, so only ridge is reported."
                )

    def _test_sets(self) -> dict[str, Sequences]:
        """The same inputs and noise under new tasks and, for the references, under the pool's.

        They are made on the CPU, so that they are the same on every device.
        """
        count, seeds = self.config.train.test_sequences, self.seeds("eval")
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
        """Tokens and targets."""
        size = self.config.train.batch
        w = self.pools.draw(self._task_stream, step, size, training=True)
        x, y = data.examples(
            self._batch_stream, step * size + self._batch_offsets, w, self.config.task.pairs, self._noise
        )
        return data.tokens(x.to(self.dtype), y.to(self.dtype)), y.to(self.dtype)

    def loss(self, step: Tensor, hidden: Hidden) -> Tensor:
        tokens, y = self.batch(step)
        return (self.model.head(hidden(tokens, XS))[..., 0] - y).square().mean((1, 2))

    def measure(self, step: int, last: bool) -> dict[str, Tensor]:
        """`test_loss` is at the last position. The comparisons are over all, as in Raventós et al. (2023)."""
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
        """The loss by position, beside the references' on the same sequences."""
        x, y, _ = self.tests["new"]

        def reference(penalties: Sequence[float]) -> Tensor:
            return (torch.stack(list(map(references.ridge, x, y, penalties))) - y).square().mean(1)

        return {
            "loss_by_position": (1, self._test_losses(XS)),
            "least_squares_by_position": (1, reference([0] * len(self.configs))),
            "ridge_by_position": (1, reference([c.task.penalty for c in self.configs])),
        }

    def _predictions(self, test: Sequences, read: slice) -> Tensor:
        """(K, sequences, positions), on the CPU."""
        chunks = self.chunks(self.config.train.test_sequences)
        states = (self.model.hidden(test.tokens[:, rows[0]], read) for rows in chunks)
        return torch.cat([self.model.head(state)[..., 0] for state in states], 1).cpu()

    def _test_losses(self, read: slice) -> Tensor:
        """(K, positions), on new tasks."""
        predictions = self._predictions(self.tests["new"], read)
        return (
            (predictions - self.tests["new"].y[..., -predictions.shape[2] :].to(self.dtype)).square().mean(1)
        )

    @cached_property
    def _references(self) -> dict[str, dict[str, Tensor]]:
        """By test set, what each reference predicts (K, sequences, N)."""
        tasks, found = [c.task for c in self.configs], {}
        for name, (x, y, _) in self.tests.items():
            found[name] = {
                "ridge": torch.stack(list(map(references.ridge, x, y, [t.penalty for t in tasks])))
            }
            if self.config.task.has_posterior:
                found[name]["posterior"] = torch.stack(list(map(_posterior, x, y, tasks, self.seeds("pool"))))
        return found

    @classmethod
    def shape(cls, config: Config) -> list[Any]:
        """Add whether the posterior is reported, since the members of a stack report the same metrics."""
        reports_posterior = config.task.references and config.task.has_posterior
        return [*super().shape(config), reports_posterior]


def _posterior(x: Tensor, y: Tensor, task: Task, seed: int) -> Tensor:
    if task.pool == "all":  # and so Gaussian
        return references.ridge(x, y, task.penalty)
    pools, chunks = data.Pools([task], [seed], "cpu"), torch.arange(task.pool).split(-(-CHUNK // y.numel()))
    return references.posterior_mean(
        x, y, (pools.tasks_at(indices[None])[0] for indices in chunks), task.noise
    )


def _mean_squared_error(a: Tensor, b: Tensor) -> Tensor:
    return (a - b).square().mean((1, 2))
