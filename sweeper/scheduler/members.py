"""A trial as the scheduler and the workers know it: plain data on the work that it has left."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from sweeper.contract.steps import Steps
from sweeper.store.records import CheckpointId

DEFAULT_SLOT = "default"


@dataclass(frozen=True, slots=True)
class Member:
    """One trial's part in a stack."""

    trial: str
    trainable: str = ""
    shape: str = ""  # members can share a stack only if this is the same
    kind: tuple[int, ...] = ()  # members of one kind cost the same, and gain from sharing a stack
    slot: str = DEFAULT_SLOT  # the kind of slot that it runs on
    steps: int | None = None  # a function's length is not known
    needs: tuple[str, ...] = ()
    stored_steps: int = 0
    fork: CheckpointId | None = None  # a later checkpoint that it starts from, once its leader has saved it
    leader: str | None = None
    keeps: tuple[CheckpointId, ...] = ()  # the checkpoints that it saves for others to start from
    replay: bool = False  # it has finished, and trains again only for weights that were not kept

    # The driver fills these in as the member's job starts.
    resume: CheckpointId | None = None
    checkpoints: tuple[CheckpointId, ...] = ()  # all that the store has of it
    history: frozenset[Steps] = frozenset()  # the steps whose weights are kept
    stoppable: bool = False  # whether the sweep's stopping rules apply to it

    @property
    def start(self) -> int:
        """The step at which its training is planned to begin."""
        return self.fork.step if self.fork else self.stored_steps

    @property
    def resume_step(self) -> int:
        return self.resume.step if self.resume else 0

    @property
    def steps_left(self) -> int:
        """The steps that it is planned to train. A function counts as one."""
        return 1 if self.steps is None else self.steps - self.start


Members = tuple[Member, ...]


def split(members: Sequence[Member], parts: int) -> list[Members]:
    """Split members in order into at most so many stacks, as evenly as can be."""
    cuts = [math.ceil(len(members) * part / parts) for part in range(parts + 1)]
    return [tuple(members[start:stop]) for start, stop in pairwise(cuts) if start < stop]
