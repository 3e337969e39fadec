"""The graph of a sweep's distinct trials. Trials are only ever added to it, each after its needs."""

import pickle
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

from pydantic_core import to_jsonable_python

from sweeper.contract.inputs import File, Input
from sweeper.contract.plateau import Plateau
from sweeper.contract.steps import Steps
from sweeper.planning import identity
from sweeper.planning.trainable import Trainable
from sweeper.store.records import CheckpointId, Spec
from sweeper.store.settings import PlateauRule, StepSet


class Taken(NamedTuple):
    """What a trial takes of a need: its final outputs, its weights at one step, or those at every kept step."""

    spec: Spec
    steps: int | Steps | None = None


@dataclass(frozen=True, eq=False)
class PlannedTrial:
    """A validated config with its id. The rest is worked out when first read, as a large plan reads little."""

    id: str
    trainable: Trainable
    config: Any
    pickled: bytes | None  # a user's class may later be imported anew, and then no longer pickles
    needs: dict[str, str]
    taken: dict[str, int | Steps]
    files: dict[str, File]  # the search space's `inputs:`
    inputs: list[Input]  # those, and all in its config
    plateau: Plateau | None  # the search space's, which replaces the trainable's

    @property
    def pickled_config(self) -> bytes:
        return self.pickled or pickle.dumps(self.config)

    @cached_property
    def steps(self) -> int | None:
        stack = self.trainable.stack
        return stack.steps(self.config) if stack else None

    @cached_property
    def shape(self) -> str:
        """A digest of all that the members of its stack must have in common."""
        stack = self.trainable.stack
        # Of a function nothing is known, so only its other seeds are taken to cost the same.
        common = stack.shape(self.config) if stack else dict(self.config) | {"seed": None}
        return identity.digest([self.trainable.name, self.trainable.code, common])

    @cached_property
    def kind(self) -> tuple[int, ...]:
        stack = self.trainable.stack
        return stack.kind(self.config) if stack else ()

    @cached_property
    def route(self) -> list[CheckpointId]:
        """The keys that its checkpoints go under, each with its last step. Its own id serves no other trial."""
        stack = self.trainable.stack
        prefixes = stack.prefixes(self.config) if stack else []
        route = [CheckpointId(self._prefix_key(config), until) for until, config in prefixes]
        end = sys.maxsize if self.steps is None else self.steps
        if not route or route[-1].step < end:
            route.append(CheckpointId(self.id, end))
        return route

    def _prefix_key(self, config: Any) -> str:
        trainable = self.trainable
        return identity.trial_id(
            trainable.name, trainable.code, [config], self.needs, taken=self.taken, inputs=self.files
        )

    @cached_property
    def spec(self) -> Spec:
        """Its description in the store, which is also what its worker and its readers are given."""
        trainable = self.trainable
        plateau = self.plateau or trainable.ask("plateau", self.config, None)
        other_plateaus = trainable.ask("other_plateaus", self.config, {})
        return Spec(
            id=self.id,
            trainable=trainable.name,
            code=trainable.code,
            sources=[snapshot.digest for snapshot in trainable.snapshots],
            config=to_jsonable_python(self.config, by_alias=False),
            needs=self.needs,
            steps=self.steps,
            route=self.route,
            plateau=stored_plateau(plateau) if plateau else None,
            other_plateaus={name: stored_plateau(rule) for name, rule in other_plateaus.items()},
            facts=trainable.ask("describe", self.config, {}),
            taken={name: _stored_steps(steps) for name, steps in self.taken.items()},
            data={file.url or file.path.name: file.sha256 for data in self.inputs for file in data.files()},
        )


def stored_plateau(rule: Plateau | Mapping[str, Any]) -> PlateauRule:
    return PlateauRule.convert(Plateau.model_validate(rule))


def _stored_steps(steps: int | Steps) -> int | StepSet:
    return StepSet.convert(steps) if isinstance(steps, Steps) else steps


class TrialGraph(Mapping[str, Spec]):
    """Every trial's spec by id, with the needs that a search space names by a stored trial's id."""

    def __init__(self) -> None:
        self._trials: dict[str, PlannedTrial] = {}
        self._stored_needs: dict[str, Spec] = {}
        self._kept_steps: dict[str, frozenset[Steps]] = defaultdict(frozenset)

    @property
    def trials(self) -> Mapping[str, PlannedTrial]:
        """The trials that can be trained, each after its needs."""
        return self._trials

    def add(self, trial: PlannedTrial) -> None:
        self._trials.setdefault(trial.id, trial)

    def add_stored_need(self, spec: Spec) -> None:
        self._stored_needs.setdefault(spec.id, spec)

    def keep(self, trial: str, steps: Steps) -> None:
        """Ask for a trial's weights at these steps too."""
        self._kept_steps[trial] |= {steps}

    def kept_steps(self, trial: str) -> frozenset[Steps]:
        return self._kept_steps.get(trial, frozenset())

    def added_since(self, count: int) -> list[PlannedTrial]:
        """The trials after the first so many."""
        return list(islice(self._trials.values(), count, None))

    def with_needs(self, trials: Iterable[str]) -> dict[str, Spec]:
        """The specs of these trials and of all that they need, directly or not."""
        wanted = set(trials)
        for trial in reversed(self._trials.values()):
            if trial.id in wanted:
                wanted.update(trial.needs.values())
        return {id: self[id] for id in self if id in wanted}

    def __getitem__(self, id: str) -> Spec:
        return self._trials[id].spec if id in self._trials else self._stored_needs[id]

    def __contains__(self, id: object) -> bool:
        return id in self._trials or id in self._stored_needs

    def __iter__(self) -> Iterator[str]:
        return iter(self._stored_needs | self._trials)

    def __len__(self) -> int:
        return len(self._stored_needs.keys() | self._trials.keys())
