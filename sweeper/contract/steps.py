"""A choice of steps, for keeping weights or for evaluating."""

from typing import Annotated, Any

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveInt, model_validator

from sweeper.contract.config import Config

MAX_KEPT = 100_000


class Steps(Config):
    """The union of three sets of steps. A plain number stands for `every`, and a list for `at`."""

    every: PositiveInt | None = Field(None, description="Step 0, and each multiple of this.")
    log: int | None = Field(
        None,
        ge=2,
        le=MAX_KEPT,
        description="So many, log-spaced from 1 to the last. Early ones may coincide.",
    )
    at: Annotated[tuple[NonNegativeInt, ...], AfterValidator(lambda at: tuple(sorted(set(at))))] = Field(
        (), description="These steps."
    )

    @model_validator(mode="before")
    @classmethod
    def _short_forms(cls, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return {"at": value}
        return {"every": value} if type(value) in (int, float) else value

    def within(self, last: int) -> list[int]:
        """The chosen steps of a run of `last` steps, in order.

        Only `log` makes the earlier ones depend on `last`.
        """
        steps = set(self.at)
        if self.every:
            steps.update(range(0, last + 1, self.every))
        if self.log:
            steps.update(round(last ** (i / (self.log - 1))) for i in range(self.log))
        return sorted(step for step in steps if step <= last)
