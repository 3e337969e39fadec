"""YAML 1.2 as a tree in which every value knows where it was written."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, nodes
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.scanner import Scanner

from sweeper.contract.errors import InputError

MAX_BYTES = 100_000
MAX_DEPTH = 32
# Both hold once aliases are expanded.
MAX_VALUES = 100_000
MAX_CHARACTERS = 1_000_000
TAG = "tag:yaml.org,2002:"
DOT = "\u2024"  # stands for a dot that nests nothing, which a file writes as `\.`
INTEGER_WITH_EXPONENT = re.compile(r"[-+]?\d+[eE]\+?\d+")  # such as 1e4, which people write for an integer
OLD_BOOLEANS = {"yes": True, "on": True, "no": False, "off": False}


class Word(str):
    """A plain `no` or `on`. It is text in YAML 1.2, and may have been meant as a boolean."""


@dataclass(frozen=True, slots=True)
class Node:
    """A scalar, a list of nodes, or a dict of nodes by name."""

    value: Any
    where: str

    @classmethod
    def of(cls, value: Any, where: str) -> "Node":
        """Wrap plain data in nodes that all have the same `where`."""
        if hasattr(value, "tolist"):  # NumPy's arrays and scalars
            value = value.tolist()
        if isinstance(value, Mapping):
            return cls({str(key): cls.of(item, where) for key, item in value.items()}, where)
        if isinstance(value, list | tuple | range):
            return cls([cls.of(item, where) for item in value], where)
        return cls(value, where)

    def plain(self) -> Any:
        """The node's data, without the nodes."""
        if isinstance(self.value, dict):
            return {key: node.plain() for key, node in self.value.items()}
        return [node.plain() for node in self.value] if isinstance(self.value, list) else self.value

    def entries(self, what: str) -> dict[str, "Node"]:
        """The node's children by name.

        An empty node has none, and `what` names the node if it is no mapping.
        """
        if not isinstance(self.value, dict | None):
            raise self.error(f"{what} should hold `name: value` lines. Is a space missing after a colon?")
        return self.value or {}

    def error(self, message: str) -> InputError:
        return InputError(f"{self.where}: {message}")


def read(path: Path, as_wandb: bool = False) -> Node:
    """Read a YAML file.

    With `as_wandb`, as W&B does: a plain `yes` or `off` is a boolean, and `1e4` a float.
    """
    try:
        with path.open("rb") as file:
            text = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path} can't be read: {error.strerror}.") from None
    if len(text) > MAX_BYTES:
        raise InputError(f"{path}: a search space may have {MAX_BYTES:,} bytes at most.")
    return parse(text, str(path), as_wandb=as_wandb)


def parse(text: str | bytes, source: str, numbered: bool = True, as_wandb: bool = False) -> Node:
    """Parse YAML text. Messages call it `source`, and add the line if it is `numbered`."""
    reader = _Reader(source, numbered, as_wandb)
    try:
        root = reader.yaml.compose(text)
        return Node(None, source) if root is None else reader.convert(root, root, 0)
    except MarkedYAMLError as error:
        where = reader.where(error.problem_mark or error.context_mark)
        hint = " Use spaces, not tabs." if "'\\t'" in str(error.problem) else ""
        if ":\xa0".encode() in (text if isinstance(text, bytes) else text.encode(errors="replace")):
            hint += " A colon has a no-break space after it, as text from a web page may. Type a plain one."
        context = f" ({error.context} on line {error.context_mark.line + 1})" if error.context_mark else ""
        raise InputError(f"{where}: this is not valid YAML: {error.problem}{context}.{hint}") from None
    except YAMLError as error:
        raise InputError(f"{source}: {str(error).splitlines()[0]}. Save it as UTF-8 text.") from None
    except RecursionError:
        raise InputError(f"{source}: values may be nested {MAX_DEPTH} deep at most.") from None


def escaped(key: str) -> str:
    """The key with each escaped dot replaced by DOT."""
    return key.replace("\\.", DOT)


def _find_thousands_comma(items: list[nodes.Node], strict: bool) -> str | None:
    """Find a number such as 1,000 that YAML has read as two items of a list.

    If `strict`, 1,500 counts too, in a list whose other commas have spaces after them.
    """
    plain = [item for item in items if isinstance(item, nodes.ScalarNode) and not item.style]
    unspaced = [
        f"{a.value},{b.value}" for a, b in pairwise(plain) if b.start_mark.index - a.end_mark.index == 1
    ]
    pattern = r"\d{1,3},\d{3}" if strict and len(unspaced) < len(plain) - 1 else r"\d{1,3},0\d\d"
    return next((text for text in unspaced if re.fullmatch(pattern, text)), None)


class _Scanner(Scanner):
    def scan_to_next_token(self) -> None:
        """Skip tabs between tokens too, which YAML allows and ruamel does not.

        In an indentation a tab stays an error.
        """
        super().scan_to_next_token()
        while self.reader.peek() == "\t" and (self.flow_level or not self.allow_simple_key):
            self.reader.forward()
            super().scan_to_next_token()


class _Reader:
    def __init__(self, source: str, numbered: bool, as_wandb: bool) -> None:
        self.yaml = YAML(typ="safe", pure=True)
        self.yaml.Scanner = _Scanner
        self._source = source
        self._numbered = numbered
        self._as_wandb = as_wandb
        self._count = 0
        self._characters = 0

    def where(self, mark: Any) -> str:
        return f"{self._source}:{mark.line + 1}" if self._numbered else self._source

    def convert(self, node: nodes.Node, key: nodes.Node, depth: int) -> Node:
        """Convert one of ruamel's nodes to a Node.

        It takes the line of `key`, which in a list is the item itself.
        """
        where = self.where(key.start_mark)
        self._count += 1
        if depth > MAX_DEPTH:
            raise InputError(f"{where}: values may be nested {MAX_DEPTH} deep at most.")
        self._characters += sum(len(part.value) for part in (node, key) if isinstance(part, nodes.ScalarNode))
        if self._count > MAX_VALUES or self._characters > MAX_CHARACTERS:
            raise InputError(
                f"{where}: aliases may expand to {MAX_VALUES:,} values and {MAX_CHARACTERS:,} characters at most."
            )
        kind = str(node.tag).removeprefix(TAG)
        if isinstance(node, nodes.MappingNode) and kind == "map":
            return Node(self._mapping(node, depth), where)
        if isinstance(node, nodes.SequenceNode) and kind == "seq":
            if number := _find_thousands_comma(node.value, strict=not self._as_wandb):
                advice = "Write it without the comma, or if two values are meant, with a space after it."
                raise InputError(f"{where}: in a list, {number} is read as two values. {advice}")
            return Node([self.convert(item, item, depth + 1) for item in node.value], where)
        if isinstance(node, nodes.ScalarNode) and kind in ("str", "timestamp", "value"):
            if node.style or node.value.lower() not in OLD_BOOLEANS:
                return Node(node.value, where)
            return Node(OLD_BOOLEANS[node.value.lower()] if self._as_wandb else Word(node.value), where)
        if kind not in ("int", "float", "bool", "null"):
            raise InputError(f"{where}: the tag {node.tag} has no meaning in a search space.")
        try:
            value = self.yaml.constructor.construct_object(node)
            if (
                kind == "float"
                and not self._as_wandb
                and INTEGER_WITH_EXPONENT.fullmatch(node.value)
                and abs(value) < 2**53
            ):
                return Node(int(value), where)
            return Node(value + 0.0 if kind == "float" else value, where)  # -0.0 is 0.0
        except (ValueError, KeyError):
            raise InputError(f"{where}: {node.value} is not a valid {kind}. Put text in quotes.") from None

    def _mapping(self, node: nodes.MappingNode, depth: int) -> dict[str, Node]:
        """A mapping's entries, laid over those that it merges with `<<`."""
        merged: dict[str, Node] = {}
        explicit: dict[str, Node] = {}
        for key, value in node.value:
            child = self.convert(value, key, depth + 1)
            if not isinstance(key, nodes.ScalarNode):
                raise child.error("a key should be a name.")
            if key.tag == f"{TAG}merge":
                sources = child.value if isinstance(child.value, list) else [child]
                for source in sources:
                    merged = source.entries("what << merges") | merged
            elif (name := escaped(key.value)) in explicit:
                raise child.error(f"{key.value} is repeated. It was first given at {explicit[name].where}.")
            else:
                explicit[name] = child  # as typed, so that an arm may be called `true` or `0.10`
        return merged | explicit
