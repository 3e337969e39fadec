"""A chart as data for plotly.js."""

from html import escape
from typing import Any

import numpy as np

from sweeper.reporting.chart import Chart, Numbers, Panel, Series

DASHES = ("dash", "dot", "dashdot")
SYMBOLS = {"circle": "circle", "diamond": "diamond", "y": "triangle-up-open", "x": "triangle-right-open"}
PANEL_PIXELS = 300
GAP_PIXELS = 95


def plot(chart: Chart) -> dict[str, Any]:
    """The chart's `data` and `layout`, as plotly.js takes them."""
    rows, columns = len(chart.panels), len(chart.panels[0])
    grid = {"rows": rows, "columns": columns, "pattern": "independent", "xgap": 0.16}
    layout: dict[str, Any] = {
        "grid": grid | {"ygap": GAP_PIXELS / PANEL_PIXELS},
        "height": PANEL_PIXELS * rows + 70,
        "margin": {"t": 30, "r": 10, "b": 50, "l": 60},
        "legend": {"title": {"text": _text(chart.legend_title)}, "tracegroupgap": 0, "x": 1.04, "y": 0.5},
        "hovermode": "closest",
        "annotations": [],
    }
    traces = []
    in_legend: set[str] = set()
    for index, panel in enumerate(chart.all_panels):
        suffix = str(index + 1) if index else ""
        axis_refs = {"xaxis": f"x{suffix}", "yaxis": f"y{suffix}"}
        layout[f"xaxis{suffix}"] = _axis(panel.x_label, panel.x_ticks, "x" in chart.log)
        layout[f"yaxis{suffix}"] = _axis(panel.y_label, panel.y_ticks, "y" in chart.log)
        title_position = {
            "xref": f"x{suffix} domain",
            "yref": f"y{suffix} domain",
            "x": 0.5,
            "y": 1,
            "yanchor": "bottom",
        }
        if panel.title:
            layout["annotations"].append({"text": _text(panel.title), "showarrow": False, **title_position})
        if panel.heat:
            layout[f"yaxis{suffix}"]["autorange"] = "reversed"
            traces.append(_heat(panel, chart) | axis_refs | {"showscale": not index})
        for series in panel.series:
            first = (
                bool(series.label)
                and series.label not in in_legend
                and series.style in ("line", "marks", "reference")
            )
            if first:
                in_legend.add(series.label)
            name = _text(series.label)
            rank = {"legendrank": 2000 if series.style == "reference" else 1000}
            traces.append(
                _trace(series) | axis_refs | rank | {"name": name, "legendgroup": name, "showlegend": first}
            )
    return {"data": traces, "layout": layout}


def _text(text: str) -> str:
    """Escape a label, since plotly.js reads a few HTML tags in any."""
    return escape(text, quote=False)


def _numbers(values: Numbers) -> list[float | None]:
    return [float(f"{x:.6g}") if np.isfinite(x) else None for x in values.tolist()]


def _axis(title: str, ticks: list[str] | None, log: bool) -> dict[str, Any]:
    axis = {
        "title": {"text": _text(title), "standoff": 6},
        "zeroline": False,
        "showline": True,
        "automargin": True,
    }
    if ticks:
        every = len(ticks) // 24 + 1
        names = {"tickvals": list(range(0, len(ticks), every)), "ticktext": list(map(_text, ticks[::every]))}
        return axis | names | {"showgrid": False, "ticklabeloverflow": "allow"}
    return axis | {"type": "log" if log else "linear", "gridcolor": "#eee"}


def _trace(series: Series) -> dict[str, Any]:
    x, y, colour = series.x, series.y, series.colour
    if series.top is not None:
        outline = {"x": _numbers(np.r_[x, x[::-1]]), "y": _numbers(np.r_[y, series.top[::-1]])}
        return outline | {"mode": "none", "fill": "toself", "fillcolor": f"{colour}24", "hoverinfo": "skip"}
    trace = {
        "x": _numbers(x),
        "y": _numbers(y),
        "hovertemplate": "%{x:.6~g}, %{y:.4~g}<extra>%{fullData.name}</extra>",
    }
    if series.style in ("line", "reference"):
        dash = DASHES[series.dash % len(DASHES)] if series.style == "reference" else "solid"
        width = 1.2 if series.style == "reference" else 2
        if len(x) > 2000:
            width = 0.6
        return trace | {"mode": "lines", "line": {"color": colour, "width": width, "dash": dash}}
    faint = series.style == "dots" and not series.censored
    marker = {
        "color": colour,
        "symbol": SYMBOLS[series.censored or series.marker],
        "size": 6 if faint else 10,
    }
    edge = {"line": {"color": "white", "width": 1.5}, "opacity": 0.5 if faint else 1}
    return trace | {"mode": "markers", "marker": marker | edge}


def _heat(panel: Panel, chart: Chart) -> dict[str, Any]:
    assert panel.heat
    low, high = chart.heat_range
    cells = {
        "z": list(map(_numbers, panel.heat.values)),
        "text": [list(map(_text, row)) for row in panel.heat.texts],
    }
    shown = {"texttemplate": "%{text}"} if panel.heat.values.size <= 300 else {}
    scale = {
        "colorscale": "Viridis",
        "zmin": low,
        "zmax": high,
        "colorbar": {"title": {"text": _text(chart.legend_title)}},
    }
    return {"type": "heatmap", "hovertemplate": "%{text}<extra></extra>", **cells, **shown, **scale}
