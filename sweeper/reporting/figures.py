"""A sweep's charts: those that it declares, or else ones chosen from its axes."""

import re
from collections import Counter

from sweeper.analysis.results import Results
from sweeper.analysis.samples import MISSING, short_name, text, worst_end
from sweeper.contract.errors import suggest
from sweeper.reporting import curves, search, summaries
from sweeper.reporting.chart import Chart
from sweeper.store.settings import Figure

MAX_METRICS, MAX_COLUMNS = 4, 4


def charts(results: Results) -> list[Chart]:
    """All of a sweep's charts: its figures, then those of its search."""
    figure_charts = []
    known = {name for s in results.samples for name in (*s.outcome.metrics, *s.values, *s.outcome.spec.facts)}
    search_charts = search.charts(results)
    chosen = {} if search_charts and results.sweep.search.method != "grid" else _default_figures(results)
    for name, figure in (results.sweep.report.figures or chosen).items():
        chart = (
            curves.chart(name, figure, results.samples)
            if figure.curves
            else summaries.chart(name, figure, results)
        )
        shown = {s.outcome.spec.id: s for s in results.samples if s.matches(figure.where)}.values()
        not_done = Counter(sample.outcome.status for sample in shown if sample.outcome.status != "done")
        if not_done:
            counts = ", ".join(f"{number} {status}" for status, number in not_done.items())
            diverged = _diverged_note(figure, results) if "diverged" in not_done else ""
            chart.footnote = f"Of {len(shown):,} trials, {counts}.{diverged}"
            chart.notes.append(chart.footnote)
        drawn = [series for row in chart.panels for panel in row for series in panel.series]
        for axis in figure.log:
            if any((getattr(series, axis) <= 0).any() for series in drawn):
                chart.notes.append(f"The log {axis} axis leaves out values that are not above 0.")
        if doubted := sum(bool(sample.doubts) for sample in shown):
            chart.notes.append(
                f"{doubted:,} of these trials started from one that never left its own plateau."
            )
        sources = (source for source in figure.lines.values() if isinstance(source, str))
        for wanted in (
            *(figure.curves or figure.show or [str(figure.heat)]),
            *(figure.against or ()),
            *sources,
            *filter(None, [figure.level]),
        ):
            if known and wanted not in known and all(s.setting(wanted) is MISSING for s in results.samples):
                chart.notes.append(f"No trial has {wanted}. {suggest(wanted, known)}")
        _relabel(chart, figure, results, known)
        figure_charts.append(chart)
    for chart in search_charts:
        _relabel(chart, None, results, known)
    return figure_charts + search_charts


def _diverged_note(figure: Figure, results: Results) -> str:
    """A sentence, after a space, on how the figure treats diverged trials."""
    values = () if figure.curves else figure.show or (str(figure.heat),)
    ranked = [name for name in values if worst_end(name, results.sweep.report.values)]
    which = f" of {', '.join(ranked)}" if len(ranked) < len(values) else ""
    return f" Diverged ones are not drawn{f', and rank worst in medians{which}' if ranked else ''}."


def _relabel(chart: Chart, figure: Figure | None, results: Results, known: set[str]) -> None:
    """Replace the names in a chart by their labels, or else by words. A user's values, such as arms, stay."""
    labels = {name: name.replace("_", " ") for whole in known for name in (whole, whole.partition("_by_")[0])}
    labels |= results.sweep.report.labels

    def worded(names: str) -> str:
        return ", ".join(labels.get(name, short_name(name, results.axes)) for name in names.split(", "))

    chart.legend_title = worded(chart.legend_title)
    for panel in (panel for row in chart.panels for panel in row):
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
    counts = {a: len({text(s.params[a]) for s in results.samples if a in s.params}) for a in results.axes}
    axes = [axis for axis, count in counts.items() if count > 1 and axis not in results.sweep.over]
    columns = [axis for axis in axes[1:2] if counts[axis] <= MAX_COLUMNS]
    figures = [
        (metric, Figure(curves=(metric,), colour=tuple(axes[:1]), columns=tuple(columns)))
        for metric in [metric for metric in metrics if lengths[metric] > 1][:MAX_METRICS]
    ]
    for value in [*results.plateaus, *results.sweep.report.values, *metrics][:2]:
        for axis in axes[:3]:
            numbers = [s.params[axis] for s in results.samples if type(s.params.get(axis)) in (int, float)]
            wide = len(numbers) == len(results.samples) and 0 < 100 * min(numbers) <= max(numbers)
            other = tuple([other for other in axes if other != axis][:1])
            figure = Figure(show=(value,), against=(axis,), colour=other, log=("x",) if wide else ())
            figures.append((f"{value}-{axis}", figure))
        if len(axes) == 2 and min(counts[axis] for axis in axes) > 2:
            figures.append((f"{value}-map", Figure(heat=value, x=(axes[0],), y=(axes[1],))))
    return {f"{n}-{re.sub(r'[^A-Za-z0-9_-]', '_', name)[:50]}": f for n, (name, f) in enumerate(figures, 1)}
