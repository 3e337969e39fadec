"""All that is decided before training starts."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from sweeper.contract.inputs import File, Input
from sweeper.planning import report, slots
from sweeper.planning.identity import digest
from sweeper.planning.packing import PlannedStack, pack
from sweeper.planning.sharing import Member, share
from sweeper.planning.trials import PlannedTrial, Resolver
from sweeper.space import resolved
from sweeper.space.load import SearchSpace
from sweeper.space.points import expand
from sweeper.store.records import Spec, Sweep, SweepPoint
from sweeper.store.store import Store


@dataclass(frozen=True)
class Savings:
    """Steps, over the trials whose length is known. `asked` less the next four is `left`."""

    asked: int  # if every point trained alone from the start, with its own needs
    equivalent: int  # points that are the same trial
    needs: int  # needs that several trials have
    stored: int  # finished trials, and checkpoints
    prefixes: int  # steps that trials of this sweep share
    left: int


class Plan:
    def __init__(self, space: SearchSpace, store: Store) -> None:
        resolver = Resolver(space, store)
        self.space, self.store = space, store
        self.points = [
            SweepPoint(params=params, trial=resolver.point(settings).id)
            for params, settings in expand(space.space)
        ]
        self.trials: dict[str, PlannedTrial] = resolver.trials  # each after its needs
        self.specs: dict[str, Spec] = resolver.specs
        self.stored = store.finished() & self.specs.keys()
        self._headline = list(getattr(resolver.main.module, "headline", ()))
        self.origins = self._origins()
        report.check_axes(space, self.specs.values())
        self.functions, snapshots = report.functions(space)
        snapshots += {trial.trainable.snapshot for trial in self.trials.values()}
        self.snapshots = [snapshot for snapshot in snapshots if snapshot]

    def _origins(self) -> dict[str, Path]:
        """Refuse a `train.py` at version 1 if the store has the trials of another such file."""
        trainables = {trial.trainable for trial in self.trials.values()}
        origins = {digest([t.name, t.code]): t.versioned_file for t in trainables if t.versioned_file}
        for key, file in origins.items():
            other = self.store.origin(key)
            if other and other.is_file() and other.read_bytes() != file.read_bytes():
                raise self.space.written["trainable"].error(
                    f"{file} has the name and the version of {other}, whose trials are in this store."
                    ' Give it a version of its own, such as "my-study 1".'
                )
        return origins

    @cached_property
    def slots(self) -> slots.Slots:
        """This machine's, unless a cluster's are put here first."""
        return slots.local(self.space)

    @cached_property
    def members(self) -> list[Member]:
        missing = [trial for id, trial in self.trials.items() if id not in self.stored]
        return share(missing, self.store.checkpoints()) if missing else []

    @cached_property
    def stacks(self) -> list[PlannedStack]:
        return pack(self.members, self.slots, self._holds) if self.members else []

    def _holds(self, shape: str) -> int | None:
        """The members that a slot's memory was measured to hold, in an earlier run."""
        speed = self.store.speed(self.slots.key(shape))
        return speed.most_members if speed else None

    @cached_property
    def files(self) -> list[File]:
        found = (file for trial in self.trials.values() for data in trial.inputs for file in data.files())
        return list({file.path: file for file in found}.values())

    @cached_property
    def downloads(self) -> list[Input]:
        inputs = (data for member in self.members for data in member.trial.inputs)
        return list({str(wanted): data for data in inputs if (wanted := data.wanted())}.values())

    @cached_property
    def unknown(self) -> set[str]:
        """The trials whose ids are placeholders until their inputs are fetched."""
        unknown: set[str] = set()
        for id, trial in self.trials.items():
            if unknown & set(trial.needs.values()) or not all(data.fingerprint() for data in trial.inputs):
                unknown.add(id)
        return unknown

    @cached_property
    def sweep(self) -> Sweep:
        return Sweep(
            name=self.space.name,
            description=self.space.sections.description.strip(),
            headline=self._headline,
            points=self.points,
            trials=self.specs,
            report=self.space.sections.report,
            resolved=resolved.as_yaml(self.space),
            commit=resolved.commit(self.space),
            steps_asked=self.savings.asked,
            steps_distinct=_steps_left(share(list(self.trials.values()), {})),
        )

    @cached_property
    def savings(self) -> Savings:
        alone: dict[str, int] = {}
        for id, trial in self.trials.items():
            alone[id] = (trial.steps or 0) + sum(alone.get(need, 0) for need in trial.needs.values())
        asked = sum(alone[point.trial] for point in self.points)
        distinct = sum(alone[id] for id in {point.trial for point in self.points})
        once = sum(trial.steps or 0 for trial in self.trials.values())
        unstored = sum(m.trial.steps - m.stored for m in self.members if m.trial.steps)
        left = _steps_left(self.members)
        return Savings(asked, asked - distinct, distinct - once, once - unstored, unstored - left, left)


def _steps_left(members: list[Member]) -> int:
    return sum(member.trial.steps - member.start for member in members if member.trial.steps)
