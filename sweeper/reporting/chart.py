"""A figure as plain data, ready for either renderer."""

import re
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.float64]

# `line` and `band` break at NaN. `dots` are single seeds, and `marks` their median. `end` is a plateau's.
Style = Literal["line", "band", "reference", "dots", "marks", "end"]
Marker = Literal["circle", "diamond"]


@dataclass
class Series:
    style: Style
    label: str
    colour: str
    x: Numbers
    y: Numbers
    top: Numbers | None = None  # a band reaches from y to this
    censored: Literal["", "x", "y"] = ""  # the true values lie further along this axis
    dash: int = 0
    marker: Marker = "circle"


@dataclass
class Heat:
    values: Numbers  # (y, x)
    texts: list[list[str]]


@dataclass
class Panel:
    title: str
    x_label: str
    y_label: str
    series: list[Series] = field(default_factory=list)
    heat: Heat | None = None
    x_ticks: list[str] | None = None  # names for the places 0, 1, 2...
    y_ticks: list[str] | None = None


@dataclass
class Chart:
    name: str
    title: str
    panels: list[list[Panel]]
    legend_title: str = ""  # for a heat map, what its colours show
    log: tuple[str, ...] = ()
    notes: list[str] = field(default_factory=list)
    footnote: str = ""  # a note that must stay with the figure when it leaves the page
    numbers: list[dict[str, Any]] = field(default_factory=list)  # what is drawn, for the CSV

    @property
    def all_panels(self) -> list[Panel]:
        return [panel for row in self.panels for panel in row]

    @property
    def all_series(self) -> list[Series]:
        return [series for panel in self.all_panels for series in panel.series]

    @property
    def heat_range(self) -> tuple[float, float]:
        """The lowest and the highest finite value in all of the chart's heat maps."""
        values = np.concatenate([panel.heat.values.ravel() for panel in self.all_panels if panel.heat])
        finite = values[np.isfinite(values)]
        return (float(finite.min()), float(finite.max())) if len(finite) else (0, 1)


def file_stem(name: str) -> str:
    """A chart's name, made safe and short enough to be part of a file's."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:50]
