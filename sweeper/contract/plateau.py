"""The rule that says where a plateau ends."""

from collections.abc import Sequence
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

    def end(self, steps: Sequence[int], values: Sequence[float]) -> int | None:
        """The step at which the plateau ends, or None if it outlasts the curve."""
        streak = 0
        for index, value in enumerate(values):
            streak = streak + 1 if self._past(value) else 0
            if streak == self.lasting:
                return steps[index - streak + 1]
        return None

    def _past(self, value: float) -> bool:
        return (self.above is not None and value > self.above) or (
            self.below is not None and value < self.below
        )
