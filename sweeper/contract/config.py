"""A trainable's config, and the form of it that a trial's id hashes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

from pydantic import BaseModel, ConfigDict, SerializationInfo, SerializerFunctionWrapHandler, WrapSerializer

if TYPE_CHECKING:
    from sweeper.contract.inputs import Input


class Config(BaseModel):
    """A pydantic model that is immutable and refuses unknown fields. Validators give it its normal form."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        validate_default=True,
        allow_inf_nan=False,
        protected_namespaces=(),
        defer_build=True,
    )

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        for name, info in cls.model_fields.items():
            if info.exclude:
                raise TypeError(f"{cls.__name__}.{name} has `exclude`, so its values would all be one trial.")

    def __deepcopy__(self, memo: Any = None) -> Self:
        """Copy shallowly.

        pydantic copies a default for each config that takes it, and an immutable one needs no more.
        """
        return self.__copy__()

    @classmethod
    def nest(cls, values: Mapping[str, Any], onto: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Lay `values`, whose keys may be dotted, over a nested mapping."""
        merged = dict(onto or {})
        for key, value in values.items():
            head, dot, rest = key.partition(".")
            inner = {rest: value} if dot else value
            if dot or (isinstance(inner, dict) and all(isinstance(name, str) for name in inner)):
                below = merged.get(head)
                inner = cls.nest(inner, below if isinstance(below, dict) else None)
            merged[head] = inner
        return merged


class FieldError(ValueError):
    """Raise it in a validator to blame one field: `FieldError("heads", "does not divide ...")`.

    `field` is dotted, from the config that raises. `rule` completes "heads is 5, which ...".
    """

    def __init__(self, field: str, rule: str) -> None:
        super().__init__(field, rule)
        self.field = field
        self.rule = rule

    def __str__(self) -> str:
        return f"{self.field} {self.rule}"


@dataclass
class Hashing:
    """The context in which a config is dumped for its id. It collects the inputs that it meets."""

    inputs: list["Input"] = field(default_factory=list)


def _leave_out(value: Any, dump: SerializerFunctionWrapHandler, info: SerializationInfo) -> Any:
    return None if isinstance(info.context, Hashing) else dump(value)


Unhashed = WrapSerializer(_leave_out)
"""`Annotated[T, Unhashed]` keeps a field out of the id. It is for a field that only selects a need."""
