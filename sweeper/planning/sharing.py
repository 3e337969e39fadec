"""The work that each trial has left, and which trial trains each step that several have in common."""

from collections import defaultdict
from collections.abc import Container, Mapping, Sequence
from typing import Any

from sweeper.planning import history
from sweeper.planning.trials import PlannedTrial, TrialGraph
from sweeper.scheduler.members import Member
from sweeper.store.records import CheckpointId, along
from sweeper.store.store import Store


def members_for(
    trials: Sequence[PlannedTrial], graph: TrialGraph, stored: Container[str], store: Store
) -> list[Member]:
    """A member for each trial that is not stored, or that must be replayed for weights which were not kept."""
    missing = [trial for trial in trials if trial.id not in stored]
    members = {}
    if missing:
        members = {member.trial: member for member in share_steps(missing, store.checkpoints.steps())}
    for trial in trials:
        kept_steps = graph.kept_steps(trial.id)
        result = store.result(trial.id) if kept_steps and trial.id in stored else None
        if not result or result.status != "done":
            continue
        if segments := history.segments_left(store, trial.spec, kept_steps, result):
            steps = sum((segment.until or 0) - segment.start for segment in segments)
            members[trial.id] = as_member(trial, stored_steps=(trial.steps or steps) - steps, replay=True)
    return [members[trial.id] for trial in trials if trial.id in members]


def share_steps(trials: Sequence[PlannedTrial], saved_steps: Mapping[str, Sequence[int]]) -> list[Member]:
    """Decide who trains each shared step, given the steps of the store's checkpoints under each key.

    The trials' routes form a tree. On each branch the trial that stays longest trains, and the others fork from it.
    """
    fork_steps: dict[str, set[int]] = defaultdict(set)
    for trial in trials:
        for key, until in trial.route:
            fork_steps[key].add(until)
    members = {}
    leaders: dict[CheckpointId, str] = {}
    for trial in sorted(trials, key=lambda trial: [-step for _, step in trial.route]):
        saved = along(trial.route, lambda key: saved_steps.get(key, ()))
        stored_steps = saved[-1].step if saved else 0
        fork, keeps = None, list[CheckpointId]()
        for checkpoint in _forks_ahead(trial, stored_steps, fork_steps):
            if checkpoint in leaders:
                fork, keeps = checkpoint, []
            elif checkpoint.key != trial.id:
                keeps.append(checkpoint)
        leader = leaders[fork] if fork else None
        members[trial.id] = as_member(
            trial, stored_steps=stored_steps, fork=fork, leader=leader, keeps=tuple(keeps)
        )
        leaders |= dict.fromkeys(keeps, trial.id)
    return [members[trial.id] for trial in trials]


def _forks_ahead(trial: PlannedTrial, step: int, fork_steps: Mapping[str, set[int]]) -> list[CheckpointId]:
    """The points on a trial's route after `step` at which it, or some other trial, leaves a branch."""
    forks = []
    for key, until in trial.route:
        forks += [CheckpointId(key, fork) for fork in sorted(fork_steps[key]) if step < fork <= until]
        step = max(step, until)
    return forks


def as_member(trial: PlannedTrial, **work: Any) -> Member:
    """Describe a trial to the scheduler. `work` has the member's other fields."""
    return Member(
        trial=trial.id,
        trainable=trial.trainable.key,
        shape=trial.shape,
        kind=trial.kind,
        steps=trial.steps,
        needs=tuple(trial.needs.values()),
        **work,
    )
