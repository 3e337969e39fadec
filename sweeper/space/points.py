"""Crossing the axes."""

from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

from sweeper.space.axes import Axis, Settings, Space, assign


class Point(NamedTuple):
    params: dict[str, Any]  # by axis: its value, or its arm's name
    settings: Settings  # in order: a later one is laid over an earlier


def expand(space: Space) -> Iterator[Point]:
    """Every point. The last axis changes fastest."""
    for choices in product(*(list(_choices(axis)) for axis in space.axes.values())):
        point = Point({}, dict(space.fixed))
        for params, settings in choices:
            point.params.update(params)
            for name, node in settings.items():
                point.settings.pop(name, None)
                point.settings[name] = node
        yield point


def _choices(axis: Axis) -> Iterator[Point]:
    for value in axis.values:
        yield Point({axis.name: value}, assign(axis.name, value, axis.node.where))
    for label, arm in axis.arms.items():
        for params, settings in expand(arm):
            yield Point({axis.name: label, **params}, settings)
