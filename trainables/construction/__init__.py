"""The construction of Fu et al. (2024, Appendix E), scored by number of examples beside a trained model."""

from statistics import fmean
from typing import Self

import torch
from pydantic import model_validator
from torch import Tensor

import sweeper
from trainables import hidden_factor
from trainables.classification import Pools
from trainables.construction.formula import published
from trainables.construction.layers import MAX_PAIRS, Construction
from trainables.hidden_factor.bayes import expected_accuracy, posterior
from trainables.hidden_factor.config import Task
from trainables.hidden_factor.experiment import accuracy_by_examples
from trainables.streams import Stream

version = 1
headline = ("images", *(f"{name}_by_examples" for name in ("construction", "bayes", "published", "trained")))
CHUNK = 256


class Config(hidden_factor.Config):
    """The config of the trained model. The construction is scored on `train.test_sequences` of its task."""

    @model_validator(mode="after")
    def _constructible(self) -> Self:
        if self.task.mappings != "all":
            raise sweeper.FieldError(
                "task.mappings", "is not `all`, the setting that the construction is for."
            )
        if self.task.pairs > MAX_PAIRS:
            raise sweeper.FieldError(
                "task.pairs", f"is more than the {MAX_PAIRS} that float64 can tell apart."
            )
        return self


def needs(config: Config) -> dict[str, sweeper.Need]:
    return {"trained": sweeper.Need(hidden_factor.__name__, config.model_dump())}


def describe(config: Config) -> dict[str, float | str]:
    return {name: hidden_factor.describe(config)[name] for name in ("images", "chance")}


def draw(task: Task, seed: int, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Sequences as their true factors: values (B, N, F), labels (B, N) and the hidden factor (B,)."""
    pools, sizes = Pools([task], [seed], "cpu"), torch.tensor(task.sizes)
    bits = Stream("construction", [seed]).bits(rows[None], pools.bits_per_draw + task.pairs * len(sizes))
    (factor,), (mapping,) = pools.draw(bits[..., : pools.bits_per_draw], None)
    values = bits[0, :, pools.bits_per_draw :].unflatten(1, (task.pairs, -1)) % sizes
    return values, mapping.gather(1, values.take_along_dim(factor[:, None, None], 2)[..., 0]), factor


def train(config: Config, trial: sweeper.Trial) -> None:
    task = config.task
    construction, pieces = Construction(task.sizes, max(task.ranges), task.pairs), []
    for rows in torch.arange(config.train.test_sequences).split(CHUNK):
        values, labels, factor = draw(task, config.seed_of("eval"), rows)
        logits, candidates = construction(values, labels)
        context = expected_accuracy(candidates.double(), factor[:, None].expand_as(labels))
        best = expected_accuracy(posterior(values, labels, task.ranges), labels)
        pieces.append(torch.stack([expected_accuracy(logits, labels), context, best]))
    names = ("construction", "context_score", "bayes")
    curves = dict(zip(names, torch.cat(pieces, 1).mean(1).tolist(), strict=True))
    # The formula is for factors of one size. It is averaged over the hidden factor's.
    formulas = (published(len(task.sizes), size, task.pairs) for size in task.sizes)
    curves["published"] = list(map(fmean, zip(*formulas, strict=True)))
    curves["trained"] = accuracy_by_examples(trial.needs["trained"])
    for examples in range(task.pairs):
        trial.report({f"{name}_by_examples": curve[examples] for name, curve in curves.items()}, examples)
