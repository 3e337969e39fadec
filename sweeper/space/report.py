"""The `report:` section: values drawn from curves, figures, and claims. None of it enters an id."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PositiveFloat, PositiveInt, model_validator

from sweeper.contract.config import Config, FieldError
from sweeper.contract.dotted import flatten
from sweeper.contract.plateau import Plateau
from sweeper.store import settings

# The fields of a value, a figure or a claim that select points by axis, and those that name axes.
SELECTOR_FIELDS = ("where", "lower", "higher", "alike", "than", "to")
AXIS_FIELDS = ("along", "grows", "falls", "x", "y", "colour", "rows", "columns")


def as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _dotted(value: Any) -> Any:
    """A nested mapping with dotted keys, less its empty mappings. Anything else is left for pydantic to refuse."""
    if not isinstance(value, dict):
        return value
    return {key: leaf for key, leaf in flatten(value) if not isinstance(leaf, dict)}


def _file_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w-]{0,59}", name):
        raise ValueError("is not a name of letters, digits, _ and -.")
    return name


Names = Annotated[tuple[str, ...], BeforeValidator(as_list)]
Selector = Annotated[dict[str, Annotated[list[Any], BeforeValidator(as_list)]], BeforeValidator(_dotted)]
Name = Annotated[str, AfterValidator(_file_name)]


class _OneOf(Config):
    """A config that is one of several kinds, each named by a field and each with fields of its own."""

    def kinds(self) -> dict[str, tuple[str, ...]]:
        """For each kind, the other fields that it requires."""
        raise NotImplementedError

    @property
    def kind(self) -> str:
        return next(name for name in self.kinds() if getattr(self, name) is not None)

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        kinds = self.kinds()
        if sum(getattr(self, name) is not None for name in kinds) != 1:
            raise ValueError(f"needs exactly one of {', '.join(kinds)}.")
        required = kinds[self.kind]
        for name in {name for names in kinds.values() for name in names}:
            is_set = getattr(self, name) is not None
            if name in required and not is_set:
                raise ValueError(f"needs `{name}` beside `{self.kind}`.")
            if is_set and name not in required:
                raise ValueError(f"can't take `{name}` beside `{self.kind}`.")
        return self


class Value(_OneOf):
    """One number for each point. A metric's own name stands for its last value."""

    crossing: Plateau | None = Field(
        None, description="The step of a lasting crossing, written as `plateau`."
    )
    max: str | None = Field(None, description="The peak of this metric.")
    min: str | None = Field(None, description="The lowest value of this metric.")
    mean: str | None = Field(None, description="The mean of this metric over the `last` steps.")
    last: PositiveInt | None = Field(None, description="Steps, for `mean`.")
    at: str | None = Field(None, description="This metric at `step`.")
    step: int | None = Field(None, description="For `at`.")
    difference: tuple[str, str] | None = Field(None, description="The first of two values less the second.")
    best: str | None = Field(None, description="The best of this value `along` an axis, by `goal`.")
    best_at: str | None = Field(
        None, description="The number on the axis `along` at which this value is best."
    )
    along: str | None = Field(None, description="An axis, for `best` and `best_at`.")
    goal: Literal["min", "max"] | None = Field(None, description="For `best` and `best_at`.")
    function: str | None = Field(
        None, pattern=r"^.+\.py:\w+$", description="`file.py:name`, called with a trial's curves and config."
    )

    def kinds(self) -> dict[str, tuple[str, ...]]:
        plain = dict.fromkeys(("crossing", "max", "min", "difference", "function"), ())
        best = dict.fromkeys(("best", "best_at"), ("along", "goal"))
        return {**plain, **best, "mean": ("last",), "at": ("step",)}


class Figure(_OneOf):
    """Seeds are taken together. Points that differ on any other axis are drawn apart."""

    curves: Names | None = Field(None, description="Metrics by step: the median over seeds, and their range.")
    show: Names | None = Field(None, description="Values, `against` something.")
    against: Names | None = Field(None, description="Axes, a fact, or another value.")
    heat: str | None = Field(None, description="A value, as a heat map over the axes `x` and `y`.")
    x: Names | None = Field(None, description="For `heat`.")
    y: Names | None = Field(None, description="For `heat`.")
    colour: Names | None = Field(None, description="Axes. `metric` is one too. By default all that are left.")
    rows: Names = Field((), description="Axes that make rows of panels. Several metrics do by default.")
    columns: Names = Field((), description="Axes that make columns of panels.")
    where: Selector = Field({}, description="The points to show, by axis.")
    lines: Annotated[dict[str, float | str], BeforeValidator(_dotted)] = Field(
        {}, description="Reference lines by label: a number, value or curve."
    )
    log: Annotated[tuple[Literal["x", "y"], ...], BeforeValidator(as_list)] = Field(
        (), description="Log axes."
    )
    until: PositiveInt | None = Field(None, description="The last step that curves show.")
    switch: str | None = Field(None, description="A value: the step at which each curve gets a dotted line.")
    level: str | None = Field(None, description="A value: the height at which each curve gets a dotted line.")
    y_label: str = Field("", description="In place of the metric's name.")
    title: str = Field("", description="Shown above it on the page.")

    def kinds(self) -> dict[str, tuple[str, ...]]:
        return {"curves": (), "show": ("against",), "heat": ("x", "y")}


class Claim(_OneOf):
    """It is judged once for each setting of the axes that it does not name."""

    says: str = Field("", description="The claim in words.")
    of: str = Field(description="The value that it is about.")
    grows: str | None = Field(
        None, description="An axis: numbers from the least, or else in the order written."
    )
    falls: str | None = Field(
        None, description="An axis: numbers from the least, or else in the order written."
    )
    lower: Selector | None = Field(None, description="The points where it is lower `than` at others.")
    higher: Selector | None = Field(None, description="The points where it is higher `than` at others.")
    alike: Selector | None = Field(
        None, description="The points where it is `within` a margin of those `to`."
    )
    than: Selector | None = Field(None, description="For `lower` and `higher`.")
    to: Selector | None = Field(None, description="For `alike`.")
    within: PositiveFloat | None = Field(None, description="For `alike`.")
    above: float | None = Field(None, description="A number that its median over seeds is above.")
    below: float | None = Field(None, description="A number that its median over seeds is below.")
    by: PositiveFloat | None = Field(None, description="For `lower` and `higher`: by more than this.")
    times: float | None = Field(None, gt=1, description="For `lower` and `higher`: by more than this factor.")
    where: Selector = Field({}, description="The points that it is about, by axis.")
    worst: Literal["high", "low"] | None = Field(
        None,
        description="Where a diverged seed ranks. Known for steps, losses, errors and accuracies.",
    )

    def kinds(self) -> dict[str, tuple[str, ...]]:
        plain = dict.fromkeys(("grows", "falls", "above", "below"), ())
        return {**plain, "lower": ("than",), "higher": ("than",), "alike": ("to", "within")}

    @model_validator(mode="after")
    def _one_margin(self) -> Self:
        if (self.by and self.times) or ((self.by or self.times) and self.than is None):
            raise ValueError("can't take both `by` and `times`, or either without `than`.")
        return self


class Report(Config):
    values: dict[Name, Value] = Field({}, description="By name. They serve in figures, claims and `results`.")
    figures: dict[Name, Figure] = Field(
        {}, description="By name. With none, figures are chosen from the axes."
    )
    labels: Annotated[dict[str, str], BeforeValidator(_dotted)] = Field(
        {}, description="What figures call a metric, a value or an axis."
    )
    claims: dict[Name, Claim] = Field({}, description="By name.")
    over: Names = Field((), description="The axes that spreads are taken over. By default `search.repeats`.")

    @model_validator(mode="after")
    def _values_in_order(self) -> Self:
        undefined = set(self.values)
        for name, value in self.values.items():
            if forward_references := undefined.intersection(settings.Value.convert(value).uses):
                raise FieldError(
                    f"values.{name}", f"uses {min(forward_references)}, which must be defined above it."
                )
            undefined.remove(name)
        return self

    def axes_named(self) -> Iterator[tuple[str, str, list[Any]]]:
        """Yield each mention of an axis: the dotted field that it is in, the axis, and any values that it selects."""
        yield from (("report.over", axis, []) for axis in self.over)
        for section, entries in (("values", self.values), ("figures", self.figures), ("claims", self.claims)):
            for name, entry in entries.items():
                for field, setting in entry:
                    path = f"report.{section}.{name}.{field}"
                    if setting and field in SELECTOR_FIELDS:
                        yield from ((path, axis, values) for axis, values in setting.items())
                    elif setting and field in AXIS_FIELDS:
                        yield from ((path, axis, []) for axis in as_list(setting))
