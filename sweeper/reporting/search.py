"""The figures of a search: its progress, each axis's importance, and the best points' curves."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from sweeper.analysis import scores
from sweeper.analysis.results import Results
from sweeper.analysis.samples import text
from sweeper.analysis.scores import Candidate
from sweeper.reporting import curves
from sweeper.reporting.chart import Chart, Panel, Series, file_stem
from sweeper.reporting.layout import BASELINE, COLOURS
from sweeper.search.importance import MIN_POINTS, importances
from sweeper.space.distributions import is_number
from sweeper.store.settings import Figure, Goal

MAX_AXES = 4
MAX_CURVES = 5
LOG_SCALE_RATIO = 30  # of the greatest value to the least, from which an axis is logarithmic


def charts(results: Results) -> list[Chart]:
    """The charts of a search. There are none until a point has a score."""
    goals = scores.objectives(results)
    candidates = scores.candidates(results, goals) if goals else []
    scored = [candidate for candidate in candidates if math.inf not in candidate.costs]
    if not scored:
        return []
    result = [_front(scored, goals)] if len(goals) > 1 else []
    for objective, (metric, goal) in enumerate(goals.items()):
        shares = importances([c.params for c in candidates], [c.costs[objective] for c in candidates])
        axes = [*shares, *(axis for axis in results.axes if axis not in shares)]
        progress = _progress(scored, objective, metric, goal)
        if len(candidates) > len(scored):
            progress.notes.append(f"{len(candidates) - len(scored):,} points have no score.")
        result.append(progress)
        if shares:
            result.append(_importance(shares, metric))
        else:
            progress.notes.append(f"Importance takes {MIN_POINTS} points, and two axes.")
        if results.sweep.search.method != "grid":
            varying = [axis for axis in axes if _varies(scored, axis)]
            result += [
                _score_against_axis(scored, axis, objective, metric, goal) for axis in varying[:MAX_AXES]
            ]
    if curve_metrics := [metric for metric in goals if _has_curve(results, metric)]:
        result.append(_best_curves(scores.best(scored)[:MAX_CURVES], curve_metrics))
    for number, chart in enumerate(result, 1):
        chart.name = f"search-{number}-{file_stem(chart.name)}"
    return result


def _varies(candidates: Sequence[Candidate], axis: str) -> bool:
    return len({text(c.params[axis]) for c in candidates if axis in c.params}) > 1


def _has_curve(results: Results, metric: str) -> bool:
    """Whether any trial has reported the metric more than once."""
    reported = (sample.outcome.curves.get(metric) for sample in results.samples)
    return any(curve and len(curve.steps) > 1 for curve in reported)


def _log_axes(**values: Sequence[float]) -> tuple[str, ...]:
    """Those of the axes x and y whose values are positive and far enough apart for a log scale."""
    return tuple(
        axis for axis, numbers in values.items() if 0 < LOG_SCALE_RATIO * min(numbers) <= max(numbers)
    )


def _dots(label: str, colour: str, x: ArrayLike, y: ArrayLike) -> Series:
    return Series("marks", label, colour, np.array(x, dtype=float), np.array(y, dtype=float))


def _scattered(scored: Sequence[Candidate], x: Sequence[float], y: Sequence[float]) -> list[Series]:
    """A dot for each point.

    Those stopped early have their own colour, as their scores are from an earlier step.
    """
    early = np.array([any(s.outcome.status == "stopped" for s in c.samples) for c in scored])
    xs, ys = np.array(x), np.array(y)
    series = []
    if early.any():
        series.append(_dots("stopped early", COLOURS[4], xs[early], ys[early]))
    if not early.all():
        label = "finished" if early.any() else ""
        series.append(_dots(label, COLOURS[0], xs[~early], ys[~early]))
    return series


def _progress(scored: Sequence[Candidate], objective: int, metric: str, goal: Goal) -> Chart:
    """The chart of each point's score in the order proposed, with the best so far."""
    x = [candidate.number for candidate in scored]
    y = [candidate.score(objective, goal) for candidate in scored]
    best = np.maximum.accumulate(y) if goal == "max" else np.minimum.accumulate(y)
    stairs = Series(
        "line", "best so far", BASELINE, np.repeat(x, 2)[1:].astype(float), np.repeat(best, 2)[:-1]
    )
    panel = Panel("", "point, in the order proposed", metric, [*_scattered(scored, x, y), stairs])
    numbers = [
        {"point": c.number, **c.params, metric: score, "best so far": so_far}
        for c, score, so_far in zip(scored, y, best.tolist(), strict=True)
    ]
    notes = []
    if any(len(candidate.samples) > 1 for candidate in scored):
        notes.append("A dot is a point's mean over its repeats.")
    return Chart(
        f"progress-{metric}",
        f"Progress in {metric}",
        [[panel]],
        log=_log_axes(y=y),
        notes=notes,
        numbers=numbers,
    )


def _importance(shares: dict[str, float], metric: str) -> Chart:
    """The stem plot of each axis's importance."""
    positions = list(range(len(shares)))
    values = list(shares.values())
    stems = np.array(
        [point for x, share in enumerate(values) for point in ((x, 0), (x, share), (np.nan, np.nan))]
    )
    series = [Series("line", "", COLOURS[0], *stems.T), _dots("", COLOURS[0], positions, values)]
    return Chart(
        f"importance-{metric}",
        f"Each axis's importance to {metric}",
        [[Panel("", "", "importance", series, x_ticks=list(shares))]],
        notes=["How far the best points differ from the rest on each axis (PED-ANOVA), as shares of 1."],
        numbers=[{"axis": axis, "importance": float(share)} for axis, share in shares.items()],
    )


def _score_against_axis(
    scored: Sequence[Candidate], axis: str, objective: int, metric: str, goal: Goal
) -> Chart:
    scored = [candidate for candidate in scored if axis in candidate.params]
    values = [candidate.params[axis] for candidate in scored]
    y = [candidate.score(objective, goal) for candidate in scored]
    ticks = None if all(map(is_number, values)) else sorted(set(map(text, values)))
    x = [ticks.index(text(value)) for value in values] if ticks else values
    panel = Panel("", axis, metric, _scattered(scored, x, y), x_ticks=ticks)
    numbers = [{axis: value, metric: score} for value, score in zip(values, y, strict=True)]
    return Chart(
        f"{metric}-{axis}", f"{metric} against {axis}", [[panel]], log=_log_axes(x=x, y=y), numbers=numbers
    )


def _front(scored: Sequence[Candidate], goals: scores.Objectives) -> Chart:
    """The chart of the first two objectives against each other, with the Pareto front marked."""
    first, second, *_ = goals
    front = {candidate.number for candidate in scores.best(scored)}
    numbers = [
        {
            **c.params,
            **{name: c.score(index, goal) for index, (name, goal) in enumerate(goals.items())},
            "on the front": c.number in front,
        }
        for c in scored
    ]
    series = []
    for label, colour, on_front in (("beaten", COLOURS[6], False), ("Pareto front", COLOURS[1], True)):
        rows = [row for row in numbers if row["on the front"] == on_front]
        if rows:
            series.append(_dots(label, colour, [row[first] for row in rows], [row[second] for row in rows]))
    log = _log_axes(x=[row[first] for row in numbers], y=[row[second] for row in numbers])
    return Chart(
        "front",
        "The points that no other beats in every objective",
        [[Panel("", first, second, series)]],
        log=log,
        numbers=numbers,
    )


def _best_curves(best: Sequence[Candidate], metrics: Sequence[str]) -> Chart:
    samples = [
        replace(sample, params={"point": f"#{candidate.number}"}, axes={"point": None})
        for candidate in best
        for sample in candidate.samples
    ]
    values: list[float] = []
    for sample in samples:
        for name in metrics:
            if name in sample.outcome.curves:
                values += sample.outcome.curves[name].values
    figure = Figure.model_validate(
        {"curves": metrics, "colour": ["point"], "log": _log_axes(y=values or [0])}
    )
    return replace(curves.chart("best", figure, samples), title="The best points' curves")
