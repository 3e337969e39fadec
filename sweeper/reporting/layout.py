"""Sorting a figure's points into panels and colours."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from matplotlib import colormaps
from matplotlib.colors import to_hex

from sweeper.analysis.samples import MISSING, Sample, group_by_repeats, grouped, label, text
from sweeper.store.settings import Figure

METRIC = "metric"
MAX_PANELS = 6
MAX_COLOURS = 12
COLOUR_BINS = 8  # the colours that more than MAX_COLOURS labels share
BASELINE = "#222222"
# Okabe and Ito's colours, which people with any colour vision tell apart
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7f7f7f")


@dataclass
class Line:
    """One metric of points that differ only in their seed."""

    metric: str
    samples: list[Sample]
    label: str = ""
    colour: str = COLOURS[0]
    hidden: frozenset[str] = frozenset()  # axes that make no difference to its trials
    worst: str | None = None  # where its diverged seeds rank

    @property
    def done(self) -> list[Sample]:
        return [sample for sample in self.samples if sample.outcome.measured]

    def settings(self, axes: Sequence[str]) -> dict[str, Any]:
        """The line's values on those of these axes that it has."""
        values = {axis: self.metric if axis == METRIC else self.samples[0].setting(axis) for axis in axes}
        return {
            axis: value for axis, value in values.items() if value is not MISSING and axis not in self.hidden
        }

    def name(self, axes: Sequence[str]) -> str:
        """The line's label on these axes.

        Arms and metrics go by their own names, and so does a lone value or one that follows an arm. Any other
        value is written `axis=value`.
        """
        settings = self.settings(axes)
        values = list(settings.values())
        follows_arm = len(values) == 2 and isinstance(values[0], str) and not isinstance(values[1], bool)
        words = []
        for axis, value in settings.items():
            if len(axes) == 1 or follows_arm or isinstance(value, str):
                words.append(text(value))
            else:
                words.append(label({axis: value}, self.samples[0].axes))
        return " ".join(words)


class Layout:
    """A figure's lines, coloured and sorted into rows of panels.

    `inner_axes` are those that the figure uses within a panel, other than for colour. `reduced_axes` are
    those that a value has taken the best along.
    """

    def __init__(
        self,
        figure: Figure,
        metrics: Sequence[str],
        samples: Sequence[Sample],
        inner_axes: Sequence[str] = (),
        reduced_axes: Sequence[str] = (),
    ) -> None:
        groups = group_by_repeats(
            (sample for sample in samples if sample.matches(figure.where)), reduced_axes
        )
        colour_axes = figure.colour or ()
        assigned_axes = {*inner_axes, *figure.rows, *figure.columns, *colour_axes}
        if samples and assigned_axes.intersection(samples[0].over):  # the figure shows seeds apart
            groups = [[sample] for group in groups for sample in group]
        self.lines = [Line(metric, group) for metric in metrics for group in groups]
        self.notes: list[str] = []

        row_axes = figure.rows
        if len(metrics) != 1 and METRIC not in (*figure.rows, *figure.columns, *colour_axes):
            row_axes = (METRIC, *row_axes)
        panel_axes = [*row_axes, *figure.columns]
        position_axes = [*panel_axes, *inner_axes]

        axes = {
            axis: None for group in groups for axis in group[0].non_repeat_params if axis not in reduced_axes
        }
        varying = [axis for axis in axes if len({text(group[0].setting(axis)) for group in groups}) > 1]
        # These vary, and decide neither a line's panel nor its position in it.
        self.free_axes = [axis for axis in varying if axis not in position_axes]
        if figure.colour is None:
            colour_axes = tuple(self.free_axes)
        self.legend_title = ", ".join(axis for axis in colour_axes if axis != METRIC)
        self._merge_equivalent(position_axes, colour_axes)
        self._assign_colours(colour_axes, panel_axes)

        # These are all that tells apart lines of one label and position.
        self.unlabelled_axes: list[str] = []
        lookalikes = grouped(
            self.lines, lambda line: text([line.label, line.metric, line.settings(position_axes)])
        )
        if any(len(lines) > 1 for lines in lookalikes):
            self.unlabelled_axes = [axis for axis in self.free_axes if axis not in colour_axes]

        self.panels: list[list[tuple[str, list[Line]]]] = []  # rows of each panel's title and lines
        for row_title, row_lines in self._split(self.lines, row_axes):
            row = []
            for column_title, lines in self._split(row_lines, figure.columns):
                title = ", ".join(part for part in (row_title, column_title) if part)
                row.append((title, lines))
            self.panels.append(row)

    def _merge_equivalent(self, position_axes: Sequence[str], colour_axes: Sequence[str]) -> None:
        """Merge the lines that have the same trials and position.

        The merged line is named by what they share.
        """
        trials = {id(line): [sample.outcome.spec.id for sample in line.samples] for line in self.lines}
        same = grouped(
            self.lines, lambda line: text([line.metric, line.settings(position_axes), trials[id(line)]])
        )
        for first, *rest in same:
            first.hidden = frozenset(
                axis
                for axis in colour_axes
                if any(other.settings([axis]) != first.settings([axis]) for other in rest)
            )
        self.lines = [lines[0] for lines in same]

    def _split(self, lines: list[Line], axes: Sequence[str]) -> list[tuple[str, list[Line]]]:
        """Split lines into titled parts, one for each setting of these axes in the whole figure.

        A line that lacks the axes, as a baseline does, is in every part.
        """
        all_settings = (line.settings(axes) for line in self.lines)
        settings = list({text(setting): setting for setting in all_settings if setting}.values())
        if len(settings) > MAX_PANELS:
            note = (
                f"Only the first {MAX_PANELS} of the {len(settings)} values of {', '.join(axes)} are shown."
            )
            if note not in self.notes:
                self.notes.append(note)
        widest = [s for s in settings if not any(s != t and _is_subset(s, t) for t in settings[:100])]
        sweep_axes = self.lines[0].samples[0].axes if self.lines else {}
        parts = []
        for setting in widest[:MAX_PANELS] or [{}]:
            title = label({axis: value for axis, value in setting.items() if axis != METRIC}, sweep_axes)
            parts.append((title, [line for line in lines if _is_subset(line.settings(axes), setting)]))
        return parts

    def _assign_colours(self, axes: Sequence[str], panel_axes: Sequence[str]) -> None:
        """Give each line its label and colour by these axes.

        A line that lacks them is drawn as a baseline.
        """
        for line in self.lines:
            line.label = line.name(axes)
        names = list({line.label: None for line in self.lines if line.label})
        numeric = len(axes) == 1 and sum(is_number(name) for name in names) > 2
        shown = names
        if len(names) > MAX_COLOURS:  # neighbours share a colour
            size = math.ceil(len(names) / COLOUR_BINS)
            runs = [names[start : start + size] for start in range(0, len(names), size)]
            shown = [f"{run[0]} … {run[-1]}" if len(run) > 1 else run[0] for run in runs for _ in run]
        distinct = list(dict.fromkeys(shown))
        colours: Sequence[str] = COLOURS
        if numeric or len(distinct) > len(COLOURS) or shown != names:
            colours = [
                to_hex(colormaps["plasma"](0.8 * i / (len(distinct) - 1))) for i in range(len(distinct))
            ]
        styles = {
            name: (legend_label, colours[distinct.index(legend_label)])
            for name, legend_label in zip(names, shown, strict=True)
        }
        for line in self.lines:
            if line.label:
                line.label, line.colour = styles[line.label]
            elif names:
                line.label = line.name([a for a in line.samples[0].non_repeat_params if a not in panel_axes])
                line.colour = BASELINE


def _is_subset(part: dict[str, Any], whole: dict[str, Any]) -> bool:
    return all(axis in whole and whole[axis] == value for axis, value in part.items())


def is_number(name: str) -> bool:
    """Whether a label spells a number."""
    return name.lstrip("-")[:1].isdigit() and not name.strip("0123456789.e+-")
