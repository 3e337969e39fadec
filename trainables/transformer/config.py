"""The fields that every experiment on the transformer has."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationInfo,
    field_validator,
    model_validator,
)

import sweeper
from sweeper import FieldError, nn

Fraction = Annotated[float, Field(ge=0, lt=1)]
Activation = Literal["gelu", "gelu_tanh", "relu"]


class Model(sweeper.Config):
    """A pre-norm decoder with learned positions, and an MLP four times as wide as it is."""

    layers: PositiveInt = Field(12, description="Blocks.")
    heads: PositiveInt = Field(4, description="Attention heads in a block.")
    width: PositiveInt = Field(128, description="Size of the residual stream.")
    dropout: Fraction = Field(0, description="On attention's weights, and on both outputs of a block.")
    activation: Activation = Field("gelu", description="The MLP's. GPT-2's own is `gelu_tanh`.")
    qkv_bias: bool = Field(True, description="Whether queries, keys and values have a bias.")
    weight_std: Annotated[PositiveFloat, nn.Varies] = Field(
        0.02, description="Matrices start normal, with this deviation."
    )
    position_std: Annotated[NonNegativeFloat, nn.Varies] = Field(
        0.02, description="The same for the positions."
    )
    input_std: Annotated[PositiveFloat | None, nn.Varies] = Field(
        None,
        description="The same for the input layer; null is as `nn.Linear`, or `weight_std` for token ids.",
    )

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % self.heads:
            divisors = [n for n in range(1, min(self.width, 4096) + 1) if self.width % n == 0]
            fewer = [n for n in divisors if n < self.heads]
            more = [n for n in divisors if n > self.heads]
            advice = " or ".join(map(str, fewer[-1:] + more[:1]))
            raise FieldError("heads", f"does not divide model.width, {self.width}. Try {advice}.")
        return self


class Train(nn.Train):
    steps: PositiveInt = Field(
        10_000, description="Updates. At a constant rate, raising it continues a stored trial."
    )
    batch: PositiveInt = Field(128, description="Sequences a step.")
    test_sequences: PositiveInt = Field(1024, description="Sequences in the test set.")


def _overrides_or_id(donor: Any) -> Any:
    is_trial_id = isinstance(donor, str) and re.fullmatch("[0-9a-f]+", donor)
    if not (isinstance(donor, dict) or is_trial_id):
        raise ValueError("is neither the fields in which the donor differs, nor a trial's id in quotes.")
    return donor


class Transfer(sweeper.Config):
    """Which parts of a trained donor a new model starts from."""

    order: Literal["input", "output"] = Field("input", description="The end of the donor to take from.")
    depth: NonNegativeInt = Field(0, description="Components taken; the embeddings count as one.")
    components: tuple[str, ...] = Field(
        (), description="In place of order and depth, a list such as `[embeddings, blocks.2]`."
    )
    freeze: bool = Field(False, description="Keep what was taken fixed.")
    donor: Annotated[dict[str, Any] | str, BeforeValidator(_overrides_or_id), sweeper.Unhashed] = Field(
        {},
        description="The fields in which the donor differs from this config, or a stored trial's id."
        " A donor with a `seed` of its own inherits no `seeds`.",
    )
    donor_step: Annotated[NonNegativeInt | None, sweeper.Unhashed] = Field(
        None, description="Take the donor's weights after so many steps; null is its last."
    )

    def taken(self, layers: int) -> list[str]:
        """Return the donor's components to copy. Its final norm and head are never among them."""
        if not (self.depth or self.components):
            return []
        names = components(layers)
        if self.components:
            return [name for name in names if name in self.components]
        if self.order == "input":
            return names[: self.depth]
        return names[len(names) - self.depth :]


NO_TRANSFER = Transfer()


def components(layers: int) -> list[str]:
    """Return the names of a model's transferable components, from the input to the output."""
    return ["embeddings", *(f"blocks.{i}" for i in range(layers))]


class Config(nn.Config):
    model: Model = Model()
    train: Train = Train()
    transfer: Annotated[Transfer, nn.Varies] = Transfer()

    @field_validator("transfer")
    @classmethod
    def _normal_transfer(cls, transfer: Transfer, info: ValidationInfo) -> Transfer:
        """Check a transfer and give it a normal form, so that all ways to take the same parts are one trial."""
        if "model" not in info.data:
            return transfer
        if not (transfer.depth or transfer.components):
            return NO_TRANSFER
        layers = info.data["model"].layers
        parts = components(layers)
        if transfer.depth > len(parts):
            raise FieldError("depth", f"is more than the {len(parts)} components of a {layers}-layer model.")
        if transfer.components and transfer.depth:
            raise FieldError("components", "can't be given together with transfer.depth. Remove one.")
        unknown = [part for part in transfer.components if part not in parts]
        if unknown:
            rule = f"names {unknown[0]}. The components are embeddings and blocks.0 to {parts[-1]}."
            raise FieldError("components", rule)
        taken = transfer.taken(layers)
        unchanged = transfer.model_dump(include={"freeze", "donor", "donor_step"})
        for order in ("input", "output"):
            by_depth = Transfer(order=order, depth=len(taken), **unchanged)
            if by_depth.taken(layers) == taken:
                return by_depth
        return Transfer(components=tuple(taken), **unchanged)
