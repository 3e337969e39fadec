"""Points as samples: what each is called, and what each measured."""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

from sweeper.analysis.outcome import Outcome
from sweeper.analysis.values import Measure, metric_of, read
from sweeper.space.search import goal_of
from sweeper.store.settings import Selector, Value

MISSING: Any = Ellipsis  # null is a value like any other
T = TypeVar("T")


@dataclass(eq=False)
class Sample:
    """A point, with its trial's outcome."""

    params: dict[str, Any]
    outcome: Outcome
    axes: dict[str, None]  # the sweep's, in order
    warnings: list[str]
    doubts: list[str]  # those of the warnings that leave a claim undecided
    over: tuple[str, ...]  # the axes whose values are repeats: by default, seed
    values: dict[str, Measure] = field(default_factory=dict)  # the named ones

    def setting(self, name: str) -> Any:
        """The sample's value of an axis, or else of a fact or a config field. MISSING if it has none."""
        if name in self.axes:
            return self.params.get(name, MISSING)
        value: Any = self.outcome.spec.config
        for part in name.split("."):
            value = value.get(part, MISSING) if isinstance(value, dict) else MISSING
        return self.outcome.spec.facts.get(name, value)

    def matches(self, selector: Selector, lenient: bool = False) -> bool:
        """Whether a selector selects the sample.

        If `lenient`, an axis that the sample lacks is no mismatch, as a baseline arm lacks the other arms'
        axes.
        """
        for name, wanted in selector.items():
            setting = self.setting(name)
            if setting is MISSING:
                if not lenient:
                    return False
            elif setting not in wanted and setting not in map(text, wanted):
                return False
        return True

    def measure(self, name: str) -> Measure | None:
        """A named value, a plateau's length, a metric's last value, or a numeric setting."""
        if name in self.values:
            return self.values[name]
        if name in self.outcome.plateaus:
            return self.outcome.plateaus[name]
        if name in self.outcome.curves:
            return Measure(self.outcome.curves[name].values[-1])
        setting = self.setting(name)
        return Measure(setting) if type(setting) in (int, float) else None

    @cached_property
    def non_repeat_params(self) -> dict[str, Any]:
        return {name: value for name, value in self.params.items() if name not in self.over}


def text(value: Any) -> str:
    """A value as text: a string as it is, and anything else as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def short_name(name: str, axes: Iterable[str]) -> str:
    """The last part of an axis's name, or the whole name if that part is ambiguous."""
    end = name.rpartition(".")[2]
    is_ambiguous = end == "step" or any(other != name and other.rpartition(".")[2] == end for other in axes)
    return name if is_ambiguous else end


def label(params: dict[str, Any], axes: Iterable[str] = ()) -> str:
    """Params as text, such as `lr=0.01 depth=2`."""
    return " ".join(f"{short_name(name, [*params, *axes])}={text(value)}" for name, value in params.items())


def plateau_names(samples: Iterable[Sample]) -> list[str]:
    """The names of the plateaus' lengths that any of these samples has, such as `plateau_steps`."""
    return list({name: None for sample in samples for name in sample.outcome.plateaus})


def worst_end(name: str, values: Mapping[str, Value]) -> str | None:
    """Whether a diverged seed ranks `high` or `low` in this value, if its name tells."""
    value = values.get(name)
    if value and value.best_at:
        return None
    if value and value.uses:
        return worst_end(value.uses[0], values)
    if value and value.crossing:
        name = "steps"
    elif value:
        name = metric_of(value) or name
    return {"min": "high", "max": "low", None: None}[goal_of(name)]


def grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    """The items in groups of equal key, in the order first seen."""
    groups: dict[Hashable, list[T]] = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def group_by_repeats(samples: Iterable[Sample], without: Sequence[str] = ()) -> list[list[Sample]]:
    """Group the samples that differ only in their seed, and on the axes `without`.

    A group has each trial once, or, if axes are left out, each seed once.
    """

    def repeat_key(sample: Sample) -> str:
        if without:
            return text([sample.params.get(axis) for axis in sample.over])
        return sample.outcome.spec.id

    def point_key(sample: Sample) -> str:
        return text({axis: value for axis, value in sample.non_repeat_params.items() if axis not in without})

    groups = grouped(samples, point_key)
    return [[duplicates[0] for duplicates in grouped(group, repeat_key)] for group in groups]


def add_value(samples: Sequence[Sample], name: str, value: Value, computed: dict[str, float]) -> None:
    """Work out a named value wherever it can be. `computed` holds a function's results, by trial."""
    if value.along:
        for line in grouped(samples, lambda s: text({k: v for k, v in s.params.items() if k != value.along})):
            best = _best_at(line, value) if value.best_at else _best(line, value)
            if best:
                for sample in line:
                    sample.values[name] = best
        return
    for sample in samples:
        outcome = sample.outcome
        measure = None
        if not outcome.measured:
            continue
        if value.difference:
            first, second = map(sample.measure, value.difference)
            if first and second and not second.censored:
                measure = Measure(first.value - second.least, first.censored, first.slack + second.slack)
        elif value.function and outcome.spec.id in computed:
            measure = Measure(computed[outcome.spec.id])
        elif curve := outcome.curves.get(metric_of(value) or ""):
            measure = read(value, curve)
        if measure:
            sample.values[name] = measure


def _best(line: Sequence[Sample], value: Value) -> Measure | None:
    """The best value along an axis, or None until all of its trials have ended.

    A diverged one is never the best.
    """
    measures = [sample.measure(value.uses[0]) for sample in line if sample.outcome.measured]
    valid = [measure for measure in measures if measure and not math.isnan(measure.value)]
    if not valid or any(not sample.outcome.ended for sample in line):
        return None
    if value.goal == "max":
        best = max(valid)
        least = max(measure.least for measure in valid)
        censored = any(measure.censored for measure in valid)
    else:
        best = min(valid)
        least = min(measure.least for measure in valid)
        censored = best.censored
    slack = best.value - least if least < best.value else 0
    return Measure(best.value, censored, slack)


def _best_at(line: Sequence[Sample], value: Value) -> Measure | None:
    """The axis's number at which the value is best.

    None if the best is censored, as it could then be elsewhere.
    """
    best = _best(line, value)
    if not best or best.censored:
        return None
    for sample in line:
        if sample.outcome.measured and sample.measure(value.uses[0]) == best:
            return sample.measure(str(value.along))
    return None
