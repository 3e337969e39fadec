"""The hidden-factor task's fields. The defaults are the paper's."""

import math
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

import sweeper
from sweeper import FieldError
from sweeper.nn import Varies
from trainables import transformer
from trainables.classification import MappedTask, Train
from trainables.tokenizer import Config as Tokenizer
from trainables.tokenizer.shapes3d import FACTORS


class Factors(sweeper.Config):
    """How many values each factor takes."""

    floor_hue: int = Field(
        10, description="Evenly spaced values taken. With 0 it varies, and is never hidden."
    )
    wall_hue: int = Field(10, description="Likewise.")
    object_hue: int = Field(10, description="Likewise.")
    scale: int = Field(8, description="Likewise.")
    shape: int = Field(4, description="Likewise.")
    orientation: int = Field(15, description="Likewise.")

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


class Task(MappedTask):
    """An image's label is its value of the sequence's hidden factor, through the sequence's mapping."""

    pairs: PositiveInt = Field(40, description="Images in a sequence. Accuracy is on the last.")
    factors: Factors = Factors()
    labels: Literal["own", "shared"] = Field(
        "own", description="A mapping permutes each factor's own range, or is one-to-one into the largest."
    )
    weights_loss: Annotated[NonNegativeFloat, Varies] = Field(
        0, description="Weight of a loss on each image's factors (Eq. 5)."
    )
    context_loss: Annotated[NonNegativeFloat, Varies] = Field(
        0, description="Weight of a loss on the hidden factor (Eq. 6)."
    )

    @property
    def sizes(self) -> list[int]:
        return [count for _, count in self.factors if count]

    @property
    def ranges(self) -> list[int]:
        return self.sizes if self.labels == "own" else [max(self.sizes)] * len(self.sizes)


class Probe(sweeper.Config):
    """The weights score and the context score."""

    every: PositiveInt = Field(1, description="Evaluations between probes.")
    weights_layer: NonNegativeInt | None = Field(None, description="The block read; null is layers // 2.")
    context_layer: NonNegativeInt | None = Field(None, description="The same for the context score.")
    images: int = Field(4096, ge=16, description="Images to fit the weights probe on, and to score it on.")
    sequences: int = Field(2048, ge=16, description="Sequences to fit the context probe on.")


class Config(transformer.Config):
    train: Train = Train()
    task: Annotated[Task, AfterValidator(Task.normalised)] = Task()
    probe: Probe = Probe()
    tokenizer: Tokenizer = Tokenizer()

    @field_validator("probe")
    @classmethod
    def _normal_probe(cls, probe: Probe, info: ValidationInfo) -> Probe:
        """Check the probes' layers, and write the default layer as None, so that such configs are one trial."""
        if "model" not in info.data:
            return probe
        layers = info.data["model"].layers
        for name in ("weights_layer", "context_layer"):
            layer = getattr(probe, name)
            if layer == layers // 2:
                probe = probe.model_copy(update={name: None})
            elif layer is not None and layer >= layers:
                raise FieldError(name, f"is past the last block, {layers - 1}.")
        return probe
