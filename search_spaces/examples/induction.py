"""Induction: a random string repeats, so what followed this token before comes next.

Each sequence has a period of its own, so attending at a fixed offset will not do.
"""

from typing import Annotated, NamedTuple, Self

import torch
import torch.nn.functional as F
from pydantic import Field, model_validator
from torch import Tensor

import sweeper
from trainables import transformer
from trainables.transformer import GPT, Draws, Interface, probe


class Config(transformer.Config):
    vocabulary: int = Field(16, description="Distinct tokens.")
    shortest: Annotated[int, sweeper.nn.Varies] = Field(3, ge=2, description="The least period.")
    longest: int = Field(8, description="The greatest period. A sequence is twice as long.")

    @model_validator(mode="after")
    def _periods_fit(self) -> Self:
        if not self.shortest <= self.longest <= self.vocabulary:
            raise sweeper.FieldError("longest", "is not between shortest and vocabulary.")
        return self


class Targets(NamedTuple):
    following: Tensor  # (count, length), the next token
    repeated: Tensor  # (count, length), whether this token has been seen, so that the next can be known
    period: Tensor  # (count,)


@transformer.trainable
class Induction(transformer.Task[Config]):
    continues = True

    @classmethod
    def interface(cls, config: Config) -> Interface:
        return Interface(config.vocabulary, 2 * config.longest, config.vocabulary, ids=True)

    def sample(self, draw: Draws, count: int, step: Tensor | None) -> tuple[Tensor, Targets]:
        config = self.config
        period = config.shortest + draw.integers(config.longest - config.shortest + 1, count, 1)
        places = torch.arange(2 * config.longest + 1)
        text = draw.permutations(count, config.vocabulary).gather(1, places % period)
        return text[:, :-1], Targets(text[:, 1:], places[:-1] >= period, period[:, 0])

    def loss(self, predictions: Tensor, targets: Targets) -> Tensor:
        losses = F.cross_entropy(predictions.mT, targets.following, reduction="none")
        return (losses * targets.repeated).sum() / targets.repeated.sum()

    def measure(self, model: GPT, tokens: Tensor, targets: Targets) -> dict[str, Tensor]:
        right = model(tokens).argmax(-1) == targets.following
        place = self.config.shortest  # a token that later ones look up by the one before it
        state = model.activations(tokens)["blocks.0.output"][:, place]
        return {
            "accuracy": right[targets.repeated].float().mean(),
            "probe_score": probe.accuracy(state, tokens[:, place - 1]),
        }
