"""A search's points, each with its mean score over its repeats."""

import math
import operator
from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import Any, NamedTuple

from sweeper.analysis.results import Results
from sweeper.analysis.samples import Sample, grouped, text
from sweeper.space.search import goal_of, goals_of
from sweeper.store.settings import Goal

Objectives = dict[str, Goal]


class Candidate(NamedTuple):
    """A point that a search proposed, with the samples of its repeats."""

    number: int  # in the order proposed, from 1
    params: dict[str, Any]
    samples: list[Sample]
    costs: tuple[float, ...]  # its scores, turned so that less is better

    def score(self, objective: int, goal: Goal) -> float:
        """The score on the objective of this index, with its own sign."""
        return -self.costs[objective] if goal == "max" else self.costs[objective]


def objectives(results: Results) -> Objectives:
    """The goal of each of the search's metrics.

    A search that names no metric is shown by the first one whose goal is known.
    """
    search = results.sweep.search
    if search.metric or search.method == "grid":
        return goals_of(search)
    for name in results.metrics:
        if goal := goal_of(name):
            return {name: goal}
    return {}


def costs(samples: Sequence[Sample], goals: Objectives) -> tuple[float, ...]:
    """The mean cost over a point's repeats, for each objective. Less is better.

    It is infinite if a repeat has failed or diverged, or was stopped before its value was known.
    """

    def cost(sample: Sample, name: str) -> float:
        measure = sample.measure(name) if sample.outcome.measured else None
        if (
            not measure
            or math.isnan(measure.value)
            or (measure.censored and sample.outcome.status == "stopped")
        ):
            return math.inf
        return -measure.value if goals[name] == "max" else measure.value

    by_objective = ([cost(sample, name) for sample in samples] for name in goals)
    return tuple(
        math.inf if math.inf in repeat_costs else fmean(repeat_costs) for repeat_costs in by_objective
    )


def candidates(results: Results, goals: Objectives) -> list[Candidate]:
    """The search's points whose repeats have all ended."""
    repeats = results.sweep.search.repeats

    def searched_params(sample: Sample) -> dict[str, Any]:
        return {name: value for name, value in sample.params.items() if name not in repeats}

    groups = grouped(results.samples, lambda sample: text(searched_params(sample)))
    return [
        Candidate(number, searched_params(group[0]), group, costs(group, goals))
        for number, group in enumerate(groups, 1)
        if all(sample.outcome.status not in ("pending", "running") for sample in group)
    ]


def best(points: Sequence[Candidate]) -> list[Candidate]:
    """The points that have a score, best first. With several objectives, only the Pareto front."""
    ranked = sorted((c for c in points if math.inf not in c.costs), key=lambda candidate: candidate.costs)
    if not ranked or len(ranked[0].costs) == 1:
        return ranked
    front: list[Candidate] = []
    for candidate in ranked:
        if not any(_dominates(other, candidate) for other in front):
            front.append(candidate)
    return front


def _dominates(one: Candidate, other: Candidate) -> bool:
    """Whether one point is no worse than another in every objective, and better in some."""
    return one.costs != other.costs and all(map(operator.le, one.costs, other.costs))


def table(results: Results, max_rows: int) -> tuple[list[str], list[list[Any]]] | None:
    """The best points as a header and rows, if the sweep is a search."""
    goals = objectives(results)
    if not goals:
        return None
    chosen = best(candidates(results, goals))[:max_rows]
    if not chosen:
        return None
    axes = [axis for axis in results.axes if any(axis in candidate.params for candidate in chosen)]
    rows = []
    for candidate in chosen:
        params = [text(candidate.params.get(axis, "")) for axis in axes]
        scores = [candidate.score(index, goal) for index, goal in enumerate(goals.values())]
        statuses = Counter(sample.outcome.status for sample in candidate.samples)
        counts = ", ".join(f"{number} {status}" for status, number in statuses.items())
        rows.append([candidate.number, *params, *scores, counts, candidate.samples[0].outcome.spec.id])
    return ["point", *axes, *goals, "trials", "first trial"], rows
