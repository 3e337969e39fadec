"""The steps that a plan spares, and the disk that its kept weights take."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from sweeper.planning.history import anchors, steps_to_keep
from sweeper.planning.trials import PlannedTrial, TrialGraph
from sweeper.scheduler.members import Member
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
        asked = steps_asked(points, trials)
        distinct = steps_asked(set(points), trials)
        each_once = sum(trial.steps or 0 for trial in trials.values())
        unstored = sum(member.steps - member.stored_steps for member in members if member.steps)
        left = steps_left(members)
        return cls(
            asked=asked,
            equivalent=asked - distinct,
            needs=distinct - each_once,
            stored=each_once - unstored,
            prefixes=unstored - left,
            left=left,
        )


def steps_asked(points: Iterable[str], trials: Mapping[str, PlannedTrial]) -> int:
    """The steps that these points' trials would take if each trained alone, with needs of its own."""
    alone: dict[str, int] = {}
    for id, trial in trials.items():
        alone[id] = (trial.steps or 0) + sum(alone.get(need, 0) for need in trial.needs.values())
    return sum(alone[id] for id in points)


def steps_left(members: Iterable[Member]) -> int:
    return sum(member.steps_left for member in members if member.steps)


def kept_weights(graph: TrialGraph) -> tuple[int, int | None]:
    """How many sets of weights are kept, and their bytes with the checkpoints for replays, if those are known."""
    weights: dict[CheckpointId, int] = {}
    states: dict[CheckpointId, int] = {}
    for trial in graph.trials.values():
        keep = graph.kept_steps(trial.id)
        if keep and trial.steps and (stack := trial.trainable.stack):
            steps = steps_to_keep(keep, trial.steps)
            weights_bytes, state_bytes = stack.disk(trial.config) or (0, 0)
            weights |= {trial.spec.checkpoint_id(step): weights_bytes for step in steps if step < trial.steps}
            states |= {trial.spec.checkpoint_id(step): state_bytes for step in anchors(steps, trial.steps)}
    if not all(weights.values()):
        return len(weights), None
    return len(weights), sum(weights.values()) + sum(states.values())
