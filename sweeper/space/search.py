"""The `search:` and `stop:` sections. Neither enters an id."""

import re
from typing import Annotated, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from sweeper.contract.config import Config, FieldError
from sweeper.space.axes import MAX_POINTS
from sweeper.space.report import Names, as_list
from sweeper.store.settings import Goal, SearchSettings, StopRules

# Every other key of `stop:` is a rule that reads the metric.
STOP_OPTIONS = {"metric", "goal", "improvement"}
RULES_WITHOUT_METRIC = {"after_plateau", "seconds", "steps", "flops"}


def goal_of(metric: str) -> Goal | None:
    """Whether a metric is best at its `min` or its `max`, if its name tells.

    The word "score" does not tell: Brier's is best low, and F1 high.
    """
    words = set(re.findall("[a-z]+", metric.lower()))
    low = bool(words & {"loss", "error", "steps"})
    high = bool(words & {"acc", "accuracy"})
    if low == high or words & {"neg", "negative", "per"}:
        return None
    return "min" if low else "max"


def _goal(metric: str, field: str) -> Goal:
    """The goal that a metric's name tells. If it tells none, `field` is blamed."""
    if goal := goal_of(metric):
        return goal
    raise FieldError(field, f"needs a `goal` beside it, min or max, as the name {metric} does not tell.")


def goals_of(search: SearchSettings) -> dict[str, Goal]:
    """The goal of each of a search's metrics: the one that is stated, or else the one that its name tells."""
    if not search.goal:
        return {metric: _goal(metric, "metric") for metric in search.metric}
    stated = search.goal * len(search.metric) if len(search.goal) == 1 else search.goal
    return dict(zip(search.metric, stated, strict=False))


class Search(Config):
    """How points are chosen."""

    method: Literal["grid", "random", "sobol", "tpe", "cmaes"] = Field(
        "grid", description="`tpe` and `cmaes` learn from the scores so far."
    )
    trials: Annotated[int, Field(ge=1, le=MAX_POINTS)] | Literal["endless"] | None = Field(
        None,
        description="How many points to propose, each with its repeats, or `endless`. It cuts a grid short.",
    )
    metric: Names = Field(
        (), description="The score: a metric's last value, or a report's value. Or several."
    )
    goal: Annotated[tuple[Goal, ...], BeforeValidator(as_list)] = Field(
        (), description="`min` or `max` for each. Known for losses, errors, steps and accuracies."
    )
    seed: NonNegativeInt = Field(0, description="Of the sampler.")
    repeats: Names = Field(
        ("seed",), description="Listed axes that each point is repeated over, for a mean score."
    )
    batch: PositiveInt | None = Field(
        None, description="Points asked for at once; null fills the slots' stacks."
    )
    target: float | None = Field(None, description="Nothing more is proposed once a score reaches this.")
    seconds: PositiveFloat | None = Field(
        None, description="Nothing more is proposed once a run is this old."
    )

    @model_validator(mode="after")
    def _check_consistent(self) -> Self:
        if self.method != "grid" and self.trials is None:
            raise FieldError("method", "needs search.trials: a number, or endless.")
        if not self.metric and (self.learns or self.target is not None):
            raise FieldError("method" if self.learns else "target", "needs search.metric.")
        if len(self.metric) > 1 and (self.method == "cmaes" or self.target is not None):
            raise FieldError("metric", "is several, and cmaes and search.target take one. Try tpe.")
        if len(set(self.metric)) < len(self.metric):
            raise FieldError("metric", "names a metric twice.")
        if len(self.goal) not in (0, 1, len(self.metric)):
            raise FieldError("goal", "is not one goal for each metric.")
        goals_of(SearchSettings.convert(self))  # raises if a metric's goal is unknown
        return self

    @property
    def goals(self) -> tuple[Goal, ...]:
        return tuple(goals_of(SearchSettings.convert(self)).values())

    @property
    def learns(self) -> bool:
        """Whether the sampler learns from the scores so far."""
        return self.method in ("tpe", "cmaes")

    @property
    def max_points(self) -> int:
        """The most points that the search may propose."""
        return self.trials if isinstance(self.trials, int) else MAX_POINTS

    @property
    def in_rounds(self) -> bool:
        """Whether its points are only known as it runs."""
        endless = self.trials == "endless" and self.method != "grid"
        return self.learns or endless or self.target is not None or self.seconds is not None


class Halving(Config):
    """At each rung, a trial goes on only if it is among the best of those that have got there."""

    first: PositiveInt | None = Field(None, description="The first rung. Each next is `factor` times as far.")
    at: tuple[PositiveInt, ...] = Field((), description="The rungs, in place of `first`.")
    factor: int = Field(3, ge=2, description="One in so many goes on.")
    counts: Literal["steps", "reports"] = Field(
        "steps", description="What rungs count: `reports` of the metric."
    )
    best_so_far: bool = Field(
        False, description="Judge the best value up to a rung, and not the value there."
    )
    spare: NonNegativeInt = Field(0, description="So many more go on at each rung.")

    @model_validator(mode="after")
    def _has_rungs(self) -> Self:
        if (self.first is None) == (not self.at):
            raise ValueError("needs one of first and at.")
        return self


class Stop(Config):
    """A trial stops at the first of these rules that it meets."""

    metric: str | None = Field(
        None, description="For `target`, `patience` and `halving`; null is the search's."
    )
    goal: Goal | None = Field(None, description="Null is the search's, or what the metric's name tells.")
    target: float | None = Field(None, description="Once the metric reaches this.")
    after_plateau: NonNegativeInt | None = Field(None, description="So many steps after the plateau's end.")
    patience: PositiveInt | None = Field(None, description="After so many steps with no improvement.")
    improvement: NonNegativeFloat = Field(
        0, description="For `patience`: a change must be over this to count."
    )
    seconds: PositiveFloat | None = Field(None, description="After training for so long.")
    steps: PositiveInt | None = Field(None, description="After so many steps.")
    flops: PositiveFloat | None = Field(
        None, description="After so much compute, by the trial's fact `flops`."
    )
    halving: Halving | None = None

    def rules(self, search: Search) -> StopRules:
        """These rules as they are stored and applied, with their metric and goal filled in."""
        rules = StopRules.convert(self)
        active = {key for key, value in self if value is not None} - STOP_OPTIONS
        if not active:
            raise FieldError("stop", "has no rule. Give it one, such as target or patience.")
        if active <= RULES_WITHOUT_METRIC:
            return rules.model_copy(update={"metric": None, "goal": None})
        metric = self.metric or next(iter(search.metric), None)
        if metric is None:
            raise FieldError("stop", "needs a metric, here or in search.")
        searched = dict(zip(search.metric, search.goals, strict=True))
        goal = self.goal or searched.get(metric) or _goal(metric, "stop.metric")
        return rules.model_copy(update={"metric": metric, "goal": goal})
