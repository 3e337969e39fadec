"""From a point's settings to a trial: its config validated, its needs found, and its id worked out."""

import os
import pickle
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from sweeper.contract.config import Config, FieldError, Hashing
from sweeper.contract.errors import InputError
from sweeper.contract.inputs import File
from sweeper.contract.need import Need
from sweeper.contract.plateau import Plateau
from sweeper.contract.steps import Steps
from sweeper.planning import identity, script
from sweeper.planning.trainable import Trainable, describe_error, load
from sweeper.planning.trials import PlannedTrial, Taken, TrialGraph, stored_plateau
from sweeper.space.axes import Settings
from sweeper.space.document import OLD_BOOLEANS, Word
from sweeper.space.load import SearchSpace
from sweeper.space.validation import blame, nested, validate
from sweeper.store.records import Spec
from sweeper.store.store import Store

MAX_DEPTH = 32
CHECKED_TRIALS = 1000  # the first so many have their specs made at once


@dataclass
class Resolver:
    """Adds the trials of one search space to a graph."""

    space: SearchSpace
    store: Store
    graph: TrialGraph = field(default_factory=TrialGraph)
    unhashed_files: dict[str, str] = field(default_factory=dict)  # that fields name, by field
    trainables: dict[str, Trainable] = field(default_factory=dict)  # those that are loaded, by reference
    _resolved_needs: dict[Hashable, PlannedTrial] = field(default_factory=dict)

    @cached_property
    def main(self) -> Trainable:
        """The search space's own trainable, or its command."""
        if self.space.sections.trainable:
            return self._trainable(self.space.sections.trainable)
        command = script.find(self.space)
        return Trainable("command", command.code, script=command)

    def add(self, settings: Settings, inherited: Mapping[str, Taken]) -> PlannedTrial:
        """Add a point's trial. An `inherited` need, from `needs:`, replaces the trainable's own of that name."""
        try:
            return self._resolve(self.main, nested(settings), settings, 0, inherited)
        except InputError:
            raise
        except FieldError as error:
            raise blame(error.field, error.rule, settings, self.space.file) from None
        except Exception as error:
            raise InputError(f"{self.space.file}: the trainable raised {describe_error(error)}") from error

    def check(self, settings: Settings, inherited: Mapping[str, Taken]) -> None:
        """Raise as `add` would, and add nothing."""
        scratch = replace(self, graph=TrialGraph(), _resolved_needs={})
        scratch.add(settings, {name: Taken(need.spec) for name, need in inherited.items()})

    def adopt(self, source: TrialGraph, id: str) -> None:
        """Add a trial of another search space, with its needs, and without the weights that that one keeps."""
        if id in self.graph:
            return
        if id not in source.trials:
            self.graph.add_stored_need(source[id])
            return
        trial = source.trials[id]
        for name, need in trial.needs.items():
            self.adopt(source, need)
            self._keep_taken_steps(name, Taken(self.graph[need], trial.taken.get(name)))
        self.graph.add(trial)

    def _trainable(self, reference: str) -> Trainable:
        """Load a trainable once, however its file is referred to."""
        if reference not in self.trainables:
            loaded = load(reference, self.space.file.parent, self.space.written["trainable"].where)
            same = (known for known in self.trainables.values() if known.key == loaded.key)
            self.trainables[reference] = next(same, loaded)
        return self.trainables[reference]

    def _resolve(
        self,
        trainable: Trainable,
        values: Any,
        settings: Settings,
        depth: int,
        inherited: Mapping[str, Taken],
    ) -> PlannedTrial:
        """Add a trial after its needs. `depth` is 0 for a point, 1 for its needs, and so on."""
        if depth > MAX_DEPTH:
            raise InputError(f"{self.space.file}: {trainable.name} needs itself, or needs go {depth} deep.")
        model = trainable.model
        config = validate(model, values, settings, self.space.file) if model else values
        is_untyped_point = not model and not depth
        if is_untyped_point and not trainable.script:
            _refuse_old_booleans(settings)
        pickled = pickle.dumps(config) if model and trainable.snapshot else None

        needs, taken = {}, {}
        for name, need in self._needs(trainable, config, settings, depth, inherited).items():
            needs[name] = need.spec.id
            if self._keep_taken_steps(name, need) and need.steps is not None:
                taken[name] = need.steps

        files = self._declared_files(trainable)
        if is_untyped_point:
            files |= self._named_files(settings)
        hashing = Hashing()
        id = identity.trial_id(
            trainable.name, trainable.code, config, needs, hashing, taken=taken, inputs=files
        )
        if id not in self.graph.trials:
            plateau = self._plateau(trainable)
            trial = PlannedTrial(id, trainable, config, pickled, needs, taken, files, hashing.inputs, plateau)
            self.graph.add(trial)
            if len(self.graph.trials) < CHECKED_TRIALS:
                # A mistake in the trainable's answers is then blamed on its point.
                trial.spec  # noqa: B018
        return self.graph.trials[id]

    def _needs(
        self,
        trainable: Trainable,
        config: Any,
        settings: Settings,
        depth: int,
        inherited: Mapping[str, Taken],
    ) -> dict[str, Taken]:
        declared: dict[str, Need] = trainable.ask("needs", config, {})
        needs = {
            name: inherited.get(name) or self._resolve_need(name, need, settings, depth + 1)
            for name, need in declared.items()
        }
        # A stack that names its needs takes no others.
        if inherited and not (trainable.stack and hasattr(trainable.module, "needs")):
            needs |= inherited
        for name, need in declared.items():
            if need.check:
                need.check(needs[name].spec.config)
        return needs

    def _resolve_need(self, name: str, need: Need, settings: Settings, depth: int) -> Taken:
        trainable = self._trainable(need.trainable)
        if need.trial is not None:
            if need.trial not in self.graph:
                self.graph.add_stored_need(self._stored_need(name, need.trial, trainable))
            return Taken(self.graph[need.trial], need.step)
        values = need.config if isinstance(need.config, BaseModel) else Config.nest(need.config)
        key = (trainable, identity.digest(values))
        if key not in self._resolved_needs:
            self._resolved_needs[key] = self._resolve(trainable, values, settings, depth, {})
        return Taken(self._resolved_needs[key].spec, need.step)

    def _stored_need(self, name: str, id: str, trainable: Trainable) -> Spec:
        result = self.store.result(id) if id.isalnum() else None
        if result is None:
            raise FieldError(name, f"is not the whole id of a finished trial in {self.store.location}.")
        if result.status != "done":
            raise FieldError(name, f"is a trial that {result.status}.")
        if result.spec.trainable != trainable.name:
            raise FieldError(name, f"is a trial of {result.spec.trainable}, not of {trainable.name}.")
        if plateau := self._plateau(trainable):
            return result.spec.model_copy(update={"plateau": stored_plateau(plateau)})
        return result.spec

    def _keep_taken_steps(self, name: str, need: Taken) -> bool:
        """Have a need keep the weights that are taken of it. It returns False if only its outputs are."""
        spec, steps = need
        if steps is None or steps == spec.steps:
            return False
        if isinstance(steps, int) and spec.steps is not None and steps > spec.steps:
            raise FieldError(name, f"is taken at step {steps:,}, and trains for only {spec.steps:,}.")
        if spec.id in self.graph.trials:
            self.graph.keep(spec.id, Steps(at=(steps,)) if isinstance(steps, int) else steps)
        elif isinstance(steps, int) and not self.store.weights(spec, steps):
            raise FieldError(name, f"is a trial whose weights at step {steps:,} were not kept.")
        return True

    def _declared_files(self, trainable: Trainable) -> dict[str, File]:
        """The files of its command, and the search space's `inputs:`, which any of the user's trainables may read."""
        files = dict(trainable.script.files) if trainable.script else {}
        if trainable.snapshot or trainable is self.main:
            files |= self.space.sections.inputs
        return files

    def _named_files(self, settings: Settings) -> dict[str, File]:
        """The files of settings that a config without types names. Any other file that it names may be an output."""
        folder = self.main.script.folder if self.main.script else Path()
        files = {}
        for name, node in settings.items():
            if not (isinstance(node.value, str) and "." in node.value):
                continue
            path = folder / node.value
            if not os.path.isfile(path):  # noqa: PTH113 (which is false for a text too long to be a path)
                continue
            inputs = self.space.sections.inputs.values()
            if path.suffix in script.SETTINGS:
                files[node.value] = File.model_validate(path)
            elif not any(path.resolve().is_relative_to(file.path) for file in inputs):
                self.unhashed_files[name] = node.value
        return files

    def _plateau(self, trainable: Trainable) -> Plateau | None:
        return self.space.sections.plateau if trainable is self.main else None


def _refuse_old_booleans(settings: Settings) -> None:
    """Raise for a value such as `no`, since no type says whether text or a boolean is meant."""
    for name, node in settings.items():
        if isinstance(node.value, Word):
            meant = str(OLD_BOOLEANS[node.value.lower()]).lower()
            raise FieldError(name, f"YAML reads as text. Write {meant}, or put it in quotes.")
