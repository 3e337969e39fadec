"""A sweep's charts: those that it declares, or else ones chosen from its axes."""

import re
from collections import Counter

from sweeper.analysis.results import Results
from sweeper.analysis.samples import MISSING, short_name, text, worst_end
from sweeper.contract.errors import suggest
from sweeper.reporting import curves, search, summaries
from sweeper.reporting.chart import Chart, file_stem
from sweeper.store.settings import Figure

MAX_METRICS = 4
MAX_COLUMNS = 4


def charts(results: Results) -> list[Chart]:
    """All of a sweep's charts: its figures, then those of its search."""
    known: set[str] = set()  # the names of all metrics, values and facts
    for sample in results.samples:
        known.update(sample.outcome.metrics, sample.values, sample.outcome.spec.facts)
    search_charts = search.charts(results)
    figures = results.sweep.report.figures
    if not figures and (results.sweep.search.method == "grid" or not search_charts):
        figures = _default_figures(results)
    figure_charts = []
    for name, figure in figures.items():
        chart = _chart(name, figure, results)
        _add_notes(chart, figure, results, known)
        _relabel(chart, figure, results, known)
        figure_charts.append(chart)
    for chart in search_charts:
        _relabel(chart, None, results, known)
    return figure_charts + search_charts


def _chart(name: str, figure: Figure, results: Results) -> Chart:
    if figure.curves:
        return curves.chart(name, figure, results.samples)
    return summaries.chart(name, figure, results)


def _add_notes(chart: Chart, figure: Figure, results: Results, known: set[str]) -> None:
    """Note what the chart leaves out, and which of its trials are in doubt."""
    shown = {s.outcome.spec.id: s for s in results.samples if s.matches(figure.where)}.values()
    not_done = Counter(sample.outcome.status for sample in shown if sample.outcome.status != "done")
    if not_done:
        counts = ", ".join(f"{number} {status}" for status, number in not_done.items())
        diverged = _diverged_note(figure, results) if "diverged" in not_done else ""
        chart.footnote = f"Of {len(shown):,} trials, {counts}.{diverged}"
        chart.notes.append(chart.footnote)
    for axis in figure.log:
        if any((getattr(series, axis) <= 0).any() for series in chart.all_series):
            chart.notes.append(f"The log {axis} axis leaves out values that are not above 0.")
    if doubted := sum(bool(sample.doubts) for sample in shown):
        chart.notes.append(f"{doubted:,} of these trials started from one that never left its own plateau.")
    for name in _names_read(figure):
        if known and name not in known and all(s.setting(name) is MISSING for s in results.samples):
            chart.notes.append(f"No trial has {name}. {suggest(name, known)}")


def _names_read(figure: Figure) -> list[str]:
    """The names of the metrics, values and settings that a figure draws."""
    names = list(figure.curves or figure.values)
    names += figure.against or ()
    names += [source for source in figure.lines.values() if isinstance(source, str)]
    if figure.level:
        names.append(figure.level)
    return names


def _diverged_note(figure: Figure, results: Results) -> str:
    """A sentence, after a space, on how the figure treats diverged trials."""
    values = figure.values
    ranked = [name for name in values if worst_end(name, results.sweep.report.values)]
    if not ranked:
        return " Diverged ones are not drawn."
    which = f" of {', '.join(ranked)}" if len(ranked) < len(values) else ""
    return f" Diverged ones are not drawn, and rank worst in medians{which}."


def _relabel(chart: Chart, figure: Figure | None, results: Results, known: set[str]) -> None:
    """Replace the names in a chart by their labels, or else by words. A user's values, such as arms, stay."""
    labels = {name: name.replace("_", " ") for whole in known for name in (whole, whole.partition("_by_")[0])}
    labels |= results.sweep.report.labels

    def worded(names: str) -> str:
        return ", ".join(labels.get(name, short_name(name, results.axes)) for name in names.split(", "))

    chart.legend_title = worded(chart.legend_title)
    for panel in chart.all_panels:
        panel.x_label = worded(panel.x_label)
        panel.y_label = (figure and figure.y_label) or worded(panel.y_label)
        for series in panel.series:
            series.label = _rounded(labels.get(series.label, series.label))
        panel.title = _rounded(panel.title)
        for ticks in (panel.x_ticks or [], panel.y_ticks or []):
            ticks[:] = map(_rounded, ticks)


def _rounded(words: str) -> str:
    """A label with its long decimals cut to four digits. A geometric axis has twelve, which the CSV keeps."""
    return re.sub(r"\d+\.\d{7,}(e-?\d+)?", lambda match: f"{float(match[0]):.4g}", words)


def _default_figures(results: Results) -> dict[str, Figure]:
    """Figures for a sweep that declares none: the main metrics by step, and the main values against each axis."""
    lengths = {name: len(c.steps) for s in results.samples for name, c in s.outcome.curves.items()}
    metrics = [name for name in results.sweep.headline if name in lengths] or results.metrics
    counts = {axis: _count_values(results, axis) for axis in results.axes}
    axes = [axis for axis, count in counts.items() if count > 1 and axis not in results.sweep.over]
    columns = [axis for axis in axes[1:2] if counts[axis] <= MAX_COLUMNS]
    curve_metrics = [metric for metric in metrics if lengths[metric] > 1]
    figures = [
        (metric, Figure(curves=(metric,), colour=tuple(axes[:1]), columns=tuple(columns)))
        for metric in curve_metrics[:MAX_METRICS]
    ]
    for value in [*results.plateaus, *results.sweep.report.values, *metrics][:2]:
        for axis in axes[:3]:
            numbers = [s.params[axis] for s in results.samples if type(s.params.get(axis)) in (int, float)]
            wide = len(numbers) == len(results.samples) and 0 < 100 * min(numbers) <= max(numbers)
            other_axes = tuple(other for other in axes if other != axis)
            figure = Figure(show=(value,), against=(axis,), colour=other_axes[:1], log=("x",) if wide else ())
            figures.append((f"{value}-{axis}", figure))
        if len(axes) == 2 and min(counts[axis] for axis in axes) > 2:
            figures.append((f"{value}-map", Figure(heat=value, x=(axes[0],), y=(axes[1],))))
    return {f"{n}-{file_stem(name)}": figure for n, (name, figure) in enumerate(figures, 1)}


def _count_values(results: Results, axis: str) -> int:
    return len({text(sample.params[axis]) for sample in results.samples if axis in sample.params})
