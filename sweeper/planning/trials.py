"""From points to trials: each config validated, its needs found, and its id worked out."""

import os
import pickle
import sys
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from sweeper.contract.config import Config, FieldError, Hashing
from sweeper.contract.errors import InputError
from sweeper.contract.inputs import File, Input
from sweeper.contract.need import Need
from sweeper.contract.plateau import Plateau
from sweeper.contract.steps import Steps
from sweeper.planning import identity, script
from sweeper.planning.trainable import Trainable, describe_error, load
from sweeper.space.axes import Settings
from sweeper.space.document import OLD_BOOLEANS, Word
from sweeper.space.load import SearchSpace
from sweeper.space.validation import blame, nested, validate
from sweeper.store.records import CheckpointId, Spec
from sweeper.store.settings import PlateauRule, StepSet
from sweeper.store.store import Store

HERE = Path()
MAX_DEPTH, FIRST_TRIALS = 32, 1000


class Taken(NamedTuple):
    """A need: its final outputs, its weights at one step, or those at every kept step."""

    spec: Spec
    steps: int | Steps | None = None


@dataclass(eq=False)
class PlannedTrial:
    id: str
    trainable: Trainable
    config: Any
    pickled: bytes | None  # a user's class may later be imported anew, and then no longer pickles
    needs: dict[str, str]
    taken: dict[str, int | Steps]
    files: dict[str, File]  # the search space's `inputs:`
    inputs: list[Input]  # those, and all in its config
    plateau: Plateau | None  # the search space's, which replaces the trainable's
    keep: set[Steps] = field(default_factory=set)  # what this sweep wants of its history

    @property
    def pickled_config(self) -> bytes:
        return self.pickled or pickle.dumps(self.config)

    @cached_property
    def steps(self) -> int | None:
        stack = self.trainable.stack
        return stack.steps(self.config) if stack else None

    @cached_property
    def shape(self) -> str:
        """Trials can share a stack only if this is the same."""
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
        """Where its checkpoints go. Without prefixes they are under its own id, and serve no other trial."""
        stack, name, code = self.trainable.stack, self.trainable.name, self.trainable.code
        route = [
            CheckpointId(
                identity.trial_id(name, code, [config], self.needs, taken=self.taken, inputs=self.files),
                until,
            )
            for until, config in (stack.prefixes(self.config) if stack else [])
        ]
        end = sys.maxsize if self.steps is None else self.steps
        return route if route and route[-1].step >= end else [*route, CheckpointId(self.id, end)]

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
            plateau=_stored(self.plateau or self.trainable.ask("plateau", self.config, None)),
            other_plateaus={
                name: _stored(rule)
                for name, rule in self.trainable.ask("other_plateaus", self.config, {}).items()
            },
            facts=self.trainable.ask("describe", self.config, {}),
            taken={n: StepSet.convert(s) if isinstance(s, Steps) else s for n, s in self.taken.items()},
            data={file.url or file.path.name: file.sha256 for data in self.inputs for file in data.files()},
        )


def _stored(rule: Any) -> Any:
    return rule and PlateauRule.convert(Plateau.model_validate(rule))


@dataclass
class _Specs(Mapping[str, Spec]):
    """Each is worked out when it is first read, which a large plan mostly never does."""

    trials: dict[str, PlannedTrial]
    given: dict[str, Spec]

    def __getitem__(self, id: str) -> Spec:
        return self.trials[id].spec if id in self.trials else self.given[id]

    def __contains__(self, id: object) -> bool:
        return id in self.trials or id in self.given

    def __iter__(self) -> Iterator[str]:
        return iter(self.given | self.trials)

    def __len__(self) -> int:
        return len(self.given | self.trials)


@dataclass
class Resolver:
    """Collects the distinct trials, each after its needs."""

    space: SearchSpace
    store: Store
    trials: dict[str, PlannedTrial] = field(default_factory=dict)
    given: dict[str, Spec] = field(default_factory=dict)  # stored trials that a need gives by id
    unhashed: dict[str, str] = field(default_factory=dict)  # files that fields name, by field
    _trainables: dict[str, Trainable] = field(default_factory=dict)
    _known: dict[Hashable, PlannedTrial] = field(default_factory=dict)

    @cached_property
    def specs(self) -> Mapping[str, Spec]:
        return _Specs(self.trials, self.given)

    @cached_property
    def main(self) -> Trainable:
        return self._trainable(self.space.sections.trainable or "")

    def point(self, settings: Settings, given: Mapping[str, Taken]) -> PlannedTrial:
        """`given` are the search space's needs. One replaces the trainable's own of that name."""
        try:
            return self._resolve(self.main, nested(settings), settings, 0, given)
        except InputError:
            raise
        except FieldError as error:
            raise blame(error.field, error.rule, settings, self.space.file) from None
        except Exception as error:
            raise InputError(f"{self.space.file}: the trainable raised {describe_error(error)}") from error

    def probe(self, settings: Settings, given: Mapping[str, Taken]) -> None:
        """Raise as `point` would, and collect nothing."""
        replace(self, trials={}, given={}, _known={}).point(
            settings, {n: Taken(t.spec) for n, t in given.items()}
        )

    def adopt(self, source: "Resolver", id: str) -> None:
        """Take over a trial of another search space, with its needs, and without what that one keeps."""
        if id not in self.specs:
            if trial := source.trials.get(id):
                for name, need in trial.needs.items():
                    self.adopt(source, need)
                    self._keep(name, Taken(self.specs[need], trial.taken.get(name)))
                self.trials[id] = trial
                trial.keep = set()
            else:
                self.given[id] = source.given[id]

    def _trainable(self, reference: str) -> Trainable:
        """With no reference, the search space's command."""
        if not reference and reference not in self._trainables:
            found = script.find(self.space)
            self._trainables[reference] = Trainable("command", found.code, None, found)
        if reference not in self._trainables:
            loaded = load(reference, self.space.file.parent, self.space.written["trainable"].where)
            same = (t for t in self._trainables.values() if (t.name, t.code) == (loaded.name, loaded.code))
            self._trainables[reference] = next(same, loaded)
        return self._trainables[reference]

    def _resolve(
        self, trainable: Trainable, values: Any, settings: Settings, depth: int, given: Mapping[str, Taken]
    ) -> PlannedTrial:
        if depth > MAX_DEPTH:
            raise InputError(f"{self.space.file}: {trainable.name} needs itself, or needs go {depth} deep.")
        model = trainable.model
        config = validate(model, values, settings, self.space.file) if model else values
        for name, node in settings.items() if not (model or trainable.script or depth) else ():
            if isinstance(node.value, Word):
                meant = str(OLD_BOOLEANS[node.value.lower()]).lower()
                raise FieldError(name, f"YAML reads as text. Write {meant}, or put it in quotes.")
        pickled = pickle.dumps(config) if model and trainable.snapshot else None
        wanted: dict[str, Need] = trainable.ask("needs", config, {})
        found = {n: given.get(n) or self._need(n, need, settings, depth + 1) for n, need in wanted.items()}
        # A stack that names its needs takes no others.
        if given and not (trainable.stack and hasattr(trainable.module, "needs")):
            found |= given
        for name, need in wanted.items():
            if need.check:
                need.check(found[name].spec.config)
        needs = {name: need.spec.id for name, need in found.items()}
        taken = {name: steps for name, need in found.items() if (steps := self._keep(name, need)) is not None}
        files, hashing = self._files(trainable) | ({} if model or depth else self._named(settings)), Hashing()
        id = identity.trial_id(
            trainable.name, trainable.code, config, needs, hashing, taken=taken, inputs=files
        )
        if id not in self.trials:
            plateau = self._plateau(trainable)
            self.trials[id] = PlannedTrial(
                id, trainable, config, pickled, needs, taken, files, hashing.inputs, plateau
            )
            # The first specs are made now, so that a mistake in the trainable's answers is blamed on its point.
            if len(self.trials) < FIRST_TRIALS:
                self.trials[id].spec  # noqa: B018
        return self.trials[id]

    def _files(self, trainable: Trainable) -> dict[str, File]:
        """Any trainable of the user's may read them."""
        own = trainable is self.main or trainable.snapshot
        return (trainable.script.files if trainable.script else {}) | (
            self.space.sections.inputs if own else {}
        )

    def _named(self, settings: Settings) -> dict[str, File]:
        """Files that a config without types names. One of settings is surely read. Any other may be an output."""
        found, folder = {}, self.main.script.folder if self.main.script else HERE
        for name, node in settings.items():
            if isinstance(text := node.value, str) and "." in text and os.path.isfile(path := folder / text):  # noqa: PTH113
                if path.suffix in script.SETTINGS:
                    found[text] = File.model_validate(path)
                elif not any(
                    path.resolve().is_relative_to(file.path) for file in self.space.sections.inputs.values()
                ):
                    self.unhashed[name] = text
        return found

    def _need(self, name: str, need: Need, settings: Settings, depth: int) -> Taken:
        trainable = self._trainable(need.trainable)
        if need.trial is None:
            values = need.config if isinstance(need.config, BaseModel) else Config.nest(need.config)
            key = (trainable, identity.digest(values))
            if key not in self._known:
                self._known[key] = self._resolve(trainable, values, settings, depth, {})
            return Taken(self._known[key].spec, need.step)
        if need.trial not in self.specs:
            self.given[need.trial] = self._stored(name, need.trial, trainable)
        return Taken(self.specs[need.trial], need.step)

    def _keep(self, name: str, need: Taken) -> int | Steps | None:
        """Have the need keep the weights that are taken. Those at its last step are its outputs."""
        spec, steps = need
        if steps is None or steps == spec.steps:
            return None
        if isinstance(steps, int) and spec.steps is not None and steps > spec.steps:
            raise FieldError(name, f"is taken at step {steps:,}, and trains for only {spec.steps:,}.")
        if spec.id in self.trials:
            self.trials[spec.id].keep.add(Steps(at=(steps,)) if isinstance(steps, int) else steps)
        elif isinstance(steps, int) and not self.store.weights(spec, steps):
            raise FieldError(name, f"is a trial whose weights at step {steps:,} were not kept.")
        return steps

    def _stored(self, name: str, id: str, trainable: Trainable) -> Spec:
        result = self.store.result(id) if id.isalnum() else None
        if result is None:
            raise FieldError(name, f"is not the whole id of a finished trial in {self.store.location}.")
        if result.status != "done":
            raise FieldError(name, f"is a trial that {result.status}.")
        if result.spec.trainable != trainable.name:
            raise FieldError(name, f"is a trial of {result.spec.trainable}, not of {trainable.name}.")
        return result.spec.model_copy(
            update={"plateau": _stored(self._plateau(trainable)) or result.spec.plateau}
        )

    def _plateau(self, trainable: Trainable) -> Plateau | None:
        return self.space.sections.plateau if trainable is self.main else None
