"""The `config` that a stack passes to a user's functions, which reads from whichever members are running."""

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
    """The members can't share a `vmap`. The message says why."""


def split(config: BaseModel, prefix: str = "") -> tuple[dict[str, Any], dict[str, Any]]:
    """Return, by dotted name, the fields that a stack has in common, and those that may vary within it.

    A section that has no field marked `Varies` counts as one common field.
    """
    common: dict[str, Any] = {}
    varying: dict[str, Any] = {}
    marked = _marked_fields(type(config))
    for name, value in config:
        if name in marked:
            varying[prefix + name] = value
            continue
        if isinstance(value, BaseModel):
            section_common, section_varying = split(value, f"{prefix}{name}.")
            if section_varying:
                common |= section_common
                varying |= section_varying
                continue
        common[prefix + name] = value
    return common, varying


@cache
def _marked_fields(model: type) -> set[str]:
    """Return the fields marked `Varies`. A subclass that only changes a default keeps its parent's mark."""
    marked = set()
    for parent in model.__mro__:
        for name, info in getattr(parent, "model_fields", {}).items():
            if Varies in info.metadata:
                marked.add(name)
    return marked


class StackConfig:
    """Holds every member's config, and serves the reads of a `ConfigView` from the selected members."""

    def __init__(self, configs: Sequence[BaseModel], forbidden: Collection[str], like: Tensor) -> None:
        """Reading a `forbidden` field is an error. Numbers that differ take the device and dtype of `like`."""
        self._configs = configs
        self._forbidden = forbidden
        self._like = like
        self._common = split(configs[0])[0]
        self._varying = [split(config)[1] for config in configs]
        self._value_cache: dict[tuple[tuple[int, ...], str], Any] = {}
        self._views: dict[str, ConfigView] = {}
        self.fields_read: set[str] = set()  # of those that may vary
        self.select((0,))

    def select(self, members: tuple[int, ...], position: Tensor | None = None) -> Any:
        """Return the config of one member, or under `vmap` that of the one at `position` among several."""
        self._members = members
        self._position = position
        return self._view("")

    def key(self, member: int, fields: Collection[str]) -> str:
        """Return a key that is equal for members that agree on these varying fields."""
        return repr([self._varying[member][field] for field in fields])

    def read(self, prefix: str, name: str) -> Any:
        """Return the attribute `name` of the config's section at `prefix`."""
        field = prefix + name
        if field in self._forbidden:
            raise ValueError(f"{field} was read, so a longer run can't go on from this. Remove `continues`.")
        if field in self._common:
            return self._common[field]
        if field in self._varying[0]:
            self.fields_read.add(field)
            value = self._varying_value(field)
            return value[self._position] if isinstance(value, Tensor) else value
        section: Any = self._configs[self._members[0]]
        for part in prefix.split(".")[:-1]:
            section = getattr(section, part)
        if name in type(section).model_fields:
            return self._view(f"{field}.")
        return self._read_non_field(section, prefix, name)

    def _read_non_field(self, section: BaseModel, prefix: str, name: str) -> Any:
        """Return a property, method or class attribute of a section.

        A user's property or method gets the view as `self`, so its reads are seen. Any other, such as pydantic's
        own, is taken to read every field of the section.
        """
        attribute = inspect.getattr_static(section, name, None)
        if not hasattr(BaseModel, name):
            if isinstance(attribute, property) and attribute.fget:
                return attribute.fget(self._view(prefix))
            if inspect.isfunction(attribute):
                return MethodType(attribute, self._view(prefix))
        value = getattr(section, name)
        if hasattr(attribute, "__get__"):
            for field in (*self._forbidden, *self._varying[0]):
                if field.startswith(prefix) and isinstance(self.read("", field), Tensor):
                    raise UnstackableError(f"it uses config.{prefix}{name}, and they differ in {field}")
        return value

    def _varying_value(self, field: str) -> Any:
        """Return the selected members' common value of a field, or a tensor of their values if they differ."""
        key = self._members, field
        if key not in self._value_cache:
            values = [self._varying[member][field] for member in self._members]
            if all(value == values[0] for value in values):
                self._value_cache[key] = values[0]
            elif all(isinstance(value, int | float) for value in values):
                has_floats = any(isinstance(value, float) for value in values)
                dtype = self._like.dtype if has_floats else None
                self._value_cache[key] = torch.tensor(values, dtype=dtype, device=self._like.device)
            else:
                raise UnstackableError(f"it reads {field}, in which they differ, and which is no number")
        return self._value_cache[key]

    def _view(self, prefix: str) -> "ConfigView":
        if prefix not in self._views:
            self._views[prefix] = ConfigView(self, prefix)
        return self._views[prefix]


class ConfigView:
    """Stands for a config, or a section of one. A module may keep it, and read it in `forward`."""

    # A cache keyed by a view would give every member the first member's result.
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, stack_config: StackConfig, prefix: str) -> None:
        self._stack_config = stack_config
        self._prefix = prefix

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return self._stack_config.read(self._prefix, name)

    def __deepcopy__(self, memo: object) -> "ConfigView":
        return self


class SharedCall:
    """Calls a function once for each set of members for which it must return the same.

    Such members have equal `keys`, and agree on every field that the function has been seen to read.
    `representatives` has, for each member, the first member of its set.
    """

    def __init__(self, stack_config: StackConfig, keys: Sequence[Hashable]) -> None:
        self._stack_config = stack_config
        self._keys = keys
        self._fields_read: set[str] = set()
        self._regroup()

    def __call__(self, function: Callable[[int, Any], Any]) -> list[Any]:
        """Return `function(member, config)` for each member."""
        stack_config = self._stack_config
        results: dict[int, Any] = {}
        while not results.keys() >= set(self.representatives):
            stack_config.fields_read.clear()
            for member in self.representatives:
                if member not in results:
                    results[member] = function(member, stack_config.select((member,)))
            if stack_config.fields_read - self._fields_read:  # a newly read field may split a set
                self._fields_read |= stack_config.fields_read
                self._regroup()
        return [results[member] for member in self.representatives]

    def _regroup(self) -> None:
        first_with_key: dict[Hashable, int] = {}
        self.representatives: list[int] = []
        for member, key in enumerate(self._keys):
            full_key = key, self._stack_config.key(member, self._fields_read)
            self.representatives.append(first_with_key.setdefault(full_key, member))
