"""Laying a file, a scale and each `--set` over one another."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches

from sweeper.contract.errors import suggest
from sweeper.space import axes
from sweeper.space.axes import Settings, Space, overlap
from sweeper.space.document import DOT, Node
from sweeper.space.sections import Sections

KEYS = ("config", "sweep", *Sections.model_fields)
OTHER_TOOLS_KEYWORDS = {  # how other tools write an axis
    **dict.fromkeys(("values", "choice", "choices"), "a plain list"),
    **dict.fromkeys(("min", "max", "distribution", "linspace"), "{uniform: [low, high]}, or a list"),
    **dict.fromkeys(("loguniform", "log-uniform", "logspace"), "{log_uniform: [low, high]}, or geometric"),
    "randint": "{int: [low, high]}",
}
# Null is a value there, and removes nothing.
NULL_IS_A_VALUE = re.compile(r"report\.\w+\.[^.]+\.(where|lower|higher|alike|than|to)\.|needs\.[^.]+\.set\.")


@dataclass
class Layers:
    """The space and the sections that the layers so far add up to."""

    space: Space = field(default_factory=Space)
    sections: Settings = field(default_factory=dict)
    declared: dict[str, set[str]] = field(default_factory=dict)

    def add(self, top: dict[str, Node]) -> None:
        """Lay a file, or a scale, over the earlier layers."""
        earlier_axes = list(self.space.axes.values())
        earlier_fixed = dict(self.space.fixed)

        # Entries that are written at the top level, such as `config.train.lr`.
        dotted: dict[str, dict[str, Node]] = {"config": {}, "sweep": {}}
        section_settings: dict[str, Node] = {}
        others = {key: node for key, node in top.items() if key not in ("config", "sweep", "")}
        for name, node in axes.leaves(others).items():
            section, _, rest = name.partition(".")
            if section not in KEYS:
                advice = suggest(section, [*KEYS, "scales"])
                raise top.get(section, node).error(f"unknown key {section}. {advice}")
            if section in dotted:
                dotted[section][rest] = node
            else:
                section_settings[name] = node
        for name, node in section_settings.items():
            self._set_section(name, node)

        for section, set_entry in (("config", self._set_fixed), ("sweep", self._set_axis)):
            entries = top[section].entries(section) if section in top else {}
            if repeated := entries.keys() & dotted[section].keys():
                raise entries[min(repeated)].error(f"{min(repeated)} is repeated.")
            for name, node in axes.leaves(entries | dotted[section]).items():
                set_entry(name, node)

        kept_axes = [axis for axis in self.space.axes.values() if any(axis is old for old in earlier_axes)]
        for name, node in self.space.fixed.items():
            if earlier_fixed.get(name) is not node:
                _check_not_swept(name, node, kept_axes)

    def override(self, key: str, value: Node) -> None:
        """Apply one `--set`."""
        for name, node in axes.leaves({key: value}).items():
            section, _, rest = name.partition(".")
            if section in Sections.model_fields:
                self._set_section(name, node)
                continue
            if section in ("config", "sweep") and rest:
                name = rest
            # A field whose name has an escaped dot may be typed with a plain one.
            name = next((known for known in self.space.fields() if known.replace(DOT, ".") == name), name)
            axis = self.space.axes.get(name)
            if axis and axis.arms and node.value is not None and axes.form(node) != "arms":
                _keep_arms(axis, node)
                continue
            if axes.is_axis(node) or section == "sweep":
                self._set_axis(name, node)
            else:
                self._set_fixed(name, node)
            _check_not_swept(name, node, [other for other in self.space.axes.values() if other.name != name])

    def _set_section(self, name: str, node: Node) -> None:
        """Set a key of a section, in place of the earlier settings that it conflicts with.

        Null removes it.
        """
        opposite = {"plateau.above": "plateau.below", "plateau.below": "plateau.above"}.get(name)
        if opposite in self.sections and self.sections[opposite].where != node.where:
            del self.sections[opposite]
        for key in list(self.sections):
            # A key that is set again keeps its position.
            if overlap(key, name) and (key != name or node.value is None):
                del self.sections[key]
        if node.value is not None or NULL_IS_A_VALUE.match(name):
            self.sections[name] = Node(node.plain(), node.where)

    def _set_fixed(self, name: str, node: Node) -> None:
        """Fix a field's value, in place of any axis that it covers. Null only removes such an axis."""
        if axes.form(node) not in (None, "value"):
            raise node.error(f"{name} is an axis, so it belongs under `sweep:`.")
        replaced = [key for key, axis in self.space.axes.items() if _replaces(name, axis)]
        for key in replaced:
            del self.space.axes[key]
        if node.value is None and replaced:
            return
        for key, setting in axes.assign(name, axes.value_of(node), node.where).items():
            self.space.fixed = {k: v for k, v in self.space.fixed.items() if not overlap(k, key)}
            self.space.fixed[key] = setting
            if len(self.space.fixed) > axes.MAX_FIELDS:
                raise node.error(f"a config may have {axes.MAX_FIELDS:,} fields at most.")

    def _set_axis(self, name: str, node: Node) -> None:
        """Add or replace an axis. Null removes it."""
        parent, dot, last = name.rpartition(".")
        if dot and not axes.is_axis(node):
            meant = get_close_matches(last, axes.FORMS, n=1, cutoff=0.8)
            if meant:
                raise node.error(
                    f"{name} is no axis. Did you mean {{{meant[0]}: ...}}, with nothing beside it?"
                )
        is_swept_bound = last in ("min", "max") and axes.is_axis(node)  # a field may be called min or max
        if dot and last in OTHER_TOOLS_KEYWORDS and not is_swept_bound:
            raise node.error(f"{name} is no axis. Write {parent} as {OTHER_TOOLS_KEYWORDS[last]}.")
        if node.value is not None:
            self.space.axes[name] = axes.parse_axis(name, node)
            self._declare(self.space.axes[name])
        elif not self.space.axes.pop(name, None):
            raise node.error(f"the axis {name} has no values, and there is no earlier one to remove.")

    def _declare(self, axis: axes.Axis) -> None:
        """Record the names of an axis and its arms, and of the axes within those."""
        self.declared.setdefault(axis.name.replace(DOT, "."), set()).update(axis.arms)
        for arm in axis.arms.values():
            for inner in arm.axes.values():
                self._declare(inner)


def _replaces(name: str, axis: axes.Axis) -> bool:
    """Whether a value for this field replaces the axis, which it does if it sets all that the axis sets."""
    covered = (f"{field}.".startswith(f"{name}.") for field in axis.fields())
    return name == axis.name or (not axis.arms and all(covered))


def _check_not_swept(name: str, node: Node, others: Sequence[axes.Axis]) -> None:
    """Refuse a value for a field that one of these axes also sets, in an arm or in a mapping among its values."""
    for axis in others:
        if any(overlap(name, field) for field in axis.fields()):
            setter = f"an arm of {axis.name}" if axis.arms else f"the axis {axis.name}"
            raise node.error(f"{setter} sets {name}. Edit it, or first remove it with {axis.name}=null.")


def _keep_arms(axis: axes.Axis, node: Node) -> None:
    """Narrow an axis to the arms that `--set` names: one, as in `remedy=mix`, or a list."""
    names = node.plain() if isinstance(node.value, list) else [node.value]
    labels = [str(label).lower() if isinstance(label, bool) else str(label) for label in names]
    for label in labels or [""]:
        if label not in axis.arms:
            raise node.error(f"{axis.name} has no arm {label}. {suggest(label, axis.arms)}")
    axis.arms = {label: axis.arms[label] for label in labels}
