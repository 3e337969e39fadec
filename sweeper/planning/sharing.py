"""Deciding which trial trains each step that several have in common."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from sweeper.planning.trials import PlannedTrial
from sweeper.store.records import CheckpointId, along


@dataclass(eq=False)
class Member:
    """A trial that has still to finish, and its part of the work."""

    trial: PlannedTrial
    stored: int  # steps that the store has
    fork: CheckpointId | None = None  # a checkpoint further on, which another trial will leave
    leader: str | None = None  # that trial
    keeps: tuple[CheckpointId, ...] = ()  # checkpoints that it leaves for others, now or in a later sweep
    replay: bool = False  # it has finished, and trains again only for weights that were not kept

    @property
    def start(self) -> int:
        return self.fork.step if self.fork else self.stored


def share(trials: Sequence[PlannedTrial], checkpoints: Mapping[str, Sequence[int]]) -> list[Member]:
    """Routes form a tree. On each branch the trial that stays longest trains, and the others fork from it."""
    forks: dict[str, set[int]] = defaultdict(set)
    for trial in trials:
        for key, until in trial.route:
            forks[key].add(until)
    members, leaders = {}, dict[CheckpointId, str]()
    for trial in sorted(trials, key=lambda trial: [-mark.step for mark in trial.route]):
        found = along(trial.route, lambda key: checkpoints.get(key, ()))
        member = members[trial.id] = Member(trial, found[-1].step if found else 0)
        passed = member.stored
        for key, until in trial.route:
            for mark in (CheckpointId(key, step) for step in sorted(forks[key]) if passed < step <= until):
                if mark in leaders:
                    member.fork, member.leader, member.keeps = mark, leaders[mark], ()
                elif key != trial.id:
                    member.keeps += (mark,)
            passed = max(passed, until)
        leaders |= dict.fromkeys(member.keeps, trial.id)
    return [members[trial.id] for trial in trials]
