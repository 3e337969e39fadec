"""The rule that says where a plateau ends."""

from typing import Self

from pydantic import Field, PositiveInt, model_validator

from sweeper.contract.config import Config


class Plateau(Config):
    """A plateau ends at the first of `lasting` points in a row that are all past a threshold."""

    metric: str = Field(description="The curve to read.")
    above: float | None = Field(None, description="The threshold of a metric that rises.")
    below: float | None = Field(None, description="The threshold of a metric that falls.")
    lasting: PositiveInt = Field(1, description="Points in a row that must be past it.")

    @model_validator(mode="after")
    def _one_threshold(self) -> Self:
        if (self.above is None) == (self.below is None):
            raise ValueError("needs one of above and below.")
        return self
