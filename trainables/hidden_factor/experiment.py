"""The hidden-factor task's loss, accuracy and probes."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

import sweeper
from trainables.hidden_factor.config import Config
from trainables.hidden_factor.data import Data, Epochs, Images
from trainables.tokenizer import load_tokens
from trainables.transformer import Interface, Training, probe

IMAGES, LAST = slice(0, None, 2), slice(-1, None)


class Stack(Training[Config]):
    @classmethod
    def interface(cls, config: Config) -> Interface:
        labels = max(config.task.ranges)
        return Interface(config.tokenizer.latent + labels, 2 * config.task.pairs - 1, labels)

    def __init__(self, configs: Sequence[Config], trials: Sequence[sweeper.Trial]) -> None:
        super().__init__(configs, trials)
        config = self.config
        self.data = Data(configs, load_tokens(trials[0].needs["tokens"]), self.dtype, self.device)
        self._epochs = Epochs(config.task.sequences, config.train.batch, self.stream("epochs"))
        self._batches = self.stream("batches")
        self._fixed_share = self.column(lambda c: c.task.fixed_share, torch.float64)
        self._fixed_steps = self.column(lambda c: c.task.fixed_steps)
        self._weights_depth, self._context_depth = (
            1 + (config.model.layers // 2 if layer is None else layer)
            for layer in (config.probe.weights_layer, config.probe.context_layer)
        )

    def loss(self, step: Tensor, predict: Callable[[Tensor, slice], Tensor]) -> Tensor:
        share = self._fixed_share + (step < self._fixed_steps)
        batch = self.data.sequences(self.data.train, self._batches, self._epochs.rows(step), share)
        return _cross_entropy(predict(batch.tokens, IMAGES), batch.labels).mean((1, 2))

    def measure(self, step: int, last: bool) -> dict[str, Tensor]:
        probing = step % self.periods(self.config)[-1] == 0
        if last and probing:
            return {}
        depths = sorted({self._context_depth, self.model.layers})
        stream, pieces = self.stream("test", inherited=True), []
        for rows in self.chunks(self.config.train.test_sequences):
            batch = self.data.sequences(self.data.test, stream, rows)
            states = [x[:, :, 0] for x in self.model.residuals(batch.tokens, LAST, depths)]
            pieces.append(
                (self.model.head(states[-1]), batch.labels[..., -1], states[0].clone(), batch.factor)
            )
        logits, labels, states_seen, factors = (torch.cat(part, 1) for part in zip(*pieces, strict=True))
        metrics = {
            "test_loss": _cross_entropy(logits, labels).mean(1),
            "accuracy": (logits.argmax(-1) == labels).double().mean(1),
        }
        if probing or last:
            metrics["weights_score"] = self._weights_score()
            metrics["context_score"] = self._context_score(states_seen, factors)
        return metrics

    def _weights_score(self) -> Tensor:
        """How well every factor can be read from an image that has no context."""

        def alone(images: Images) -> tuple[Tensor, Tensor]:
            picks = torch.arange(min(self.config.probe.images, len(images.tokens)), device=self.device)
            picks = picks.expand(len(self.configs), -1)  # the split has shuffled them
            states = [
                self.model.residuals(self.data.shown(images, piece[..., None]), LAST, [self._weights_depth])
                for piece in picks.split(1024, 1)
            ]
            return torch.cat([state[:, :, 0] for (state,) in states], 1), images.values[picks]

        return probe.score(*alone(self.data.train), *alone(self.data.test), self.config.task.sizes)

    def _context_score(self, test: Tensor, test_factors: Tensor) -> Tensor:
        """How well the hidden factor can be read at the last image, under the test setting's mappings."""
        stream, pieces = self.stream("probe", inherited=True), []
        for rows in self.chunks(self.config.probe.sequences):
            batch = self.data.sequences(self.data.train, stream, rows)
            (state,) = self.model.residuals(batch.tokens, LAST, [self._context_depth])
            pieces.append((state[:, :, 0].clone(), batch.factor))
        fit, factors = (torch.cat(part, 1) for part in zip(*pieces, strict=True))
        sizes = [len(self.config.task.sizes)]
        return probe.score(fit, factors[..., None], test, test_factors[..., None], sizes)

    @classmethod
    def shape(cls, config: Config) -> list[Any]:
        task = config.task.model_dump(exclude={"mappings", "fixed_share", "fixed_steps"})
        return [*super().shape(config), task, config.probe, config.tokenizer]

    @classmethod
    def periods(cls, config: Config) -> list[int]:
        return [config.train.eval_every, config.train.eval_every * config.probe.every]

    @classmethod
    def prefixes(cls, config: Config) -> list[sweeper.Prefix]:
        """Every warm-up is, while it lasts, the trial that has only the fixed mapping."""
        (whole,) = super().prefixes(config)
        if not config.task.fixed_steps:
            return [whole]
        task = config.task.model_copy(update={"fixed_share": 1.0, "fixed_steps": 0})
        warm_up = sweeper.Prefix(
            min(config.task.fixed_steps, whole.until), whole.config.model_copy(update={"task": task})
        )
        return [warm_up, whole] if warm_up.until < whole.until else [warm_up]


def _cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """At every position. Classes go first, as a softmax over a short last axis is slow on a CPU."""
    return -logits.movedim(-1, 0).contiguous().log_softmax(0).gather(0, labels[None])[0]
