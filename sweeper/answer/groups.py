"""Points that differ only in their seed, taken together."""

import json
import math
from collections import defaultdict
from dataclasses import dataclass
from statistics import fmean, median
from typing import Any, NamedTuple

from sweeper.answer.outcome import Outcome
from sweeper.answer.results import Results

SEED = "seed"


class Length(NamedTuple):
    """A plateau's length. If it is censored, the true one is greater."""

    steps: float
    censored: bool


@dataclass
class Group:
    params: dict[str, Any]
    outcomes: list[Outcome]  # distinct trials

    @property
    def done(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if outcome.status == "done"]

    @property
    def lengths(self) -> list[Length]:
        summaries = (outcome.summary for outcome in self.done)
        return [Length(s["plateau_steps"], bool(s["plateau_censored"])) for s in summaries if s]

    def mean(self, metric: str) -> float | None:
        values = [outcome.curves[metric].values[-1] for outcome in self.done if metric in outcome.curves]
        return (fmean(values) if all(map(math.isfinite, values)) else sum(values)) if values else None


def over_seeds(results: Results) -> list[Group]:
    params: dict[str, dict[str, Any]] = {}
    trials: dict[str, dict[str, None]] = defaultdict(dict)
    for point in results.sweep.points:
        others = {name: value for name, value in point.params.items() if name != SEED}
        key = json.dumps(others)
        params[key] = others
        trials[key][point.trial] = None
    return [Group(params[key], [results.outcome(id) for id in ids]) for key, ids in trials.items()]


def median_length(lengths: list[Length]) -> Length:
    """Censored, and so only a lower bound, if longer runs could have moved it."""
    least = median(length.steps for length in lengths)
    most = median(math.inf if length.censored else length.steps for length in lengths)
    return Length(least, most > least)
