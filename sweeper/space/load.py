"""A search space: its file, then its scale, then each `--set`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from importlib.resources import files
from pathlib import Path
from typing import Any

from sweeper.contract.errors import InputError, suggest
from sweeper.space import axes, document
from sweeper.space.axes import Settings, Space, overlap
from sweeper.space.document import Node
from sweeper.space.sections import NAME, NAME_RULE, Sections
from sweeper.space.validation import nested, validate

KEYS = ("config", "sweep", *Sections.model_fields)
SELECTING = re.compile(r"report\.\w+\.[^.]+\.(where|lower|higher|alike|than|to)\.")  # null is a value there
Overrides = Sequence[str] | Mapping[str, Any]


@dataclass(frozen=True)
class SearchSpace:
    file: Path
    name: str
    sections: Sections
    space: Space
    written: Settings  # the sections, for messages about them
    declared: dict[str, set[str]]  # every axis that any layer had, with its arms' names


def load(file: str | Path, scale: str | None = None, overrides: Overrides = ()) -> SearchSpace:
    path = find(file)
    top = dict(document.read(path).entries("a search space"))
    scales = top.pop("scales", Node(None, "")).entries("scales")
    layers = _Layers(sections={"name": Node(path.stem, str(path))})
    layers.add(top)
    if scale is not None:
        if scale not in scales:
            raise InputError(f"{path}: there is no scale {scale}. {suggest(scale, scales)}")
        if not NAME.fullmatch(scale):
            raise scales[scale].error(f"the scale {scale} {NAME_RULE}")
        layers.add(scales[scale].entries(f"the scale {scale}"))
    for key, node in _parse_overrides(overrides):
        layers.override(key, node)
    if (count := layers.space.count()) > axes.MOST_POINTS:
        raise InputError(f"{path}: the axes make {count:,} points. A sweep may have {axes.MOST_POINTS:,}.")
    axes.check_apart(list(layers.space.axes.values()))
    sections = validate(Sections, nested(layers.sections), layers.sections, path)
    name = sections.name if scale is None else f"{sections.name}@{scale}"
    return SearchSpace(path, name, sections, layers.space, layers.sections, layers.declared)


def find(file: str | Path) -> Path:
    """A path, or else the name of a shipped search space."""
    path = Path(file).expanduser()
    if path.is_file():
        return path
    shipped = {item.stem: item for item in Path(str(files("search_spaces"))).rglob("*.yaml")}
    if (name := str(file).removesuffix(".yaml")) in shipped:
        return shipped[name]
    raise InputError(f"{file} is neither a file nor a shipped search space. {suggest(path.stem, shipped)}")


def _parse_overrides(overrides: Overrides) -> list[tuple[str, Node]]:
    if isinstance(overrides, Mapping):
        return [(key, Node.of(value, f"--set {key}")) for key, value in overrides.items()]
    parsed = []
    for text in overrides:
        key, _, value = (part.strip() for part in text.partition("="))
        if not key or not value:
            raise InputError(f"--set {text}: write KEY=VALUE, as in --set train.steps=500.")
        parsed.append((key, document.parse(value, f"--set {text}", numbered=False)))
    return parsed


@dataclass
class _Layers:
    space: Space = field(default_factory=Space)
    sections: Settings = field(default_factory=dict)
    declared: dict[str, set[str]] = field(default_factory=dict)

    def add(self, top: dict[str, Node]) -> None:
        """Lay a file, or a scale, over what there is."""
        earlier, before = list(self.space.axes.values()), dict(self.space.fixed)
        groups: dict[str, dict[str, Node]] = {"config": {}, "sweep": {}, "": {}}
        for name, node in axes.leaves({key: node for key, node in top.items() if key not in groups}).items():
            section, _, rest = name.partition(".")
            if section not in KEYS:
                raise top.get(section, node).error(
                    f"unknown key {section}. {suggest(section, [*KEYS, 'scales'])}"
                )
            groups.get(section, groups[""])[rest if section in groups else name] = node
        for name, node in groups[""].items():
            self._set_section(name, node)
        for section, place in (("config", self._fix), ("sweep", self._vary)):
            entries = top[section].entries(section) if section in top else {}
            if repeated := entries.keys() & groups[section].keys():
                raise entries[min(repeated)].error(f"{min(repeated)} is repeated.")
            for name, node in axes.leaves(entries | groups[section]).items():
                place(name, node)
        kept = [axis for axis in self.space.axes.values() if any(axis is old for old in earlier)]
        for name, node in self.space.fixed.items():
            if before.get(name) is not node:
                _check_free(name, node, kept)

    def override(self, key: str, value: Node) -> None:
        for name, node in axes.leaves({key: value}).items():
            section, _, rest = name.partition(".")
            if section in Sections.model_fields:
                self._set_section(name, node)
                continue
            name = rest if section in ("config", "sweep") and rest else name
            axis = self.space.axes.get(name)
            if axis and axis.arms and node.value is not None and axes.form(node) != "arms":
                _keep_arms(axis, node)
                continue
            (self._vary if axes.is_axis(node) or section == "sweep" else self._fix)(name, node)
            _check_free(name, node, [other for other in self.space.axes.values() if other.name != name])

    def _set_section(self, name: str, node: Node) -> None:
        rival = {"plateau.above": "plateau.below", "plateau.below": "plateau.above"}.get(name, name)
        if rival != name and rival in self.sections and self.sections[rival].where != node.where:
            del self.sections[rival]
        for earlier in [
            key for key in self.sections if overlap(key, name) and (key != name or node.value is None)
        ]:
            del self.sections[earlier]
        if node.value is not None or SELECTING.match(name):
            self.sections[name] = Node(node.plain(), node.where)

    def _fix(self, name: str, node: Node) -> None:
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

    def _vary(self, name: str, node: Node) -> None:
        last = name.rpartition(".")[2]
        if "." in name and not axes.is_axis(node) and (meant := get_close_matches(last, axes.FORMS, 1, 0.8)):
            raise node.error(f"{name} is no axis. Did you mean {{{meant[0]}: ...}}, with nothing beside it?")
        if node.value is not None:
            self.space.axes[name] = axes.parse_axis(name, node)
            self._declare(self.space.axes[name])
        elif not self.space.axes.pop(name, None):
            raise node.error(f"the axis {name} has no values, and there is no earlier one to remove.")

    def _declare(self, axis: axes.Axis) -> None:
        self.declared.setdefault(axis.name, set()).update(axis.arms)
        for arm in axis.arms.values():
            for inner in arm.axes.values():
                self._declare(inner)


def _replaces(name: str, axis: axes.Axis) -> bool:
    """A value replaces an axis if it sets all that the axis does."""
    covered = (f"{field}.".startswith(f"{name}.") for field in axis.fields())
    return name == axis.name or (not axis.arms and all(covered))


def _check_free(name: str, node: Node, others: Sequence[axes.Axis]) -> None:
    """A later layer can't set a field that an arm, or one of several fields in an axis's values, sets too."""
    for axis in others:
        if any(overlap(name, field) for field in axis.fields()):
            setter = f"an arm of {axis.name}" if axis.arms else f"the axis {axis.name}"
            raise node.error(f"{setter} sets {name}. Edit it, or first remove it with {axis.name}=null.")


def _keep_arms(axis: axes.Axis, node: Node) -> None:
    """`--set remedy=mix`, or a list of names."""
    given = node.plain() if isinstance(node.value, list) else [node.value]
    labels = [str(label).lower() if isinstance(label, bool) else str(label) for label in given]
    for label in labels or [""]:
        if label not in axis.arms:
            raise node.error(f"{axis.name} has no arm {label}. {suggest(label, axis.arms)}")
    axis.arms = {label: axis.arms[label] for label in labels}
