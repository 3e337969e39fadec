"""The regression task's fields. The defaults are those of Smith et al. (2024)."""

from typing import Self

from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator

import sweeper
from sweeper import FieldError
from trainables import transformer
from trainables.transformer.config import Activation, Fraction


class Task(sweeper.Config):
    """y = w·x + noise, where x is standard normal and the task w lies on the unit sphere."""

    dim: PositiveInt = Field(10, description="Size of x.")
    pairs: PositiveInt = Field(50, description="Examples in a sequence.")
    pool: PositiveInt = Field(1024, le=2**20, description="Training tasks. Pools are nested.")
    noise: NonNegativeFloat = Field(0, description="σ, the noise's deviation.")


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
    task: Task = Task()

    @model_validator(mode="after")
    def _pool_fills_a_batch(self) -> Self:
        if self.task.pool < self.train.batch:
            rule = f"is less than train.batch, {self.train.batch}, and a batch holds no task twice."
            raise FieldError("task.pool", rule)
        return self
