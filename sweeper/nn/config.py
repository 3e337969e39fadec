"""The fields of everything that the loop trains: its seeds, its optimizer and its schedule."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    field_serializer,
    field_validator,
    model_validator,
)

from sweeper.contract import config
from sweeper.contract.steps import Steps

Fraction = Annotated[float, Field(ge=0, lt=1)]
Draw = Literal["init", "batches", "pool", "eval"]
BETAS = (0.9, 0.999)
EPS = 1e-8

Varies = object()
"""`Annotated[T, Varies]` lets the members of a stack differ in a field. Any other field splits stacks."""


class Seeds(config.Config):
    """A seed for each sort of draw, to vary one and hold the others."""

    init: NonNegativeInt | None = Field(None, description="Keys the first weights; null is `seed`.")
    batches: NonNegativeInt | None = Field(None, description="Likewise, the batches and dropout.")
    pool: NonNegativeInt | None = Field(None, description="Likewise, task pools, mappings and splits.")
    eval: NonNegativeInt | None = Field(None, description="Likewise, test sets and probes.")


class Train(config.Config):
    """The optimizer, its schedule, and when to measure."""

    steps: PositiveInt = Field(10_000, description="Updates.")
    batch: PositiveInt = Field(128, description="Examples a step.")
    lr: Annotated[NonNegativeFloat, Varies] = Field(1e-4, description="Learning rate, at its peak.")
    warmup: Annotated[NonNegativeInt, Varies] = Field(
        0, description="Update n of the first so many has n / warmup of `lr`."
    )
    schedule: Annotated[Literal["constant", "cosine", "linear"], Varies] = Field(
        "constant", description="After the warm-up: `constant`, or a `cosine` or `linear` fall until `steps`."
    )
    final_fraction: Annotated[float, Varies] = Field(
        0, ge=0, le=1, description="The fraction of `lr` that it falls to."
    )
    optimizer: Annotated[Literal["adamw", "sgd"], Varies] = Field(
        "adamw", description="`adamw` or `sgd`, as in `torch.optim`."
    )
    weight_decay: Annotated[NonNegativeFloat, Varies] = Field(
        0, description="AdamW's is decoupled; SGD's joins the gradient."
    )
    decay: Annotated[Literal["all", "matrices"], Varies] = Field(
        "all", description="What decays: `all` that trains, or `matrices`, which spares norms and biases."
    )
    betas: Annotated[tuple[Fraction, Fraction], Varies] = Field(BETAS, description="Adam's two decay rates.")
    eps: Annotated[PositiveFloat, Varies] = Field(EPS, description="Added to Adam's denominator.")
    momentum: Annotated[Fraction, Varies] = Field(0, description="SGD's.")
    clip: Annotated[PositiveFloat | None, Varies] = Field(
        None, description="The most that the gradient's norm may be."
    )
    precision: Literal["float32", "bf16", "float64"] = Field(
        "float32", description="`bf16` is for matrix products; the weights stay float32."
    )
    log_every: Annotated[PositiveInt, Varies] = Field(
        10, description="`train_loss` is the mean over this many steps."
    )
    eval_every: Steps = Field(
        100,  # type: ignore[assignment]
        description="Steps between evaluations, or `{every, log, at}`. Step 0 and the last are always taken.",
    )

    def evaluations(self) -> list[int]:
        """Return the steps at which training pauses to evaluate, without the closing evaluation."""
        return sorted({0, *self.eval_every.within(self.steps)})

    def decay_of(self, axes: int) -> float:
        """Return the weight decay of a parameter with this many axes."""
        return self.weight_decay if self.decay == "all" or axes > 1 else 0

    @field_validator("eval_every")
    @classmethod
    def _each_step_once(cls, steps: Steps) -> Steps:
        """Drop from `at` the steps that are evaluated anyway: step 0, and the multiples of `every`."""
        if steps.every:
            at = tuple(step for step in steps.at if step % steps.every != 0)
        else:
            at = tuple(step for step in steps.at if step != 0)
        return steps if at == steps.at else steps.model_copy(update={"at": at})

    @field_serializer("eval_every")
    def _short_form(self, steps: Steps) -> Any:
        """Serialise a plain interval as a number."""
        if steps.every and not steps.log and not steps.at:
            return steps.every
        return steps

    @model_validator(mode="after")
    def _reset_unused_settings(self) -> Self:
        """Give each setting that has no effect its default, so that equivalent configs are one trial."""
        defaults: dict[str, Any] = {}
        if self.optimizer == "sgd":
            defaults.update(betas=BETAS, eps=EPS)
        else:
            defaults.update(momentum=0.0)
        if not self.weight_decay:
            defaults.update(decay="all")
        if self.schedule == "constant" or self.final_fraction == 1:
            defaults.update(schedule="constant", final_fraction=0.0)
            if self.warmup == 1:  # the first update already has the whole rate
                defaults.update(warmup=0)
        vars(self).update(defaults)  # the config is frozen, so its fields can't be assigned
        return self


class Config(config.Config):
    seed: Annotated[NonNegativeInt, Varies] = Field(
        0, description="Keys every random draw that `seeds` does not."
    )
    seeds: Annotated[Seeds, Varies] = Seeds()
    train: Train = Train()

    def seed_of(self, draw: Draw) -> int:
        """Return the seed for one sort of draw: its entry in `seeds`, or else `seed`."""
        override: int | None = getattr(self.seeds, draw)
        return self.seed if override is None else override

    @field_validator("train", mode="before")
    @classmethod
    def _merge_with_default(cls, train: Any) -> Any:
        """Lay the given fields over a default such as `Train(lr=0.01)`, so that its other fields stay."""
        default = cls.model_fields["train"].default
        if isinstance(train, dict) and isinstance(default, Train):
            return default.model_dump(exclude_unset=True) | train
        return train

    @field_validator("seeds")
    @classmethod
    def _drop_redundant_seeds(cls, seeds: Seeds, info: ValidationInfo) -> Seeds:
        """Set to None each of `seeds` that equals `seed`, so that equivalent configs are one trial."""
        seed = info.data.get("seed")
        redundant = {draw: None for draw, override in vars(seeds).items() if override == seed}
        return seeds.model_copy(update=redundant) if redundant else seeds
