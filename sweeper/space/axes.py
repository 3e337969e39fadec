"""Fixed values and axes, as a search space writes them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, islice
from typing import Any

from sweeper.contract.dotted import flatten
from sweeper.space import distributions
from sweeper.space.distributions import Distribution
from sweeper.space.document import MAX_DEPTH, Node

MAX_POINTS = 250_000
MAX_FIELDS = 1000
FORMS = ("value", "range", "geometric", "arms", *distributions.USAGE)
ALSO_FIELD_NAMES = ("normal", "beta", "weighted")  # `{beta: 0.9}` is a field

Settings = dict[str, Node]  # by dotted field; each node holds plain data


@dataclass
class Space:
    """Fixed values, and axes that are crossed. An arm is a small space of its own."""

    fixed: Settings = field(default_factory=dict)
    axes: dict[str, "Axis"] = field(default_factory=dict)

    def count(self) -> int:
        """The number of points in its grid."""
        return math.prod(axis.count() for axis in self.axes.values())

    def fields(self) -> Settings:
        """Every field that is set anywhere in the space, each with one of the nodes that set it."""
        return self.fixed | {
            name: node for axis in self.axes.values() for name, node in axis.fields().items()
        }


@dataclass
class Axis:
    """The values of one field, or a distribution of them, or else named arms."""

    name: str
    node: Node
    values: Sequence[Any] = ()
    arms: dict[str, Space] = field(default_factory=dict)
    sampled: Distribution | None = None

    def count(self) -> int:
        """The number of choices on the axis. A sampled axis counts as one."""
        if self.sampled:
            return 1
        return len(self.values) + sum(arm.count() for arm in self.arms.values())

    def fields(self) -> Settings:
        """Every field that the axis sets, each with one of the nodes that set it."""
        if self.arms:
            return {name: node for arm in self.arms.values() for name, node in arm.fields().items()}
        if isinstance(self.values, list) and all(isinstance(value, dict) for value in self.values):
            return {name: self.node for value in self.values for name in assign(self.name, value, "")}
        return {self.name: self.node}


def overlap(one: str, other: str) -> bool:
    """Whether two dotted names are the same field, or one holds the other."""
    short, long = (one, other) if len(one) < len(other) else (other, one)
    return long.startswith(short) and (len(long) == len(short) or long[len(short)] == ".")


def assign(name: str, value: Any, where: str) -> Settings:
    """The settings that give a field this value. A mapping sets only the fields that it names."""
    if not (isinstance(value, dict) and value):
        return {name: Node(value, where)}
    return {key: Node(leaf, where) for key, leaf in flatten(value, f"{name}.")}


def form(node: Node) -> str | None:
    """The keyword of a one-key mapping such as `{range: 3}`. A distribution may have `q` beside it."""
    if not isinstance(node.value, dict):
        return None
    keys = list(node.value)
    if "q" in keys and any(key in distributions.USAGE for key in keys):
        keys.remove("q")
    if len(keys) != 1 or keys[0] not in FORMS:
        return None
    keyword: str = keys[0]
    if keyword in ALSO_FIELD_NAMES and not isinstance(node.value[keyword].value, list):
        return None
    return keyword


def is_axis(node: Node) -> bool:
    return isinstance(node.value, list) or form(node) not in (None, "value")


def leaves(entries: dict[str, Node]) -> dict[str, Node]:
    """Flatten nested entries to dotted names, down to values and axes. A repeated field is refused."""

    def walk(entries: dict[str, Node], prefix: str) -> Iterator[tuple[str, Node]]:
        for key, node in entries.items():
            if not all(key.split(".")):
                raise node.error(f"{prefix + key!r} is not a field's name.")
            if isinstance(node.value, dict) and node.value and not form(node):
                yield from walk(node.value, f"{prefix}{key}.")
            else:
                yield prefix + key, node

    by_name: dict[str, Node] = {}
    leaf_under: dict[str, str] = {}  # for each leaf and each of its parents, a leaf that is at or under it
    for name, node in walk(entries, ""):
        # The parents of a.b.c are a and a.b.
        all_parents = accumulate(name.split(".")[:-1], lambda parent, part: f"{parent}.{part}")
        parents = list(islice(all_parents, MAX_DEPTH + 1))
        clash = leaf_under.get(name) or next((parent for parent in parents if parent in by_name), None)
        if clash:
            raise node.error(f"{name} is repeated. {clash} was given at {by_name[clash].where}.")
        if len(by_name) == MAX_FIELDS or len(parents) > MAX_DEPTH:
            raise node.error(f"a section may have {MAX_FIELDS:,} fields, nested {MAX_DEPTH} deep, at most.")
        by_name[name] = node
        leaf_under |= dict.fromkeys([*parents, name], name)
    return by_name


def value_of(node: Node) -> Any:
    """The node as plain data, unwrapped if it is written `{value: ...}`."""
    if form(node) == "value":
        node = node.value["value"]
    return node.plain()


def parse_axis(name: str, node: Node) -> Axis:
    keyword = form(node)
    if keyword in distributions.USAGE:
        axis = Axis(name, node, sampled=distributions.parse(name, keyword, node))
    elif keyword == "arms":
        arms = node.value["arms"].entries(f"{name}.arms")
        axis = Axis(name, node, arms={label: _parse_arm(label, arm) for label, arm in arms.items()})
    elif keyword == "range":
        axis = Axis(name, node, _range(name, node.value["range"]))
    elif keyword == "geometric":
        axis = Axis(name, node, _geometric(name, node.value["geometric"]))
    elif node.value == {}:
        axis = Axis(name, node)
    else:
        items = node.value if isinstance(node.value, list) else [node]
        axis = Axis(name, node, [value_of(item) for item in items])
    if not axis.count():
        raise node.error(f"the axis {name} has no values. Give it one, or remove it.")
    return axis


def check_disjoint(axes: Sequence[Axis]) -> None:
    """Refuse two axes that set one field, for either could win."""
    setters: dict[str, tuple[Axis, Node]] = {}
    for axis in axes:
        fields = axis.fields()
        for name, node in fields.items():
            for other, (other_axis, other_node) in setters.items():
                if overlap(name, other):
                    raise node.error(
                        f"the axes {axis.name} and {other_axis.name} ({other_node.where}) both set {name}. Keep one."
                    )
        setters |= {name: (axis, node) for name, node in fields.items()}


def _parse_arm(label: str, node: Node) -> Space:
    arm = Space()
    for name, leaf in leaves(node.entries(f"the arm {label}")).items():
        if is_axis(leaf):
            arm.axes[name] = parse_axis(name, leaf)
        else:
            arm.fixed |= assign(name, value_of(leaf), leaf.where)
    check_disjoint(list(arm.axes.values()))
    return arm


def _numbers(node: Node) -> list[Any]:
    """The node's finite numbers, or none if it holds anything else."""
    items = node.plain() if isinstance(node.value, list) else [node.value]
    return items if all(map(distributions.is_number, items)) else []


def _range(name: str, node: Node) -> range:
    numbers = _numbers(node)
    if not 1 <= len(numbers) <= 3 or any(n % 1 for n in numbers) or numbers[2:] == [0]:
        raise node.error(f"the range of {name} takes whole numbers: n, [start, stop] or [start, stop, step].")
    values = range(*map(int, numbers))
    if values[MAX_POINTS:]:
        raise node.error(
            f"{name} has more than {MAX_POINTS:,} values, the most points that a sweep may have."
        )
    return values


@dataclass
class Geometric(Sequence[float]):
    """A geometric sequence.

    It is computed lazily, so that a sweep that is too large is refused before any work.
    """

    first: float
    last: float
    length: int

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: Any) -> Any:
        return int(self._float_at(index)) if self._all_integers else self._float_at(index)

    def _float_at(self, index: int) -> float:
        """The value at an index, rounded so that 1e-3 is the same trial here, in a list and on every machine."""
        fraction = range(self.length)[index] / (self.length - 1)
        return float(f"{self.first * (self.last / self.first) ** fraction:.12g}")

    @cached_property
    def _all_integers(self) -> bool:
        integer_ends = isinstance(self.first, int) and isinstance(self.last, int)
        return integer_ends and all(self._float_at(index).is_integer() for index in range(self.length))


def _geometric(name: str, node: Node) -> Geometric:
    numbers = _numbers(node)
    if len(numbers) != 3 or min(numbers) <= 0 or numbers[2] % 1 or not 2 <= numbers[2] <= MAX_POINTS:
        rule = f"[first, last, count], with positive ends and a count from 2 to {MAX_POINTS:,}"
        raise node.error(f"geometric, for {name}, takes {rule}.")
    return Geometric(numbers[0], numbers[1], int(numbers[2]))
