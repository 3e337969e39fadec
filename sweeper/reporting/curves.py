"""Figures of metrics by step."""

import re
from collections.abc import Sequence
from typing import Any, get_args

import numpy as np

from sweeper.analysis import statistics
from sweeper.analysis.samples import Sample, grouped, plateau_names
from sweeper.analysis.wording import plateau_words
from sweeper.contract.trial import Curve
from sweeper.reporting.chart import Chart, Marker, Numbers, Panel, Series
from sweeper.reporting.layout import Layout, Line
from sweeper.store.settings import Figure

POINTS_PER_FIGURE = 40_000
MAX_POINTS = 500  # in one line
MIN_POINTS = 20
MAX_BANDS = 24
GREY = "#555555"


def x_axis_of(metric: str) -> str:
    """The name of a metric's x axis: `position` for `loss_by_position`, and by default `step`."""
    match = re.search(r"_by_(\w+)$", metric)
    return match[1] if match else "step"


def chart(name: str, figure: Figure, samples: Sequence[Sample]) -> Chart:
    """The chart of a `curves` figure: each line's median over seeds, with a band for their range."""
    layout = Layout(figure, figure.curves or (), samples)
    line_count = sum(len(lines) for row in layout.panels for _, lines in row)
    points = int(np.clip(POINTS_PER_FIGURE // max(line_count, 1), MIN_POINTS, MAX_POINTS))
    result = Chart(name, figure.title, [], layout.legend_title, figure.log, layout.notes)
    summaries: dict[int, Numbers] = {}
    thinned = uneven = False
    for line in layout.lines:
        outcomes = [sample.outcome for sample in line.samples if sample.outcome.status != "diverged"]
        curves = [outcome.curves[line.metric] for outcome in outcomes if line.metric in outcome.curves]
        if not curves:
            continue
        full = _median_and_range(curves, figure.until)
        summary = _downsample(full, points, "x" in figure.log)
        summaries[id(line)] = summary
        thinned |= summary is not full
        uneven |= len({(curve.steps[0], curve.steps[-1]) for curve in curves}) > 1
        head = {**line.samples[0].non_repeat_params, "metric": line.metric, "seeds": len(curves)}
        columns = (x_axis_of(line.metric), "median", "lowest", "highest")
        result.numbers += [head | dict(zip(columns, row, strict=True)) for row in summary.T.tolist()]
    for row in layout.panels:
        result.panels.append([_panel(title, lines, summaries, figure) for title, lines in row])

    notes = result.notes
    if any(len(line.samples) > 1 for line in layout.lines):
        if any(series.style == "band" for series in result.all_series):
            notes.append("Lines are medians over seeds, and bands their range.")
        else:
            notes.append("Lines are medians over seeds.")
    markers = {series.marker for series in result.all_series if series.style == "end"}
    for marker, plateau in _marked_plateaus(samples).items():
        if marker in markers:
            notes.append(f"A {marker} marks the median end of the {plateau_words(plateau)}.")
    if uneven:
        notes.append("Seeds span different steps, and each counts only within its own.")
    if figure.switch:
        notes.append(f"A dotted line marks each curve's {figure.switch}.")
    if thinned:
        notes.append(f"Each line is averaged down to {points} points.")
    if layout.unlabelled_axes:
        notes.append(f"Lines of one colour differ in {', '.join(layout.unlabelled_axes)}.")
    return result


def _panel(title: str, lines: list[Line], summaries: dict[int, Numbers], figure: Figure) -> Panel:
    """One panel of curves.

    `summaries` holds each line's rows of steps, median, lowest and highest, by `id`.
    """
    metrics = list(dict.fromkeys(line.metric for line in lines)) or [""]
    y_label = metrics[0].partition("_by_")[0] if len(metrics) == 1 else ""
    panel = Panel(title, x_axis_of(metrics[0]), y_label)
    lines = [line for line in lines if id(line) in summaries]
    gap = np.full((4, 1), np.nan)
    for alike in grouped(lines, lambda line: line.label):
        label, colour = alike[0].label, alike[0].colour
        if len(lines) <= MAX_BANDS:
            for line in alike:
                x, median, low, high = summaries[id(line)]
                if (low < high).any():
                    panel.series.append(Series("band", label, colour, x, low, top=high))
                panel.series += _plateau_ends(line, x, median)
        # Lines with one label are one series, with a gap between each and the next.
        parts = [part for line in alike for part in (summaries[id(line)], gap)]
        x, median, _, _ = np.concatenate(parts[:-1], axis=1)
        panel.series.append(Series("line", label, colour, x, median))
    if figure.switch:
        panel.series += _switches(lines, panel, figure.switch)
    if figure.level:
        panel.series += _levels(lines, summaries, figure.level)
    panel.series += references(figure, lines, panel)
    return panel


def _switches(lines: Sequence[Line], panel: Panel, name: str) -> list[Series]:
    """For each curve, a vertical dotted line of its colour at the step that this value gives."""
    ys = np.concatenate([[], *(series.y for series in panel.series)])
    if not np.isfinite(ys).any():
        return []
    height = np.array([np.nanmin(ys), np.nanmax(ys)])
    return [
        Series("reference", line.label, line.colour, np.full(2, step.value), height, dash=1)
        for line in lines
        if (step := line.samples[0].measure(name))
    ]


def references(figure: Figure, lines: Sequence[Line], panel: Panel) -> list[Series]:
    """The figure's reference lines, each a number or a median over the panel's trials.

    A metric that shares the panel's x axis, other than steps, is drawn as a curve. Anything else is level.
    """
    done = list({id(s): s for line in lines for s in line.done}.values())
    xs = np.concatenate([[], *(series.x for series in panel.series)])
    if not np.isfinite(xs).any():
        return []
    drawn = []
    for dash, (label, source) in enumerate(figure.lines.items()):
        x = np.array([np.nanmin(xs), np.nanmax(xs)])
        y = None
        if isinstance(source, float):
            y = np.full(2, source)
        elif panel.x_label != "step" and panel.x_label == x_axis_of(source):
            if curves := [s.outcome.curves[source] for s in done if source in s.outcome.curves]:
                x, y, *_ = _median_and_range(curves, figure.until)
        elif measures := [measure for sample in done if (measure := sample.measure(source))]:
            y = np.full(2, statistics.median(measures).value)
        if y is not None:
            drawn.append(Series("reference", label, GREY, x, y, dash=dash))
    return drawn


def _marked_plateaus(samples: Sequence[Sample]) -> dict[Marker, str]:
    """The plateau's length that each marker stands for. Only the first two have a marker."""
    return dict(zip(get_args(Marker), plateau_names(samples), strict=False))


def _plateau_ends(line: Line, x: Numbers, y: Numbers) -> list[Series]:
    """A marker on the curve at the median end of each plateau."""
    if x_axis_of(line.metric) != "step" or not len(x):
        return []
    markers = []
    for marker, name in _marked_plateaus(line.samples).items():
        end = statistics.median_over_seeds(line.samples, name, "high")
        if end and not end.censored and x[0] <= end.value <= x[-1]:
            end_x = np.array([end.value])
            markers.append(
                Series("end", line.label, line.colour, end_x, np.interp(end_x, x, y), marker=marker)
            )
    return markers


def _levels(lines: Sequence[Line], summaries: dict[int, Numbers], name: str) -> list[Series]:
    """For each curve, a dotted line of its colour at the median of this value. They share one entry in the legend."""
    levels = []
    for line in lines:
        if level := statistics.median_over_seeds(line.done, name, None):
            x = summaries[id(line)][0]
            levels.append(
                Series("reference", line.label, line.colour, x, np.full(len(x), level.value), dash=1)
            )
    if levels:
        nowhere = np.full(1, np.nan)
        levels.append(Series("reference", name, GREY, nowhere, nowhere, dash=1))  # only for the legend
    return levels


def _median_and_range(curves: Sequence[Curve], until: int | None) -> Numbers:
    """Rows of steps, median, lowest and highest. A seed counts only from its first point to its last."""
    steps = np.unique(np.concatenate([curve.steps for curve in curves])).astype(float)
    steps = steps[steps <= (until or np.inf)]
    values = np.stack([np.interp(steps, c.steps, c.values, left=np.nan, right=np.nan) for c in curves])
    # Sorting puts NaN last, and is far quicker than nanmedian.
    values = np.sort(np.where(np.isfinite(values), values, np.nan), 0)
    last = np.maximum(np.isfinite(values).sum(0) - 1, 0)
    under, over, top = np.take_along_axis(values, np.stack([last // 2, (last + 1) // 2, last]), 0)
    return np.stack([steps, (under + over) / 2, values[0], top])


def _downsample(summary: Numbers, points: int, log: bool) -> Numbers:
    """Average a summary over bins, down to so many points.

    A band keeps each bin's extremes, so a spike shows.
    """
    count = summary.shape[1]
    if count <= points:
        return summary
    spacing: Any = np.geomspace if log else np.linspace
    starts = np.unique([0, *spacing(1, count - 1, points - 1).astype(int)])
    means = np.add.reduceat(summary[:2], starts, 1) / np.diff(starts, append=count)
    return np.vstack(
        [means, np.minimum.reduceat(summary[2], starts), np.maximum.reduceat(summary[3], starts)]
    )
