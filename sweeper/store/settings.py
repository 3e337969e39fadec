"""A sweep's settings as the store holds them, and as everything downstream of planning reads them.

These names are part of the store's format, so none may change. The keys of a search space may: `sweeper.space`
validates them, and then converts them to these records. docs/fields.md says what each setting means.
"""

import math
import re
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict

Goal = Literal["min", "max"]
Names = tuple[str, ...]
Selector = dict[str, list[Any]]  # the values that it selects, by axis

NAME = re.compile(r"[^\W_][\w .+=,()-]{0,99}(?<![ .])")  # of a sweep or a scale: it names a file
CLAIM_KINDS = ("grows", "falls", "lower", "higher", "alike", "above", "below")
MAX_RUNGS = 40


class Setting(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants", defer_build=True)

    @classmethod
    def convert(cls, section: BaseModel) -> Self:
        """Convert a validated section of a search space. A key that has no stored name is an error."""
        return cls.model_validate(section.model_dump(), extra="forbid")


class PlateauRule(Setting):
    metric: str
    above: float | None = None
    below: float | None = None
    lasting: int = 1

    def is_past(self, values: Any) -> Any:
        """Whether a value, or each of an array of them, is past the threshold."""
        if self.above is not None:
            return values > self.above
        return values < self.below


class StepSet(Setting):
    every: int | None = None
    log: int | None = None
    at: tuple[int, ...] = ()


class SearchSettings(Setting):
    method: str = "grid"
    trials: int | Literal["endless"] | None = None
    metric: Names = ()
    goal: tuple[Goal, ...] = ()
    seed: int = 0
    repeats: Names = ("seed",)
    batch: int | None = None
    target: float | None = None
    seconds: float | None = None


class HalvingRule(Setting):
    first: int | None = None
    at: tuple[int, ...] = ()
    factor: int = 3
    counts: Literal["steps", "reports"] = "steps"
    best_so_far: bool = False
    spare: int = 0

    @property
    def rungs(self) -> list[int]:
        if self.first is None:
            return sorted(set(self.at))
        return [self.first * self.factor**power for power in range(MAX_RUNGS)]


class StopRules(Setting):
    metric: str | None = None
    goal: Goal | None = None
    target: float | None = None
    after_plateau: int | None = None
    patience: int | None = None
    improvement: float = 0.0
    seconds: float | None = None
    steps: int | None = None
    flops: float | None = None
    halving: HalvingRule | None = None

    def cost(self, value: float) -> float:
        """The metric's value, turned so that less is better."""
        if math.isnan(value):
            return math.inf
        return -value if self.goal == "max" else value


class Value(Setting):
    crossing: PlateauRule | None = None
    max: str | None = None
    min: str | None = None
    mean: str | None = None
    last: int | None = None
    at: str | None = None
    step: int | None = None
    difference: tuple[str, str] | None = None
    best: str | None = None
    best_at: str | None = None
    along: str | None = None
    goal: Goal | None = None
    function: str | None = None

    @property
    def uses(self) -> Names:
        """The other values that this one is worked out from."""
        if self.difference:
            return self.difference
        return tuple(name for name in (self.best, self.best_at) if name)


class Figure(Setting):
    curves: Names | None = None
    show: Names | None = None
    against: Names | None = None
    heat: str | None = None
    x: Names | None = None
    y: Names | None = None
    colour: Names | None = None
    rows: Names = ()
    columns: Names = ()
    where: Selector = {}
    lines: dict[str, float | str] = {}
    log: tuple[Literal["x", "y"], ...] = ()
    until: int | None = None
    switch: str | None = None
    level: str | None = None
    y_label: str = ""
    title: str = ""

    @property
    def values(self) -> Names:
        """The values that it draws, one number for each point. A figure of curves has none."""
        return (self.heat,) if self.heat else self.show or ()


class Claim(Setting):
    says: str = ""
    of: str
    grows: str | None = None
    falls: str | None = None
    lower: Selector | None = None
    higher: Selector | None = None
    alike: Selector | None = None
    than: Selector | None = None
    to: Selector | None = None
    within: float | None = None
    above: float | None = None
    below: float | None = None
    by: float | None = None
    times: float | None = None
    where: Selector = {}
    worst: Literal["high", "low"] | None = None

    @property
    def kind(self) -> str:
        """The name of the field that says what is claimed."""
        return next(name for name in CLAIM_KINDS if getattr(self, name) is not None)


class ReportSettings(Setting):
    values: dict[str, Value] = {}
    figures: dict[str, Figure] = {}
    labels: dict[str, str] = {}
    claims: dict[str, Claim] = {}
    over: Names = ()
