"""From points to trials: each config validated, its needs found, and its id worked out."""

import pickle
import sys
from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from sweeper.contract.config import Config, FieldError, Hashing
from sweeper.contract.errors import InputError
from sweeper.contract.inputs import Input
from sweeper.contract.need import Need
from sweeper.contract.plateau import Plateau
from sweeper.planning import identity
from sweeper.planning.trainable import Trainable, describe_error, load
from sweeper.space.axes import Settings
from sweeper.space.load import SearchSpace
from sweeper.space.validation import blame, nested, validate
from sweeper.store.records import Mark, Spec
from sweeper.store.store import Store

MOST_DEPTH = 32


@dataclass(eq=False)
class PlannedTrial:
    id: str
    trainable: Trainable
    config: Any
    pickled_config: bytes  # taken while its class is the one that is imported
    needs: dict[str, str]
    inputs: list[Input]
    plateau: Plateau | None  # the search space's, which replaces the trainable's

    @cached_property
    def steps(self) -> int | None:
        stack = self.trainable.stack
        return stack.steps(self.config) if stack else None

    @cached_property
    def shape(self) -> str:
        """Trials can share a stack only if this is the same."""
        stack = self.trainable.stack
        # Of a function nothing is known, so only its other seeds are taken to cost the same.
        common = stack.shape(self.config) if stack else self.spec.config | {"seed": None}
        return identity.digest([self.trainable.name, self.trainable.code, common])

    @cached_property
    def kind(self) -> tuple[int, ...]:
        stack = self.trainable.stack
        return stack.kind(self.config) if stack else ()

    @cached_property
    def route(self) -> list[Mark]:
        """Where its checkpoints go. Without prefixes they are under its own id, and serve no other trial."""
        stack, name, code = self.trainable.stack, self.trainable.name, self.trainable.code
        prefixes = stack.prefixes(self.config) if stack else []
        route = [Mark(identity.trial_id(name, code, [p.config], self.needs), p.until) for p in prefixes]
        end = sys.maxsize if self.steps is None else self.steps
        return route if route and route[-1].step >= end else [*route, Mark(self.id, end)]

    @cached_property
    def spec(self) -> Spec:
        return Spec(
            id=self.id,
            trainable=self.trainable.name,
            code=self.trainable.code,
            config=to_jsonable_python(self.config, by_alias=False),
            needs=self.needs,
            steps=self.steps,
            route=self.route,
            plateau=self.plateau or self.trainable.ask("plateau", self.config, None),
            facts=self.trainable.ask("describe", self.config, {}),
        )


@dataclass
class Resolver:
    """Collects the distinct trials, each after its needs."""

    space: SearchSpace
    store: Store
    trials: dict[str, PlannedTrial] = field(default_factory=dict)
    specs: dict[str, Spec] = field(default_factory=dict)  # also of stored trials that a need gives by id
    _trainables: dict[str, Trainable] = field(default_factory=dict)
    _known: dict[Hashable, PlannedTrial] = field(default_factory=dict)

    @cached_property
    def main(self) -> Trainable:
        return self._trainable(self.space.sections.trainable)

    def point(self, settings: Settings) -> PlannedTrial:
        try:
            return self._resolve(self.main, nested(settings), settings, 0)
        except InputError:
            raise
        except FieldError as error:
            raise blame(error.field, error.rule, settings, self.space.file) from None
        except Exception as error:
            raise InputError(f"{self.space.file}: the trainable raised {describe_error(error)}") from error

    def _trainable(self, reference: str) -> Trainable:
        if reference not in self._trainables:
            loaded = load(reference, self.space.file.parent, self.space.written["trainable"].where)
            same = (t for t in self._trainables.values() if (t.name, t.code) == (loaded.name, loaded.code))
            self._trainables[reference] = next(same, loaded)
        return self._trainables[reference]

    def _resolve(self, trainable: Trainable, values: Any, settings: Settings, depth: int) -> PlannedTrial:
        if depth > MOST_DEPTH:
            raise InputError(f"{self.space.file}: {trainable.name} needs itself, or needs go {depth} deep.")
        model = trainable.model
        config = validate(model, values, settings, self.space.file) if model else values
        pickled = pickle.dumps(config)
        wanted: dict[str, Need] = trainable.ask("needs", config, {})
        needs = {name: self._need(name, need, settings, depth + 1) for name, need in wanted.items()}
        found = Hashing()
        id = identity.trial_id(trainable.name, trainable.code, config, needs, found)
        if id not in self.trials:
            self.trials[id] = PlannedTrial(
                id, trainable, config, pickled, needs, found.inputs, self._plateau(trainable)
            )
            self.specs[id] = self.trials[id].spec
        return self.trials[id]

    def _need(self, name: str, need: Need, settings: Settings, depth: int) -> str:
        trainable = self._trainable(need.trainable)
        if need.trial is None:
            values = need.config if isinstance(need.config, BaseModel) else Config.nest(need.config)
            key = (trainable, identity.digest(values))
            if key not in self._known:
                self._known[key] = self._resolve(trainable, values, settings, depth)
            trial = self._known[key]
            if need.check:
                need.check(trial.spec.config)
            return trial.id
        if need.trial not in self.specs:
            self.specs[need.trial] = self._stored(name, need.trial, trainable)
        if need.check:
            need.check(self.specs[need.trial].config)
        return need.trial

    def _stored(self, name: str, id: str, trainable: Trainable) -> Spec:
        result = self.store.result(id) if id.isalnum() else None
        if result is None:
            raise FieldError(name, f"is not the whole id of a finished trial in {self.store.location}.")
        if result.status != "done":
            raise FieldError(name, f"is a trial that {result.status}.")
        if result.spec.trainable != trainable.name:
            raise FieldError(name, f"is a trial of {result.spec.trainable}, not of {trainable.name}.")
        return result.spec.model_copy(update={"plateau": self._plateau(trainable) or result.spec.plateau})

    def _plateau(self, trainable: Trainable) -> Plateau | None:
        return self.space.sections.plateau if trainable is self.main else None
