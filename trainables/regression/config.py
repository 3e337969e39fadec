"""The regression task's fields. The defaults are those of Smith et al. (2024)."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, NonNegativeFloat, PositiveInt, model_validator

import sweeper
from sweeper import FieldError
from sweeper.nn import Varies
from trainables import transformer
from trainables.transformer.config import Activation, Fraction

# The largest pool that is gone through task by task: for a batch, or for its posterior.
MAX_ENUMERATED_POOL = 2**20
MAX_POOL = 2**32  # the rows of a stream


class Task(sweeper.Config):
    """y = w·x + noise, where x is standard normal and the task w comes from a pool."""

    dim: PositiveInt = Field(10, description="Size of x.")
    pairs: PositiveInt = Field(50, description="Examples in a sequence.")
    pool: Annotated[PositiveInt | Literal["all"], Varies] = Field(
        1024, description="Training tasks. Pools are nested. With `all`, every sequence has a new task."
    )
    prior: Annotated[Literal["sphere", "gaussian"], Varies] = Field(
        "sphere", description="Of w: uniform on the unit sphere, or standard normal."
    )
    replacement: Annotated[bool, Varies] = Field(False, description="Whether a batch may hold a task twice.")
    noise: Annotated[NonNegativeFloat, Varies] = Field(0, description="σ, the noise's deviation.")
    references: bool = Field(
        False, description="At each evaluation, compare with ridge and with the pool's posterior mean."
    )

    def normalised(self) -> Self:
        """Return the task in a normal form: without a pool, `replacement` has no effect."""
        return self.model_copy(update={"replacement": True}) if self.pool == "all" else self

    @property
    def signal(self) -> int:
        """The variance of w·x under the prior."""
        return self.dim if self.prior == "gaussian" else 1

    @property
    def penalty(self) -> float:
        """The optimal ridge penalty: the noise's variance over that of a coordinate of w."""
        return self.dim / self.signal * self.noise**2

    @property
    def has_posterior(self) -> bool:
        """Whether the posterior mean can be computed: as a sum over the pool, or as ridge."""
        return self.prior == "gaussian" if self.pool == "all" else self.pool <= MAX_ENUMERATED_POOL


class Model(transformer.Model):
    layers: PositiveInt = 10
    heads: PositiveInt = 8
    dropout: Fraction = 0.1
    activation: Activation = "relu"
    qkv_bias: bool = False


class Train(transformer.Train):
    batch: PositiveInt = 100
    lr: NonNegativeFloat = 3e-4
    weight_decay: NonNegativeFloat = 0.01


class Config(transformer.Config):
    model: Model = Model()
    train: Train = Train()
    task: Annotated[Task, AfterValidator(Task.normalised)] = Task()

    @model_validator(mode="after")
    def _pool_fills_a_batch(self) -> Self:
        pool = self.task.pool
        batch = self.train.batch
        fix = "Set task.replacement to true."
        if pool == "all":
            return self
        if pool > MAX_POOL:
            raise FieldError("task.pool", f"is more than {MAX_POOL:,}. Try all.")
        if not self.task.replacement and pool < batch:
            rule = f"is less than train.batch, {batch}, and a batch holds no task twice. {fix}"
            raise FieldError("task.pool", rule)
        if not self.task.replacement and pool > MAX_ENUMERATED_POOL:
            raise FieldError(
                "task.pool", f"is more than the {MAX_ENUMERATED_POOL:,} that a step can shuffle. {fix}"
            )
        return self
