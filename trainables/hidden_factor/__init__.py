"""The hidden-factor task of Fu et al. (2024): in-context classification at a set entropy."""

from typing import Any

from sweeper import Need, Plateau
from trainables import tokenizer
from trainables.hidden_factor.config import Config, Task
from trainables.hidden_factor.experiment import Stack
from trainables.transformer.transfer import donor_need

__all__ = ["Config", "Stack", "describe", "headline", "needs", "plateau", "version"]

version = 1
headline = ("entropy", "images", "accuracy", "weights_score", "context_score")


def needs(config: Config) -> dict[str, Need]:
    return {"tokens": Need(tokenizer.__name__, config.tokenizer)} | donor_need(__name__, config, _embedding)


def _embedding(config: Config) -> dict[str, Any]:
    tokens = config.tokenizer.model_dump() | {"images": getattr(config.tokenizer.images, "sha256", None)}
    fields = {f"tokenizer.{name}": value for name, value in tokens.items()}
    return fields | {"task.pairs": config.task.pairs, "number of labels": max(config.task.ranges)}


def plateau(config: Config) -> Plateau:
    """The paper's 0.17, in proportion to chance, but out of reach of the test set's noise."""
    chance = config.task.chance
    noise = (chance * (1 - chance) / config.train.test_sequences) ** 0.5
    threshold = max(0.17 * chance / Task().chance, chance + 4 * noise)
    return Plateau(metric="accuracy", above=round(threshold, 3), lasting=3)


def describe(config: Config) -> dict[str, float | str]:
    return {
        "entropy": config.task.entropy,
        "images": tokenizer.source(config.tokenizer),
        **Stack.describe(config),
    }
