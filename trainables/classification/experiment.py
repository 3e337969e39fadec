"""Training on labelled sequences. K members, B sequences, N examples."""

from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import Any, Generic, Protocol, TypeVar

import torch
from torch import Tensor

import sweeper
from trainables.classification.epochs import Epochs
from trainables.streams import Stream
from trainables.transformer import Config, Hidden, Training

LAST = slice(-1, None)


class Labelled(Protocol):
    @property
    def tokens(self) -> Tensor:
        """They end where the last label is predicted."""

    @property
    def labels(self) -> Tensor:
        """(K, B, N)"""


C = TypeVar("C", bound=Config)
S = TypeVar("S", bound=Labelled)


class Classification(Training[C], Generic[C, S]):
    """The loss is on every example, and accuracy on the last. The config has a `task.sequences`."""

    @property
    @abstractmethod
    def read(self) -> slice:
        """The positions at which labels are predicted."""

    @abstractmethod
    def sequences(self, stream: Stream, rows: Tensor, held_out: bool, step: Tensor | None = None) -> S:
        """A sequence for each of the stream's rows: for a `step` of training, or else in the test setting."""

    def extra_loss(self, states: Tensor, batch: S) -> Tensor | None:
        """(K,), from the last hidden states (K, B, N, D). It is trained on, and left out of `train_loss`."""
        return None

    def batch(self, step: Tensor) -> S:
        epochs, stream = self._training_set
        return self.sequences(stream, epochs.rows(step), False, step)

    def loss(self, step: Tensor, hidden: Hidden) -> Tensor:
        batch = self.batch(step)
        states = hidden(batch.tokens, self.read)
        loss = cross_entropy(self.model.head(states), batch.labels).mean((1, 2))
        extra = self.extra_loss(states, batch)
        return loss if extra is None else loss + (extra - extra.detach())

    @cached_property
    def _training_set(self) -> tuple[Epochs, Stream]:
        config: Any = self.config
        return Epochs(config.task.sequences, config.train.batch, self.stream("epochs")), self.stream(
            "batches"
        )

    def test_set(self, held_out: bool = True, count: int | None = None) -> Iterator[S]:
        """Sequences in the test setting, piece by piece: of held-out inputs, or else of training inputs."""
        stream = self.stream("test" if held_out else "probe", inherited=True)
        for rows in self.chunks(count or self.config.train.test_sequences):
            yield self.sequences(stream, rows, held_out)

    def scores(self, read: slice, held_out: bool = True) -> tuple[Tensor, Tensor]:
        """Loss and accuracy (K, positions) on the test set."""
        pieces = []
        for batch in self.test_set(held_out):
            logits = self.model.head(self.model.hidden(batch.tokens, read))
            labels = batch.labels[..., -logits.shape[2] :]
            pieces.append(torch.stack([cross_entropy(logits, labels), logits.argmax(-1) == labels]).double())
        loss, accuracy = torch.cat(pieces, 2).mean(2)
        return loss, accuracy

    def measure(self, step: int, last: bool) -> dict[str, Tensor]:
        loss, accuracy = self.scores(LAST)
        return {"test_loss": loss[:, 0], "accuracy": accuracy[:, 0]}


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """At every position. A few classes go first, as a softmax over a short last axis is slow on a CPU."""
    if logits.shape[-1] < 16:
        return -logits.movedim(-1, 0).contiguous().log_softmax(0).gather(0, labels[None])[0]
    return -logits.log_softmax(-1).gather(-1, labels[..., None])[..., 0]


def above_chance(chance: float, ratio: float, sequences: int) -> sweeper.Plateau:
    """The plateau ends at `ratio` times chance, or higher if so few `sequences` could get there by luck."""
    noise = (chance * (1 - chance) / sequences) ** 0.5
    return sweeper.Plateau(
        metric="accuracy", above=round(max(ratio * chance, chance + 4 * noise), 3), lasting=3
    )
