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
headline = (
    "images",
    "construction_by_examples",
    "bayes_by_examples",
    "published_by_examples",
    "trained_by_examples",
)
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
    facts = hidden_factor.describe(config)
    return {"images": facts["images"], "chance": facts["chance"]}


def draw(task: Task, seed: int, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Draw sequences as their true factors: values (B, N, F), labels (B, N) and the hidden factor (B,)."""
    pools = Pools([task], [seed], "cpu")
    sizes = torch.tensor(task.sizes)
    bit_counts = [pools.bits_per_draw, task.pairs * len(sizes)]
    bits = Stream("construction", [seed]).bits(rows[None], sum(bit_counts))
    mapping_bits, value_bits = bits.split(bit_counts, -1)
    (factor,), (mapping,) = pools.draw(mapping_bits, None)  # of the only member
    values = value_bits[0].unflatten(1, (task.pairs, -1)) % sizes
    hidden_values = values.take_along_dim(factor[:, None, None], 2)[..., 0]
    return values, mapping.gather(1, hidden_values), factor


def train(config: Config, trial: sweeper.Trial) -> None:
    task = config.task
    construction = Construction(task.sizes, max(task.ranges), task.pairs)
    scores = []
    for rows in torch.arange(config.train.test_sequences).split(CHUNK):
        values, labels, factor = draw(task, config.seed_of("eval"), rows)
        logits, candidates = construction(values, labels)
        accuracy = expected_accuracy(logits, labels)
        context_score = expected_accuracy(candidates.double(), factor[:, None].expand_as(labels))
        bayes = expected_accuracy(posterior(values, labels, task.ranges), labels)
        scores.append(torch.stack([accuracy, context_score, bayes]))
    names = ("construction", "context_score", "bayes")
    curves = dict(zip(names, torch.cat(scores, 1).mean(1).tolist(), strict=True))
    # The formula is for factors of one size. It is averaged over the hidden factor's.
    formulas = (published(len(task.sizes), size, task.pairs) for size in task.sizes)
    curves["published"] = list(map(fmean, zip(*formulas, strict=True)))
    curves["trained"] = accuracy_by_examples(trial.needs["trained"])
    for examples in range(task.pairs):
        trial.report({f"{name}_by_examples": curve[examples] for name, curve in curves.items()}, examples)
