"""The values in Python that a user's objects hold. A CUDA graph can neither read nor change them."""

import gc
import random
import sys
from collections import deque
from collections.abc import Iterable
from functools import cache
from types import CellType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch

from sweeper.nn.config_view import ConfigView

SCALARS = (type(None), bool, int, float, complex, str, bytes, np.generic)
OPAQUE = (torch.Tensor, ConfigView, type, ModuleType, FunctionType)  # known by identity alone
MAX_ITEMS = 10_000  # a larger collection is taken to be data, and its items are not read


class PythonState:
    """A snapshot of all that can be reached from some objects, by attribute or item.

    Two snapshots are equal if nothing changed between them.
    """

    def __init__(self, roots: Iterable[object]) -> None:
        self._values: list[Any] = []
        self._objects: dict[int, object] = {}  # kept alive, so that no new object can take the id of one
        unvisited = list(roots)
        while unvisited:
            unvisited += self._visit(unvisited.pop())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PythonState) and self._values == other._values

    def _visit(self, value: Any) -> list[Any]:
        """Record one value, and return those that it holds."""
        if isinstance(value, SCALARS):
            self._values.append(repr(value))  # under which NaN equals itself
            return []
        self._values.append(id(value))
        if id(value) in self._objects:
            return []
        self._objects[id(value)] = value
        return _contents(value)


def _contents(value: Any) -> list[Any]:
    """Return the values that an object holds, or that stand for its state."""
    if isinstance(value, FunctionType) and _is_user_module(value.__module__):
        used_globals = [value.__globals__.get(name) for name in value.__code__.co_names]
        return [*used_globals, value.__defaults__, *(value.__closure__ or ())]
    if isinstance(value, type) and _is_user_module(value.__module__):
        return [*globals_of(value), *value.__bases__]
    if isinstance(value, ModuleType) and _is_user_module(value.__name__):
        return globals_of(value)
    if isinstance(value, CellType):
        return gc.get_referents(value)  # its value, if it has one yet
    if isinstance(value, OPAQUE):
        return []
    if isinstance(value, np.ndarray):
        return [value.tobytes()] if value.size <= MAX_ITEMS else []
    if isinstance(value, dict | list | tuple | set | deque) and len(value) > MAX_ITEMS:
        return [len(value)]
    if isinstance(value, dict):
        return [*value.keys(), *value.values()]
    if isinstance(value, list | tuple | set | deque):
        return list(value)
    if isinstance(value, torch.Generator):
        return [value.get_state().numpy().tobytes()]
    if isinstance(value, random.Random):
        return [repr(value.getstate())]
    if isinstance(value, np.random.Generator):
        return [repr(value.bit_generator.state)]
    if isinstance(getattr(value, "__dict__", None), dict):  # a type's alias gives a new proxy each time
        return [vars(value), type(value)]
    return [repr(value)]  # this shows the position of a counter such as `itertools.count`


@cache
def _is_user_module(module: str | None) -> bool:
    """Whether a module is the user's own, and not Python's, sweeper's or an installed library's."""
    if not module or module.partition(".")[0] in (*sys.stdlib_module_names, "sweeper", "trainables"):
        return False
    file = str(getattr(sys.modules.get(module), "__file__", ""))
    return "-packages" not in file  # site-packages or dist-packages


def globals_of(owner: ModuleType | type) -> list[object]:
    """Return the values of a file's own global names, or of a class's attributes."""
    return [value for name, value in vars(owner).items() if not name.startswith("__")]


def host_random_state() -> tuple[Any, ...]:
    """Return the state of the generators that `vmap` does not watch."""
    numpy_state = [np.asarray(part).tobytes() for part in np.random.get_state()]
    return random.getstate(), *numpy_state


def random_state() -> tuple[Any, ...]:
    """Return the state of every default generator."""
    cpu_state = torch.get_rng_state().numpy().tobytes()
    gpu_state = torch.cuda.get_rng_state().numpy().tobytes()
    return *host_random_state(), cpu_state, gpu_state
