"""The regression task's loss and tests."""

from collections.abc import Sequence

import torch
from torch import Tensor

import sweeper
from trainables.regression import data
from trainables.regression.config import Config
from trainables.streams import Stream
from trainables.transformer import Hidden, Interface, Training

XS, LAST = slice(0, None, 2), slice(-1, None)


class Stack(Training[Config]):
    @classmethod
    def interface(cls, config: Config) -> Interface:
        return Interface(config.task.dim, 2 * config.task.pairs - 1, 1)

    def __init__(self, configs: Sequence[Config], trials: Sequence[sweeper.Trial]) -> None:
        super().__init__(configs, trials)
        task, seeds = self.config.task, self.seeds("eval")
        self._noise = self.column(lambda c: c.task.noise, torch.float64)
        # The pools and the test set are made on the CPU, so that they are the same on every device.
        places = torch.arange(max(config.task.pool for config in configs))[None]
        self.pools = data.tasks(Stream("pool", self.seeds("pool")), places, task.dim).to(self.device)
        self._beyond_pool = places.to(self.device) >= self.column(lambda c: c.task.pool)
        rows = torch.arange(self.config.train.test_sequences)[None]
        new_tasks = data.tasks(Stream("test/tasks", seeds), rows, task.dim)
        self._test = data.examples(Stream("test", seeds), rows, new_tasks, task.pairs, self._noise.cpu())
        self._test_tokens = data.tokens(*self._test).to(self.device, self.dtype)
        self._test_y = self._test[1].to(self.device, self.dtype)
        self._picks, self._batches = self.stream("tasks"), self.stream("batches")
        self._places = torch.arange(self.config.train.batch, device=self.device)[None]

    def batch(self, step: Tensor) -> tuple[Tensor, Tensor]:
        """Tokens and targets. The tasks are drawn from the pool without replacement."""
        size = self.config.train.batch
        lots = self._picks.bits(step, self.pools.shape[1]).masked_fill(self._beyond_pool, -1)
        w = self.pools.take_along_dim(lots.topk(size).indices[..., None], 1)
        x, y = data.examples(
            self._batches, step * size + self._places, w, self.config.task.pairs, self._noise
        )
        return data.tokens(x.to(self.dtype), y.to(self.dtype)), y.to(self.dtype)

    def loss(self, step: Tensor, hidden: Hidden) -> Tensor:
        tokens, y = self.batch(step)
        return (self.model.head(hidden(tokens, XS))[..., 0] - y).square().mean((1, 2))

    def measure(self, step: int, last: bool) -> dict[str, Tensor]:
        return {"test_loss": self._test_losses(LAST)[:, 0]}

    def profile(self) -> dict[str, tuple[int, Tensor]]:
        """The loss by position, beside the references' on the same sequences."""

        def reference(penalties: Sequence[float]) -> Tensor:
            return torch.stack(list(map(data.ridge_errors, *self._test, penalties))).square().mean(1)

        return {
            "loss_by_position": (1, self._test_losses(XS)),
            "least_squares_by_position": (1, reference([0] * len(self.configs))),
            "ridge_by_position": (1, reference([c.task.dim * c.task.noise**2 for c in self.configs])),
        }

    def _test_losses(self, read: slice) -> Tensor:
        """(K, positions), on new tasks."""
        pieces = self.chunks(self.config.train.test_sequences)
        states = (self.model.hidden(self._test_tokens[:, rows[0]], read) for rows in pieces)
        guesses = torch.cat([self.model.head(state)[..., 0] for state in states], 1)
        return (guesses - self._test_y[..., -guesses.shape[2] :]).square().mean(1)
