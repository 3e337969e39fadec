"""WordSelection (Fu et al., 2024): of four words, copy the one at the position that the examples show."""

from collections.abc import Sequence
from typing import Annotated

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt, field_validator
from torch import Tensor

import sweeper
from sweeper.nn import Seeds, Varies
from trainables import transformer
from trainables.classification import Classification, above_chance, cross_entropy, from_context
from trainables.language import Model, Train
from trainables.streams import Stream
from trainables.transformer import Interface
from trainables.transformer.module import load
from trainables.transformer.transfer import donor_need
from trainables.word_selection.data import CHOICES, Sequences, draw

__all__ = ["Config", "Stack", "describe", "headline", "load", "needs", "other_plateaus", "plateau", "version"]

version = 2
headline = ("accuracy", "context_gain", "test_loss")


class Task(sweeper.Config):
    """A word is one token. The model starts knowing none, so which words they are makes no difference."""

    words: int = Field(2000, ge=CHOICES, le=2**16, description="Size of the vocabulary.")
    examples: PositiveInt = Field(5, description="Examples before the prompt.")
    sequences: PositiveInt | None = Field(
        100_000, le=2**31, description="The training set, gone through in epochs; null for ever new ones."
    )
    weights_loss: Annotated[NonNegativeFloat, Varies] = Field(
        0, description="Weight of a loss on each of the four words."
    )


class Config(transformer.Config):
    model: Model = Model()
    train: Train = Train()
    task: Task = Task()

    @field_validator("seeds")
    @classmethod
    def _no_pool(cls, seeds: Seeds) -> Seeds:
        """Drop the pool's seed, which has no effect on this task."""
        return seeds.model_copy(update={"pool": None})


class Stack(Classification[Config, Sequences]):
    read = slice(CHOICES, None, CHOICES + 2)  # the arrows

    @classmethod
    def interface(cls, config: Config) -> Interface:
        task = config.task
        length = (task.examples + 1) * (CHOICES + 2) - 1
        vocabulary = task.words + 1  # and the arrow
        extra_heads = {"weights_head": CHOICES * task.words}
        return Interface(vocabulary, length, outputs=None, ids=True, extra_heads=extra_heads)

    def __init__(self, configs: Sequence[Config], trials: Sequence[sweeper.Trial]) -> None:
        super().__init__(configs, trials)
        self._weights_loss = self.column(lambda c: c.task.weights_loss, self.dtype)[:, 0]
        self._vocabulary = torch.arange(self.config.task.words + 1, device=self.device)

    def sequences(
        self, stream: Stream, rows: Tensor, held_out: bool, step: Tensor | None = None
    ) -> Sequences:
        words = self._vocabulary[:-1]
        arrow = self._vocabulary[-1:]
        no_tokens = self._vocabulary[:0]
        return draw(stream, rows, self.config.task.examples, words, arrow, end=no_tokens)

    def extra_loss(self, states: Tensor, batch: Sequences) -> Tensor | None:
        if not any(config.task.weights_loss for config in self.configs):
            return None
        logits = self.model.head(states, "weights_head").unflatten(-1, (CHOICES, -1))
        return self._weights_loss * cross_entropy(logits, batch.words).mean((1, 2, 3))

    @classmethod
    def kind(cls, config: Config) -> tuple[int, ...]:
        return (*super().kind(config), config.task.weights_loss > 0)


def needs(config: Config) -> dict[str, sweeper.Need]:
    return donor_need(__name__, config, _embedding_fields)


def _embedding_fields(config: Config) -> dict[str, int]:
    return {"task.words": config.task.words, "task.examples": config.task.examples}


def plateau(config: Config) -> sweeper.Plateau:
    """Return the rule that ends the plateau, on which the model copies any of the four words."""
    return above_chance(1 / CHOICES, 1.4, config.train.eval_size)


def other_plateaus(config: Config) -> dict[str, sweeper.Plateau]:
    return from_context(plateau(config), 1 / CHOICES)


def describe(config: Config) -> dict[str, float | str]:
    return {"chance": 1 / CHOICES, **Stack.describe(config)}
