"""Figures of values: against an axis, against another value, or as a heat map."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from sweeper.analysis import statistics
from sweeper.analysis.results import Results
from sweeper.analysis.samples import MISSING, Sample, grouped, text, worst_end
from sweeper.analysis.values import Measure
from sweeper.reporting.chart import Chart, Heat, Panel, Series, Style
from sweeper.reporting.curves import references
from sweeper.reporting.layout import Layout, Line, is_number
from sweeper.store.settings import Figure

CENSORED = "An open triangle is censored: the true value lies beyond it."
Pair = tuple[Measure, Measure]


def chart(name: str, figure: Figure, results: Results) -> Chart:
    """The chart of a `show` or a `heat` figure."""
    names = figure.show or (str(figure.heat),)
    against = figure.against or (*(figure.x or ()), *(figure.y or ()))
    values = results.sweep.report.values
    reduced_axes = [value.along for shown in names if (value := values.get(shown)) and value.along]
    by_setting = all(any(s.setting(axis) is not MISSING for s in results.samples) for axis in against)
    inner_axes = list(against)
    if by_setting and figure.show:
        inner_axes += _axis_behind(against[0], results)
    layout = Layout(figure, names, results.samples, inner_axes, reduced_axes)
    for line in layout.lines:
        line.worst = worst_end(line.metric, results.sweep.report.values)
    result = Chart(name, figure.title, [], str(figure.heat or layout.legend_title), figure.log, layout.notes)
    for row in layout.panels:
        result.panels.append([])
        for title, lines in row:
            metrics = {line.metric for line in lines}
            panel = Panel(title, ", ".join(figure.x or against), metrics.pop() if len(metrics) == 1 else "")
            if figure.heat:
                _heat(panel, lines, layout, figure)
            else:
                if by_setting:
                    _by_setting(panel, lines, layout, against)
                else:
                    _scatter(panel, lines, layout, against)
                panel.series += references(figure, lines, panel)
            result.panels[-1].append(panel)
    result.numbers = _csv_rows(layout.lines, against)
    if figure.heat:
        result.notes.append(
            f"Each cell is the median over {', '.join(['seeds', *layout.free_axes])}. > is censored."
        )
    elif any(len(line.samples) > 1 for line in layout.lines):
        result.notes.append(
            "Small dots are seeds, and large ones their median." if by_setting else "A dot is a trial."
        )
    if any(series.censored for series in result.all_series):
        result.notes.append(CENSORED)
    return result


def _csv_rows(lines: Sequence[Line], against: Sequence[str]) -> list[dict[str, Any]]:
    """A row for each trial that has its line's value."""
    rows = []
    for line in lines:
        for sample in line.samples:
            row = {**sample.params, "trial": sample.outcome.spec.id, "status": sample.outcome.status}
            columns = [name for name in against if name not in row]
            for column in (*columns, line.metric):
                if measure := _measure(sample, column):
                    row[column] = measure.value
                    row[f"{column}_censored"] = measure.censored
            if line.metric in row:
                rows.append(row)
    return rows


def _axis_behind(fact: str, results: Results) -> list[str]:
    """The first axis that maps one to one onto a fact, as a pool's size does onto entropy, or none."""
    if fact in results.axes:
        return []
    fact_values = [text(sample.setting(fact)) for sample in results.samples]
    for axis in results.axes:
        axis_values = [text(sample.params.get(axis)) for sample in results.samples]
        pairs = set(zip(axis_values, fact_values, strict=True))
        if len(pairs) == len(set(fact_values)) == len(set(axis_values)):
            return [axis]
    return []


def _measure(sample: Sample, name: str) -> Measure | None:
    """A sample's value of this name, if it has a finite one."""
    measure = sample.measure(name) if sample.outcome.measured else sample.values.get(name)
    return measure if measure and math.isfinite(measure.value) else None


def _median(lines: Sequence[Line]) -> Measure | None:
    samples = [sample for line in lines for sample in line.samples]
    return statistics.median_over_seeds(samples, lines[0].metric, lines[0].worst)


def _by_setting(panel: Panel, lines: list[Line], layout: Layout, axes: Sequence[str]) -> None:
    """Draw values against axes: a dot for each seed, a mark for their median, and a level for each baseline."""
    settings = [line.settings(axes) for line in layout.lines if line.settings(axes)]
    numeric = len(axes) == 1 and all(type(s[axes[0]]) in (int, float) for s in settings)
    ticks = list(dict.fromkeys(line.name(axes) for line in layout.lines if line.settings(axes)))
    numeric &= len(ticks) > 2  # two values are better shown side by side than joined
    panel.x_ticks = None if numeric else ticks
    ordered = len(axes) == 1 and sum(map(is_number, ticks)) > 2  # as 1, 2, 4 and all are
    placed = [line for line in lines if line.settings(axes)]
    labels = list(dict.fromkeys(line.label for line in placed))
    for alike in grouped(placed, lambda line: line.label):
        offset = 0.5 * (labels.index(alike[0].label) + 0.5) / len(labels) - 0.25
        dots: list[Pair] = []
        marks: list[Pair] = []
        path: list[tuple[float, float]] = []
        for joined in grouped(alike, lambda line: text([line.metric, line.settings(layout.unlabelled_axes)])):
            medians = []
            for line in joined:
                x = Measure(
                    line.settings(axes)[axes[0]] if numeric else ticks.index(line.name(axes)) + offset
                )
                if len(line.samples) > 1:
                    dots += [(x, y) for sample in line.samples if (y := _measure(sample, line.metric))]
                median = _median([line])
                if median and math.isfinite(median.value):
                    medians.append((x, median))
            marks += medians
            path += sorted((x.value, y.value) for x, y in medians)
            path.append((np.nan, np.nan))
        if ordered:
            panel.series.append(Series("line", alike[0].label, alike[0].colour, *np.array(path).T))
        panel.series += [*_points("dots", alike[0], dots), *_points("marks", alike[0], marks)]
    _baselines(panel, [line for line in lines if not line.settings(axes)])


def _baselines(panel: Panel, lines: list[Line]) -> None:
    """Draw each line's median as a level across the panel."""
    xs = np.concatenate([[], *(series.x for series in panel.series)])
    if not np.isfinite(xs).any():
        return
    ends = np.array([np.nanmin(xs), np.nanmax(xs)])
    for line in lines:
        level = _median([line])
        if level and math.isfinite(level.value):
            name = line.name(list(line.samples[0].non_repeat_params))
            if level.censored:
                name += " (censored)"
            panel.series.append(Series("reference", name, line.colour, ends, np.full(2, level.value)))


def _scatter(panel: Panel, lines: list[Line], layout: Layout, against: Sequence[str]) -> None:
    """Draw one value against another, with a mark for each trial."""
    for alike in grouped(lines, lambda line: line.label):
        pairs = ((_measure(s, against[0]), _measure(s, line.metric)) for line in alike for s in line.samples)
        panel.series += _points("marks", alike[0], [(x, y) for x, y in pairs if x and y])


def _points(style: Style, line: Line, pairs: list[Pair]) -> list[Series]:
    """The points as up to three series: those not censored, those censored in x, and those censored in y."""

    def censored_axis(pair: Pair) -> Literal["", "x", "y"]:
        x, y = pair
        if y.censored:
            return "y"
        return "x" if x.censored else ""

    series = []
    for group in sorted(grouped(pairs, censored_axis), key=lambda group: censored_axis(group[0])):
        x, y = np.array(group, dtype=float)[..., 0].T
        series.append(Series(style, line.label, line.colour, x, y, censored=censored_axis(group[0])))
    return series


def _heat(panel: Panel, lines: list[Line], layout: Layout, figure: Figure) -> None:
    """Draw a heat map of the median in each cell."""
    x, y = figure.x or (), figure.y or ()
    on_both_axes = [line for line in layout.lines if line.settings(x) and line.settings(y)]
    across = list(dict.fromkeys(line.name(x) for line in on_both_axes))
    down = list(dict.fromkeys(line.name(y) for line in on_both_axes))
    heat = Heat(np.full((len(down), len(across)), np.nan), [[""] * len(across) for _ in down])
    inside = [line for line in lines if line.settings(x) and line.settings(y)]
    for cell in grouped(inside, lambda line: (line.name(x), line.name(y))):
        median = _median(cell)
        if not median:
            continue
        row = down.index(cell[0].name(y))
        column = across.index(cell[0].name(x))
        if math.isfinite(median.value):
            number = f"{median.value:.0f}" if 100 <= abs(median.value) < 1e6 else f"{median.value:.3g}"
            heat.values[row, column] = median.value
            heat.texts[row][column] = f">{number}" if median.censored else number
        else:
            heat.texts[row][column] = "diverged"
    panel.heat = heat
    panel.x_ticks = across
    panel.y_ticks = down
    panel.y_label = ", ".join(y)
