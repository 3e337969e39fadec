"""Training on labelled sequences. K members, B sequences, N examples."""

from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property
from typing import Any, Generic, Protocol, TypeVar, cast

import torch
from torch import Tensor

from trainables.classification.config import Train
from trainables.classification.epochs import Epochs
from trainables.streams import Stream
from trainables.transformer import Config, Hidden, Training

LAST = slice(-1, None)


class Labelled(Protocol):
    @property
    def tokens(self) -> Tensor:
        """The input tokens, which end where the last label is predicted."""

    @property
    def labels(self) -> Tensor:
        """The labels (K, B, N)."""


C = TypeVar("C", bound=Config)
S = TypeVar("S", bound=Labelled)


class Classification(Training[C], Generic[C, S]):
    """Trains on every example's label, and measures accuracy on the last. The config has a `task.sequences`."""

    @property
    def train_config(self) -> Train:
        return cast(Train, self.config.train)

    @property
    @abstractmethod
    def read(self) -> slice:
        """The positions at which labels are predicted."""

    @abstractmethod
    def sequences(self, stream: Stream, rows: Tensor, held_out: bool, step: Tensor | None = None) -> S:
        """Return a sequence for each of the stream's rows: for a `step` of training, or else as in testing."""

    def extra_loss(self, states: Tensor, batch: S) -> Tensor | None:
        """Return a loss (K,) of the last hidden states (K, B, N, D) that trains, but is not in `train_loss`."""
        return None

    def batch(self, step: Tensor) -> S:
        epochs, stream = self._training_set
        return self.sequences(stream, epochs.rows(step), held_out=False, step=step)

    def loss(self, step: Tensor, hidden: Hidden) -> Tensor:
        batch = self.batch(step)
        states = hidden(batch.tokens, self.read)
        loss = cross_entropy(self.model.head(states), batch.labels).mean((1, 2))
        extra = self.extra_loss(states, batch)
        if extra is None:
            return loss
        return loss + (extra - extra.detach())  # adds its gradient, and not its value

    @cached_property
    def _training_set(self) -> tuple[Epochs, Stream]:
        config: Any = self.config
        epochs = Epochs(config.task.sequences, config.train.batch, self.stream("epochs"))
        return epochs, self.stream("batches")

    def test_set(self, held_out: bool = True, count: int | None = None, first: int = 0) -> Iterator[S]:
        """Yield sequences in the test setting, in chunks: of held-out inputs, or else of training inputs."""
        stream = self.stream("test" if held_out else "probe", inherited=True)
        for rows in self.chunks(count or self.train_config.test_sequences):
            yield self.sequences(stream, first + rows, held_out)

    def test_size(self, last: bool) -> int:
        """Return the number of sequences in the `last` evaluation, or in an earlier one."""
        return self.train_config.test_sequences if last else self.train_config.eval_size

    def scores(self, read: slice, held_out: bool = True, count: int | None = None) -> tuple[Tensor, Tensor]:
        """Return the loss and accuracy (K, positions) on the first `count` sequences of the test set."""
        count = count or self.train_config.test_sequences
        sums = []
        for batch in self.test_set(held_out, count):
            logits = self.model.head(self.model.hidden(batch.tokens, read))
            labels = batch.labels[..., -logits.shape[2] :]
            per_sequence = torch.stack([cross_entropy(logits, labels), logits.argmax(-1) == labels])
            sums.append(per_sequence.double().sum(2))
        loss, accuracy = torch.stack(sums).sum(0) / count
        return loss, accuracy

    def accuracy_in_another_context(self, count: int) -> Tensor:
        """Return the accuracy (K,) when each test sequence's last input follows the next sequence's examples."""
        query_length = self.read.start + 1  # every input is as long as the first, which ends at `read.start`
        batches = self.test_set(count=count)
        next_batches = self.test_set(count=count, first=1)
        correct = []
        for batch, next_batch in zip(batches, next_batches, strict=True):
            context = next_batch.tokens[:, :, :-query_length]
            query = batch.tokens[:, :, -query_length:]
            states = self.model.hidden(torch.cat([context, query], 2), LAST)
            predictions = self.model.head(states).argmax(-1)
            correct.append(predictions[..., -1] == batch.labels[..., -1])
        return torch.cat(correct, 1).double().mean(1)

    def measure(self, step: int, last: bool) -> dict[str, Tensor]:
        count = self.test_size(last)
        loss, accuracy = (score[:, 0] for score in self.scores(LAST, count=count))
        gain = accuracy - self.accuracy_in_another_context(count)
        return {"test_loss": loss, "accuracy": accuracy, "context_gain": gain}


def cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    """Return the cross-entropy at every position."""
    if logits.shape[-1] < 16:  # a softmax over a short last axis is slow on a CPU, so the classes go first
        return -logits.movedim(-1, 0).contiguous().log_softmax(0).gather(0, labels[None])[0]
    return -logits.log_softmax(-1).gather(-1, labels[..., None])[..., 0]
