"""The one `config` that a stack hands to a user's functions. It answers for whichever members are running."""

import inspect
from collections.abc import Callable, Collection, Hashable, Sequence
from functools import cache
from types import MethodType
from typing import Any

import torch
from pydantic import BaseModel
from torch import Tensor

from sweeper.nn.config import Varies


class UnstackableError(Exception):
    """The message says why."""


def split(config: BaseModel, prefix: str = "") -> tuple[dict[str, Any], dict[str, Any]]:
    """By dotted name, the fields that a stack has in common, and those that may vary within it."""
    common, varying = dict[str, Any](), dict[str, Any]()
    for name, value in config:
        if name in _marked(type(config)):
            varying[prefix + name] = value
        elif isinstance(value, BaseModel) and (inner := split(value, f"{prefix}{name}."))[1]:
            common |= inner[0]
            varying |= inner[1]
        else:
            common[prefix + name] = value
    return common, varying


@cache
def _marked(model: type) -> set[str]:
    """A subclass that only changes a default keeps its parent's mark."""
    fields = (item for parent in model.__mro__ for item in getattr(parent, "model_fields", {}).items())
    return {name for name, info in fields if Varies in info.metadata}


class StackConfig:
    def __init__(self, configs: Sequence[BaseModel], hidden: Collection[str], like: Tensor) -> None:
        """Reading a field in `hidden` is an error. Numbers that differ become tensors `like` that one."""
        self._configs, self._hidden, self._like = configs, hidden, like
        self._common = split(configs[0])[0]
        self._varying = [split(config)[1] for config in configs]
        self._columns: dict[tuple[tuple[int, ...], str], Any] = {}
        self._views: dict[str, ConfigView] = {}
        self.reads: set[str] = set()
        self.select((0,))

    def select(self, members: tuple[int, ...], place: Tensor | None = None) -> Any:
        """The config of one member, or under `vmap` that of the one at `place` among several."""
        self._members, self._place = members, place
        return self._view("")

    def key(self, member: int, fields: Collection[str]) -> str:
        return repr([self._varying[member][field] for field in fields])

    def read(self, prefix: str, name: str) -> Any:
        field = prefix + name
        if field in self._hidden:
            raise ValueError(f"{field} was read, so a longer run can't go on from this. Remove `continues`.")
        if field in self._common:
            return self._common[field]
        if field in self._varying[0]:
            self.reads.add(field)
            value = self._column(field)
            return value[self._place] if isinstance(value, Tensor) else value
        config: Any = self._configs[self._members[0]]
        for part in prefix.split(".")[:-1]:
            config = getattr(config, part)
        if name in type(config).model_fields:
            return self._view(f"{field}.")
        return self._attribute(config, prefix, name)

    def _attribute(self, config: BaseModel, prefix: str, name: str) -> Any:
        """A property or a method reads through the view. What can't is taken to read every field."""
        found = inspect.getattr_static(config, name, None)
        if isinstance(found, property) and found.fget and not hasattr(BaseModel, name):
            return found.fget(self._view(prefix))
        if inspect.isfunction(found) and not hasattr(BaseModel, name):
            return MethodType(found, self._view(prefix))
        value = getattr(config, name)
        for field in (*self._hidden, *self._varying[0]) if hasattr(found, "__get__") else ():
            if field.startswith(prefix) and isinstance(self.read("", field), Tensor):
                raise UnstackableError(f"it uses config.{prefix}{name}, and they differ in {field}")
        return value

    def _column(self, field: str) -> Any:
        if (key := (self._members, field)) not in self._columns:
            values = [self._varying[member][field] for member in self._members]
            if all(value == values[0] for value in values):
                self._columns[key] = values[0]
            elif all(isinstance(value, int | float) for value in values):
                dtype = self._like.dtype if any(isinstance(value, float) for value in values) else None
                self._columns[key] = torch.tensor(values, dtype=dtype, device=self._like.device)
            else:
                raise UnstackableError(f"it reads {field}, in which they differ, and which is no number")
        return self._columns[key]

    def _view(self, prefix: str) -> "ConfigView":
        if prefix not in self._views:
            self._views[prefix] = ConfigView(self, prefix)
        return self._views[prefix]


class ConfigView:
    """Stands for a config, or a section of one. A module may keep it, and read it in `forward`."""

    __hash__ = None  # type: ignore[assignment]  # a cache keyed by it would give all members the first's answer

    def __init__(self, settings: StackConfig, prefix: str) -> None:
        self._settings, self._prefix = settings, prefix

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return self._settings.read(self._prefix, name)

    def __deepcopy__(self, memo: object) -> "ConfigView":
        return self


class SharedCall:
    """Calls a function once for all the members to whom it must give the same answer.

    Those have equal `keys`, and agree on every field that the function has been seen to read.
    """

    def __init__(self, settings: StackConfig, keys: Sequence[Hashable]) -> None:
        self._settings, self._keys = settings, keys
        self._fields: set[str] = set()
        self._regroup()

    def __call__(self, function: Callable[[int, Any], Any]) -> list[Any]:
        """`function(member, config)`, for each member."""
        answers: dict[int, Any] = {}
        while missing := [
            representative
            for representative in dict.fromkeys(self.representatives)
            if representative not in answers
        ]:
            self._settings.reads.clear()
            answers |= {
                representative: function(representative, self._settings.select((representative,)))
                for representative in missing
            }
            if not self._settings.reads <= self._fields:
                self._fields |= self._settings.reads
                self._regroup()
        return [answers[representative] for representative in self.representatives]

    def _regroup(self) -> None:
        first: dict[Hashable, int] = {}
        self.representatives = [
            first.setdefault((key, self._settings.key(member, self._fields)), member)
            for member, key in enumerate(self._keys)
        ]
