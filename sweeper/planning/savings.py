"""The steps that a plan spares, and the disk that its kept weights take."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from sweeper.planning.history import anchors, wanted
from sweeper.planning.sharing import Member
from sweeper.planning.trials import PlannedTrial
from sweeper.store.records import CheckpointId


@dataclass(frozen=True)
class Savings:
    """Steps, over the trials whose length is known. `asked` less the next four is `left`."""

    asked: int  # if every point trained alone from the start, with its own needs
    equivalent: int  # points that are the same trial
    needs: int  # needs that several trials have
    stored: int  # finished trials, and checkpoints
    prefixes: int  # steps that trials of this sweep share
    left: int

    @classmethod
    def of(
        cls, points: Sequence[str], trials: Mapping[str, PlannedTrial], members: Sequence[Member]
    ) -> "Savings":
        alone: dict[str, int] = {}
        for id, trial in trials.items():
            alone[id] = (trial.steps or 0) + sum(alone.get(need, 0) for need in trial.needs.values())
        asked, distinct = (sum(alone[id] for id in ids) for ids in (points, set(points)))
        once = sum(trial.steps or 0 for trial in trials.values())
        unstored = sum(m.trial.steps - m.stored for m in members if m.trial.steps)
        left = steps_left(members)
        return cls(asked, asked - distinct, distinct - once, once - unstored, unstored - left, left)


def steps_left(members: Iterable[Member]) -> int:
    return sum(member.trial.steps - member.start for member in members if member.trial.steps)


def kept_weights(trials: Iterable[PlannedTrial]) -> tuple[int, int | None]:
    """How many sets of weights are kept, and their bytes with the checkpoints for replays, if those are known."""
    weights, states = dict[CheckpointId, int](), dict[CheckpointId, int]()
    for trial in trials:
        if trial.keep and trial.steps and (stack := trial.trainable.stack):
            steps, (light, whole) = wanted(trial.keep, trial.steps), stack.disk(trial.config) or (0, 0)
            weights |= {trial.spec.mark(step): light for step in steps if step < trial.steps}
            states |= {trial.spec.mark(step): whole for step in anchors(steps, trial.steps)}
    return len(weights), sum([*weights.values(), *states.values()]) if all(weights.values()) else None
