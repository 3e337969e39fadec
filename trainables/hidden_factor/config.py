"""The hidden-factor task's fields. The defaults are the paper's."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

import sweeper
from sweeper import FieldError
from trainables import transformer
from trainables.tokenizer import Config as Tokenizer
from trainables.tokenizer.shapes3d import FACTORS

MOST_MAPPINGS = 2**20


class Factors(sweeper.Config):
    """How many evenly spaced values each factor takes. With 0 it is never hidden, and varies freely."""

    floor_hue: int = 10
    wall_hue: int = 10
    object_hue: int = 10
    scale: int = 8
    shape: int = 4
    orientation: int = 15

    @model_validator(mode="after")
    def _within_the_data(self) -> Self:
        for name, count in self:
            if count and not 2 <= count <= FACTORS[name]:
                raise FieldError(name, f"is neither 0 nor from 2 to {FACTORS[name]}.")
        if not any(count for _, count in self):
            raise ValueError("leaves no factor to hide. Give one at least two values.")
        if math.prod(count or FACTORS[name] for name, count in self) < 500:
            raise ValueError("leaves under 500 images. Give a factor more values, or 0 to let it vary.")
        return self


def _count_or_all(mappings: Any) -> Any:
    if mappings != "all" and not (isinstance(mappings, int | float) and mappings >= 1 and mappings % 1 == 0):
        raise ValueError("is neither a whole number from 1 up, nor `all`.")
    return mappings


class Task(sweeper.Config):
    """An image's label is its value of the sequence's hidden factor, through the sequence's mapping."""

    pairs: PositiveInt = Field(40, description="Images in a sequence. Accuracy is on the last.")
    factors: Factors = Factors()
    labels: Literal["own", "shared"] = Field(
        "own", description="A mapping permutes each factor's own range, or is one-to-one into the largest."
    )
    mappings: Annotated[int | Literal["all"], BeforeValidator(_count_or_all)] = Field(
        "all", description="The pool's size. Pools are nested, and their first is the fixed mapping."
    )
    fixed_share: float = Field(0, ge=0, le=1, description="Mixing: this share has the fixed mapping.")
    fixed_steps: NonNegativeInt = Field(0, description="Warm-up: steps on the fixed mapping alone.")
    sequences: PositiveInt | None = Field(
        100_000, le=2**31, description="The training set, gone through in epochs; null for ever new ones."
    )

    @property
    def sizes(self) -> list[int]:
        """The number of values of each factor that can be hidden."""
        return [count for _, count in self.factors if count]

    @property
    def ranges(self) -> list[int]:
        """The number of labels that each can be mapped to."""
        return self.sizes if self.labels == "own" else [max(self.sizes)] * len(self.sizes)

    @property
    def possible(self) -> int:
        return math.prod(map(math.perm, self.ranges, self.sizes))

    @property
    def entropy(self) -> float:
        return math.log(self.possible if self.mappings == "all" else self.mappings)

    @property
    def chance(self) -> float:
        """The accuracy of guessing within the right range, blind to the images."""
        return sum(1 / labels for labels in self.ranges) / len(self.ranges)


class Probe(sweeper.Config):
    """The weights score and the context score."""

    every: PositiveInt = Field(1, description="Evaluations between probes.")
    weights_layer: NonNegativeInt | None = Field(None, description="The block read; null is layers // 2.")
    context_layer: NonNegativeInt | None = Field(None, description="The same for the context score.")
    images: int = Field(4096, ge=16, description="Images to fit the weights probe on, and to score it on.")
    sequences: int = Field(2048, ge=16, description="Sequences to fit the context probe on.")


class Config(transformer.Config):
    task: Task = Task()
    probe: Probe = Probe()
    tokenizer: Tokenizer = Tokenizer()

    @field_validator("task")
    @classmethod
    def _normal_task(cls, task: Task) -> Task:
        if task.mappings == task.possible:
            task = task.model_copy(update={"mappings": "all"})
        if task.mappings != "all" and task.mappings > (most := min(task.possible, MOST_MAPPINGS)):
            raise FieldError("mappings", f"is more than the {most:,} that a pool can hold. Try `all`.")
        if task.mappings == 1:  # mixing and warm-up change nothing
            return task.model_copy(update={"fixed_share": 0.0, "fixed_steps": 0})
        return task.model_copy(update={"fixed_steps": 0}) if task.fixed_share == 1 else task

    @field_validator("probe")
    @classmethod
    def _normal_probe(cls, probe: Probe, info: ValidationInfo) -> Probe:
        if "model" not in info.data:
            return probe
        layers = info.data["model"].layers
        for name in ("weights_layer", "context_layer"):
            if getattr(probe, name) == layers // 2:
                probe = probe.model_copy(update={name: None})
            elif (getattr(probe, name) or 0) >= layers:
                raise FieldError(name, f"is past the last block, {layers - 1}.")
        return probe
