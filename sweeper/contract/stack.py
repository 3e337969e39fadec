"""The stacked form of the contract: trials of one shape that train as one batched model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from sweeper.contract.trial import Trial

C = TypeVar("C")


class Prefix(NamedTuple):
    """Up to step `until`, a trial's state and curves are those of any trial with this same `config`."""

    until: int
    config: Any


class Stack(ABC, Generic[C]):
    """A trainable module exports its subclass under the name `Stack`. The engine owns the loop:

        stack = Stack(configs, trials)
        stack.load(member, state)       # for each member, if the stack resumes
        stack.advance(start, stop)      # again and again, with checkpoints of `state` in between
        stack.finish()

    A member's results must depend neither on the other members nor on where `advance` was cut.
    The class methods are asked at planning, with a config alone.
    """

    revision: ClassVar[int] = 0
    """Of a library's base class, whose code is in no digest. It enters the ids of the trainables built on it."""

    def __init__(self, configs: Sequence[C], trials: Sequence[Trial]) -> None:
        self.configs = configs
        self.trials = trials

    @abstractmethod
    def advance(self, start: int, stop: int) -> None:
        """Train every member from `start` steps done to `stop`, and report to its trial."""

    @abstractmethod
    def state(self, member: int) -> Any:
        """All that one member needs to go on, in this stack or in another."""

    @abstractmethod
    def load(self, member: int, state: Any) -> None:
        """Put a member back in a state that `state` returned."""

    def finish(self) -> None:
        """Write the outputs and the closing measurements. None of this is part of a prefix."""

    def export(self, member: int, folder: Path) -> None:
        """Write a member's present weights, as `finish` would. `keep:` and a need's `step` rest on it."""

    @classmethod
    def disk(cls, config: C) -> tuple[int, int] | None:
        """The bytes that `export` writes, and those of a `state`, for `plan` to show."""
        return None

    @classmethod
    @abstractmethod
    def steps(cls, config: C) -> int:
        """The trial's length."""

    @classmethod
    @abstractmethod
    def shape(cls, config: C) -> Any:
        """What the members of a stack must have in common, as configs or plain data."""

    @classmethod
    def size(cls, config: C, device: str) -> int:
        """The most members worth stacking on a `cpu` or `cuda` device."""
        return 16

    @classmethod
    def kind(cls, config: C) -> tuple[int, ...]:
        """A member's kind.

        Members of one kind cost the same and gain from sharing a stack. Near kinds sort together.
        """
        return ()

    @classmethod
    def periods(cls, config: C) -> list[int]:
        """The intervals at which a step has extra work, each a multiple of the last.

        They are used for timing.
        """
        return []

    @classmethod
    def prefixes(cls, config: C) -> list[Prefix]:
        """What determines training up to each step, in order and ending at `steps`. By default, all of it."""
        return []
