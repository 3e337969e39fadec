"""A chart as PDF and PNG, with matplotlib."""

import math
import warnings
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from sweeper.reporting.chart import Chart, Panel, Series

STYLE: Any = {
    "font.size": 8.5,
    "axes.titlesize": 8.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # publishers refuse Type 3
    "text.parse_math": False,  # a user's $ is a dollar
    "axes.formatter.limits": (-4, 6),
}
DASHES = ("--", ":", "-.")
MARKERS = {"circle": "o", "diamond": "D", "y": "^", "x": ">"}  # the last two for a censored axis
MAX_TICKS = 16
MAX_CELL_TEXTS = 150


def save(chart: Chart, folder: Path) -> list[Path]:
    """Write the chart as a PDF and a PNG, and return their paths."""
    rows, columns = len(chart.panels), len(chart.panels[0])
    width = 2.9 if columns > 1 else 4.0  # of a panel, in inches
    height = 2.2 if rows * columns > 1 else 2.8
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # a missing glyph, or nothing positive on a log axis
        figure = Figure((width * columns + 1.3, height * rows), layout="constrained")
        share_y = all(len({panel.y_label for panel in row}) == 1 for row in chart.panels)
        grid = figure.subplots(rows, columns, squeeze=False, sharey="row" if share_y else False)
        legend: dict[str, Any] = {}
        for row, row_axes in zip(chart.panels, grid, strict=True):
            for panel, axes in zip(row, row_axes, strict=True):
                image = _heat(axes, panel, chart) if panel.heat and panel.heat.values.size else None
                for series in sorted(panel.series, key=lambda series: series.style == "reference"):
                    handle = _draw(axes, series, thin=len(series.x) > 2000)
                    if series.label and series.style in ("line", "marks", "reference"):
                        legend.setdefault(series.label, handle)
                _label(axes, panel, chart, y_label=axes is row_axes[0] or not share_y)
        if image:
            figure.colorbar(image, ax=grid, label=chart.legend_title)
        elif legend:
            labels = [f"\u200b{label}" for label in legend]  # or one that starts with _ would be dropped
            figure.legend(
                legend.values(),
                labels,
                title=chart.legend_title,
                loc="outside right center",
                alignment="left",
            )
        if chart.footnote:
            figure.supxlabel(chart.footnote, fontsize=6, color="#555555", wrap=True)
        paths = [folder / f"{chart.name}.pdf", folder / f"{chart.name}.png"]
        figure.savefig(paths[0], metadata={"CreationDate": None})
        figure.savefig(paths[1], dpi=200)
    return paths


def _draw(axes: Axes, series: Series, thin: bool) -> Any:
    """Draw a series, and return its handle for the legend."""
    x, y, colour = series.x, series.y, series.colour
    if series.top is not None:
        return axes.fill_between(x, y, series.top, color=colour, alpha=0.14, linewidth=0)
    if series.style == "line":
        return axes.plot(x, y, color=colour, linewidth=0.4 if thin else 1.3)[0]
    if series.style == "reference":
        return axes.plot(x, y, DASHES[series.dash % len(DASHES)], color=colour, linewidth=0.9, zorder=1.5)[0]
    if series.style == "dots":
        size, alpha = 3.2, 0.45
    else:
        size = 3 if len(x) > 50 else 5.5
        alpha = 1
    if series.censored:
        size = max(size, 4.5)
        alpha = 1
    face = "white" if series.censored else colour
    edge = "white" if series.style == "end" else colour
    options: Any = {"markersize": size, "alpha": alpha, "markerfacecolor": face, "markeredgecolor": edge}
    return axes.plot(
        x, y, MARKERS[series.censored or series.marker], markeredgewidth=0.8, zorder=3, **options
    )[0]


def _heat(axes: Axes, panel: Panel, chart: Chart) -> Any:
    assert panel.heat
    low, high = chart.heat_range
    image = axes.imshow(
        panel.heat.values, "viridis", vmin=low, vmax=high, aspect="auto", interpolation="nearest"
    )
    if panel.heat.values.size > MAX_CELL_TEXTS:
        return image
    for row, texts in enumerate(panel.heat.texts):
        for column, text in enumerate(texts):
            colour = "white" if panel.heat.values[row, column] <= (low + high) / 2 else "black"
            axes.text(
                column, row, text, color=colour, ha="center", va="center", fontsize=7 if len(texts) < 8 else 5
            )
    return image


def _label(axes: Axes, panel: Panel, chart: Chart, y_label: bool) -> None:
    """Set a panel's titles, ticks and scales."""
    axes.set(title=panel.title, xlabel=panel.x_label, ylabel=panel.y_label if y_label else "")
    for name, axis, ticks in (("x", axes.xaxis, panel.x_ticks), ("y", axes.yaxis, panel.y_ticks)):
        if ticks:
            every = math.ceil(len(ticks) / MAX_TICKS)
            ticks = [tick.replace("/", "/\n") for tick in ticks]
            longest = max(map(len, "\n".join(ticks).splitlines()), default=0)
            slanted = name == "x" and longest * len(ticks[::every]) > 40
            slant: Any = {"rotation": 35, "ha": "right", "rotation_mode": "anchor"} if slanted else {}
            axis.set_ticks(range(0, len(ticks), every), ticks[::every], **slant)
        elif name in chart.log:
            getattr(axes, f"set_{name}scale")("log", nonpositive="mask")
            low, high = axis.get_data_interval()
            if 0 < high < 100 * low:  # too few powers of ten to read it by
                axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            axis.set_major_formatter("{x:g}")  # the usual labels are TeX, which is switched off
            axis.set_minor_formatter("")
        elif name == "x" and _has_integer_x(panel):
            axes.locator_params("x", integer=True, nbins=5)
    if panel.x_ticks and not panel.heat:
        axes.set_xlim(-0.5, len(panel.x_ticks) - 0.5)


def _has_integer_x(panel: Panel) -> bool:
    """Whether the first x values of each series are all whole numbers."""
    return all(float(x).is_integer() for series in panel.series for x in series.x[:20] if not math.isnan(x))
