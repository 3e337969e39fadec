"""SST-ICL (Fu et al., 2024): sentiment, with labels that each sequence permutes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

import sweeper
from trainables.classification import (
    LAST,
    Classification,
    Pools,
    above_chance,
    from_context,
    warm_up_prefixes,
)
from trainables.sst_icl import data
from trainables.sst_icl.config import Config
from trainables.streams import Stream
from trainables.transformer import Interface
from trainables.transformer.module import load
from trainables.transformer.transfer import donor_need

__all__ = ["Config", "Stack", "describe", "headline", "load", "needs", "other_plateaus", "plateau", "version"]

version = 2
headline = ("accuracy", "context_gain", "seen_accuracy", "train_loss")


class Sequences(NamedTuple):
    tokens: Tensor
    labels: Tensor


class Stack(Classification[Config, Sequences]):
    @classmethod
    def interface(cls, config: Config) -> Interface:
        task = config.task
        # Each review is followed by an arrow, and each but the last by its label.
        length = task.reviews * (task.longest + 2) - 1
        return Interface(data.FIRST_TOKEN + task.vocabulary, length, outputs=3, ids=True)

    def __init__(self, configs: Sequence[Config], trials: Sequence[sweeper.Trial]) -> None:
        super().__init__(configs, trials)
        self.train, self.test = data.load(self.config.task, self.device)
        self._pools = Pools([c.task for c in configs], self.seeds("pool"), self.device)

    @property
    def read(self) -> slice:
        return slice(self.config.task.longest, None, self.config.task.longest + 2)

    def sequences(
        self, stream: Stream, rows: Tensor, held_out: bool, step: Tensor | None = None
    ) -> Sequences:
        reviews = self.test if held_out else self.train
        bit_counts = [self._pools.bits_per_draw, self.config.task.reviews]
        mapping_bits, review_bits = stream.bits(rows, sum(bit_counts)).split(bit_counts, -1)
        picks = review_bits % len(reviews.ids)
        _, mapping = self._pools.draw(mapping_bits, step)
        labels = mapping.gather(2, reviews.sentiments[picks])
        tokens = torch.cat([reviews.ids[picks], labels[..., None]], -1).flatten(2)
        return Sequences(tokens[..., :-1], labels)

    def measure(self, step: int, last: bool) -> dict[str, Tensor]:
        """Add `seen_accuracy`, on new sequences of training reviews, to tell in-context learning from sentiment."""
        _, seen = self.scores(LAST, held_out=False, count=self.test_size(last))
        return super().measure(step, last) | {"seen_accuracy": seen[:, 0]}

    @classmethod
    def prefixes(cls, config: Config) -> list[sweeper.Prefix]:
        return warm_up_prefixes(super().prefixes(config))


def needs(config: Config) -> dict[str, sweeper.Need]:
    return donor_need(__name__, config, _embedding_fields)


def _embedding_fields(config: Config) -> dict[str, Any]:
    task = config.task
    return {
        "task.reviews": task.reviews,
        "task.longest": task.longest,
        "task.vocabulary": task.vocabulary,
        "task.trees": task.trees.sha256,
        "task.tokenizer": task.tokenizer.fingerprint(),
    }


def plateau(config: Config) -> sweeper.Plateau:
    return above_chance(config.task.chance, 1.25, config.train.eval_size)


def other_plateaus(config: Config) -> dict[str, sweeper.Plateau]:
    return from_context(plateau(config), config.task.chance)


def describe(config: Config) -> dict[str, float | str]:
    return {"entropy": config.task.entropy, "chance": config.task.chance, **Stack.describe(config)}
