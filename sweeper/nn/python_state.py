"""The values in Python that a user's objects hold. A CUDA graph can neither read nor change them."""

import random
from collections import deque
from collections.abc import Iterable
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
import torch

from sweeper.nn.settings import View

PLAIN = (type(None), bool, int, float, complex, str, bytes, np.generic)
OPAQUE = (torch.Tensor, View, type, ModuleType, FunctionType)  # known by their identity alone
MOST_ITEMS = 10_000  # a larger collection is taken to be data, and its items are not read


class PythonState:
    """A snapshot of all that can be reached from some objects, by attribute or item. Equal ones saw no change."""

    def __init__(self, roots: Iterable[object]) -> None:
        self._values: list[Any] = []
        self._objects: dict[int, object] = {}  # kept alive, so that no new object can take the id of one
        waiting = list(roots)
        while waiting:
            waiting += self._visit(waiting.pop())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PythonState) and self._values == other._values

    def _visit(self, value: Any) -> list[Any]:
        """Note one value, and return those that it holds."""
        if isinstance(value, PLAIN):
            self._values.append(repr(value))  # under which NaN equals itself
            return []
        self._values.append(id(value))
        if id(value) in self._objects:
            return []
        self._objects[id(value)] = value
        return _contents(value)


def _contents(value: Any) -> list[Any]:
    if isinstance(value, OPAQUE):
        return []
    if isinstance(value, np.ndarray):
        return [value.tobytes()] if value.size <= MOST_ITEMS else []
    if isinstance(value, dict | list | tuple | set | deque) and len(value) > MOST_ITEMS:
        return [len(value)]
    if isinstance(value, dict):
        return [*value.keys(), *value.values()]
    if isinstance(value, list | tuple | set | deque):
        return list(value)
    if isinstance(value, torch.Generator):
        return [value.get_state().numpy().tobytes()]
    if isinstance(value, random.Random | np.random.Generator):
        return [repr(value.getstate() if isinstance(value, random.Random) else value.bit_generator.state)]
    if hasattr(value, "__dict__"):
        return [vars(value)]
    return [repr(value)]  # which shows the place of a counter such as itertools'


def globals_of(module: ModuleType) -> list[object]:
    """The values of a file's own global names."""
    return [value for name, value in vars(module).items() if not name.startswith("__")]


def host_randomness() -> tuple[Any, ...]:
    """The state of the generators that `vmap` does not watch."""
    return random.getstate(), *(np.asarray(part).tobytes() for part in np.random.get_state())


def random_state() -> tuple[Any, ...]:
    """The state of every default generator."""
    of_torch = (torch.get_rng_state(), torch.cuda.get_rng_state())
    return *host_randomness(), *(state.numpy().tobytes() for state in of_torch)
