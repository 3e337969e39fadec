"""From axes to points: every one of them, or the one that a sampler chooses."""

from collections.abc import Callable, Container, Iterable, Iterator
from itertools import product
from typing import Any, NamedTuple

from sweeper.space.axes import Axis, Settings, Space, assign
from sweeper.space.document import DOT

# Returns a draw for a sampled axis, and for any other an index into its values or arms.
Choose = Callable[[str, Axis], Any]


class Point(NamedTuple):
    params: dict[str, Any]  # by axis: its value, or its arm's name
    settings: Settings  # in order: a later one is laid over an earlier


def expand(space: Space) -> Iterator[Point]:
    """Every point. The last axis changes fastest."""
    return _cross(space, (_choices(axis) for axis in space.axes.values()))


def chosen(space: Space, choose: Choose, repeats: Container[str], path: str = "") -> Iterator[Point]:
    """The point that `choose` picks, once for each combination of values of the axes in `repeats`.

    `path` is the prefix of the names under which `choose` is asked about an arm's axes.
    """

    def choices(axis: Axis) -> Iterable[Point]:
        if axis.name in repeats and not axis.sampled:
            return _choices(axis)
        choice = choose(path + axis.name, axis)
        if not axis.arms:
            return [_value_point(axis, axis.sampled.value(choice) if axis.sampled else axis.values[choice])]
        label = list(axis.arms)[choice]
        return _arm_points(
            axis, label, chosen(axis.arms[label], choose, repeats, f"{path}{axis.name}={label}/")
        )

    return _cross(space, map(choices, space.axes.values()))


def searched(space: Space, repeats: Container[str], path: str = "") -> Iterator[tuple[str, Axis]]:
    """Every axis that `chosen` may ask about, by the name that it asks under."""
    for axis in space.axes.values():
        if axis.sampled or axis.name not in repeats:
            yield path + axis.name, axis
            for label, arm in axis.arms.items():
                yield from searched(arm, repeats, f"{path}{axis.name}={label}/")


def _cross(space: Space, axes: Iterable[Iterable[Point]]) -> Iterator[Point]:
    """The points of the product of these axes' choices, each laid over the space's fixed values."""
    for choices in product(*axes):
        point = Point({}, dict(space.fixed))
        for params, settings in choices:
            point.params.update(params)
            for name, node in settings.items():
                point.settings.pop(name, None)  # so that it moves to the end
                point.settings[name] = node
        yield point


def _choices(axis: Axis) -> Iterator[Point]:
    """A partial point for each of an axis's values, and for each point of each of its arms."""
    yield from (_value_point(axis, value) for value in axis.values)
    for label, arm in axis.arms.items():
        yield from _arm_points(axis, label, expand(arm))


def _value_point(axis: Axis, value: Any) -> Point:
    return Point({axis.name.replace(DOT, "."): value}, assign(axis.name, value, axis.node.where))


def _arm_points(axis: Axis, label: str, points: Iterable[Point]) -> Iterator[Point]:
    return (Point({axis.name: label, **params}, settings) for params, settings in points)
