"""The tokenizer's fields."""

from functools import cache
from typing import Any, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, field_validator

import sweeper
from trainables.tokenizer import shapes3d

RENDERED = "rendered"
SIDES = {"conv": 64, "mlp": 16}


class Config(sweeper.Config):
    """A VAE, trained on the training images. An image's token is its latent mean."""

    seed: NonNegativeInt = Field(0, description="Keys the VAE's draws. A trial's own seed does not.")
    images: sweeper.File | None = Field(
        "shapes3d",  # type: ignore[assignment]
        description="`shapes3d` (a checked download), the path of 3dshapes.h5, or `rendered`.",
    )
    network: Literal["conv", "mlp"] = Field(
        "conv", description="The paper's, on 64×64 pixels; or three linear layers each way, on 16×16."
    )
    latent: PositiveInt = Field(16, description="Size of a token.")
    beta: NonNegativeFloat = Field(1, description="Weight of the KL term.")
    steps: PositiveInt = Field(10_000, description="Updates.")
    batch: PositiveInt = Field(128, description="Images a step.")
    lr: PositiveFloat = Field(5e-4, description="Adam's learning rate.")

    @field_validator("images", mode="before")
    @classmethod
    def _named_images(cls, images: Any) -> Any:
        if images == "shapes3d":
            return shapes3d.DOWNLOAD
        return None if images == RENDERED else images

    @field_validator("images")
    @classmethod
    def _right_layout(cls, images: sweeper.File | None) -> sweeper.File | None:
        if images and not images.url:
            _check_once(images)
        return images


@cache
def _check_once(images: sweeper.File) -> None:
    shapes3d.check_layout(images.path)
