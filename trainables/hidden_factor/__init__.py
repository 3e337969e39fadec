"""The hidden-factor task of Fu et al. (2024): in-context classification at a set entropy."""

from typing import Any

from sweeper import Need, Plateau
from trainables import tokenizer
from trainables.classification import above_chance, from_context
from trainables.hidden_factor.config import Config, Task
from trainables.hidden_factor.experiment import Stack
from trainables.transformer.module import load
from trainables.transformer.transfer import donor_need

__all__ = ["Config", "Stack", "describe", "headline", "load", "needs", "other_plateaus", "plateau", "version"]

version = 2
headline = ("entropy", "images", "accuracy", "context_gain", "weights_score", "context_score")


def needs(config: Config) -> dict[str, Need]:
    tokens = Need(tokenizer.__name__, config.tokenizer)
    return {"tokens": tokens} | donor_need(__name__, config, _embedding_fields)


def _embedding_fields(config: Config) -> dict[str, Any]:
    fields = {f"tokenizer.{name}": value for name, value in config.tokenizer.model_dump().items()}
    fields["tokenizer.images"] = getattr(config.tokenizer.images, "sha256", None)
    return fields | {"task.pairs": config.task.pairs, "number of labels": max(config.task.ranges)}


def plateau(config: Config) -> Plateau:
    """Return the paper's rule of an accuracy above 0.17, scaled in proportion to chance."""
    return above_chance(config.task.chance, 0.17 / Task().chance, config.train.eval_size)


def other_plateaus(config: Config) -> dict[str, Plateau]:
    return from_context(plateau(config), config.task.chance)


def describe(config: Config) -> dict[str, float | str]:
    return {
        "entropy": config.task.entropy,
        "chance": config.task.chance,
        "images": tokenizer.source(config.tokenizer),
        **Stack.describe(config),
    }
