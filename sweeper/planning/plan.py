"""All that is decided before training starts. A search adds to it as it proposes points."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from sweeper.contract.errors import InputError
from sweeper.contract.inputs import File, Input
from sweeper.contract.steps import MOST_KEPT
from sweeper.planning import history, report, slots, sources
from sweeper.planning.identity import digest
from sweeper.planning.packing import PlannedStack, pack, repack, size
from sweeper.planning.savings import Savings, steps_left
from sweeper.planning.sharing import Member, share
from sweeper.planning.sources import Start
from sweeper.planning.trials import PlannedTrial, Resolver
from sweeper.search.proposals import Proposal, Proposals
from sweeper.space import resolved
from sweeper.space.axes import Settings
from sweeper.space.document import Node
from sweeper.space.load import SearchSpace
from sweeper.space.validation import field_names, nested
from sweeper.store.records import Grouping, Spec, Sweep, SweepPoint
from sweeper.store.store import Store


class Plan:
    def __init__(self, space: SearchSpace, store: Store) -> None:
        self.space, self.store, self.resolver = space, store, Resolver(space, store)
        self.trials: dict[str, PlannedTrial] = self.resolver.trials  # each after its needs
        self.specs: Mapping[str, Spec] = self.resolver.specs
        self.script, self.stop, self.ended = self.resolver.main.script, space.sections.stopping, ""
        self._sources = {need: Plan(source, store) for need, source in space.sources.items()}
        self._fields = set(field_names(model, "")) if (model := self.resolver.main.model) else set()
        found = {need: (source.points, source.specs) for need, source in self._sources.items()}
        self._starts = sources.inherit(space, found, self._fields)
        search = space.sections.search
        study = [self.resolver.main.code, space.sections.inputs, nested(space.space.fixed)]
        self.stop_key = digest([space.name, study, self.stop, space.sections.plateau]) if self.stop else None
        settings = search.model_dump(include={"method", "seed", "metric", "goal"})
        self.search_key = digest([study, settings, resolved.searched_axes(space)])
        self.search = Proposals(space.space, search, store.searched(self.search_key))
        self.proposals: list[list[SweepPoint]] = []  # each a point with its repeats
        self._add(self.search.first())
        self._check()
        self.origins = self._origins()
        report.check_axes(space, self.specs.values())
        self.functions, snapshots = report.functions(space)
        for trainable in {trial.trainable for trial in self.trials.values()}:
            snapshots += trainable.snapshots
        self.snapshots = [snapshot for snapshot in snapshots if snapshot]

    def _check(self) -> None:
        """Refuse, or note, what the file asks for to no effect."""
        own, keep = (
            [self.trials[id] for id in {point.trial for point in self.points}],
            self.space.sections.keep,
        )
        for need in self._sources.keys() - {name for trial in own for name in trial.needs}:
            rule = f"is not a need that {self.resolver.main.name} asks for at any point."
            rule += " A donor is `donor`, and needs a transfer.depth."
            raise self.space.blame(f"needs.{need}", rule, quiet=True)
        if keep and keep.at and all(trial.steps and trial.steps < keep.at[-1] for trial in own):
            self.space.notes.append(f"keep.at has step {keep.at[-1]:,}, and no trial is that long.")
        for name, path in self.resolver.unhashed.items():
            self.space.notes.append(
                f"{name} names {path}, whose content is not in the id. If it is read, list it under `inputs:`."
            )

    def _add(self, proposals: Iterable[Proposal]) -> None:
        for group in proposals:
            joined = [(point.settings, Start(point.params, {})) for point in group]
            if self._sources:
                joined = [(own, both) for own, start in joined for both in self._starts.joined(start)]
            if self._sources and (
                lone := [p for p in group if not any(own is p.settings for own, _ in joined)]
            ):
                raise self.space.blame(
                    "needs",
                    f"has no point that goes with {lone[0].params}. Add it there, or under `set`.",
                    quiet=True,
                )
            self.proposals.append(
                [SweepPoint(params=s.params, trial=self._resolve(own, s).id) for own, s in joined]
            )
        self.changed()

    def _resolve(self, settings: Settings, start: Start) -> PlannedTrial:
        for need, taken in start.needs.items():
            self.resolver.adopt(self._sources[need].resolver, taken.spec.id)
        if start.needs:
            seeds = (name for name in start.params if name in self._fields and name not in settings)
            settings = settings | {name: Node(start.params[name], str(self.space.file)) for name in seeds}
        trial, keep = self.resolver.point(settings, start.needs), self.space.sections.keep
        if keep and keep.log and trial.steps is None:
            raise self.space.blame(
                "keep.log", "needs the run's length, and a function's is not known. Use every or at."
            )
        if keep and keep.every and (trial.steps or 0) // keep.every > MOST_KEPT:
            raise self.space.blame(
                "keep.every", f"keeps over {MOST_KEPT:,} steps of a trial, the most there may be."
            )
        if self.stop and self.stop.flops and not (trial.steps and "flops" in trial.spec.facts):
            raise self.space.blame(
                "stop.flops", "needs a stacked trainable whose `describe` gives its flops."
            )
        if self.stop and self.stop.after_plateau is not None and not trial.spec.plateau:
            raise self.space.blame("stop.after_plateau", "needs a `plateau:` section.")
        trial.keep |= {keep} if keep else set()
        return trial

    def refusal(self, proposal: Proposal) -> InputError | None:
        """Why a proposal can't be trained, if so."""
        try:
            for point in proposal:
                self.resolver.probe(point.settings, self._starts.all[0].needs)
        except InputError as error:
            return error
        return None

    def extend(self, proposals: Iterable[Proposal]) -> list[PlannedStack]:
        """Add points to a plan that is under way. It returns the stacks that they add."""
        members, stacks, known = self.members, self.stacks, len(self.trials)
        self._add(proposals)
        added = self._members(list(islice(self.trials.values(), known, None)))
        members += added
        stacks += (new := pack(added, self.slots, self._holds))
        return new

    def drop(self, kept: set[str], reason: str) -> None:
        """End the search, with only the proposals that have one of these trials."""
        self.proposals = [group for group in self.proposals if any(point.trial in kept for point in group)]
        self.ended, self.search.exhausted = reason, True
        self.changed()

    def changed(self) -> None:
        for name in ("points", "stored", "sweep", "savings"):
            vars(self).pop(name, None)

    def _origins(self) -> dict[str, Path]:
        """Refuse a `train.py` at version 1 if the store has the trials of another such file."""
        trainables = {trial.trainable for trial in self.trials.values()}
        origins = {digest([t.name, t.code]): t.versioned_file for t in trainables if t.versioned_file}
        for key, file in origins.items():
            other = self.store.origin(key)
            if other and other.is_file() and other.read_bytes() != file.read_bytes():
                raise self.space.written.get("trainable", self.space.written["name"]).error(
                    f"{file} has the name and the version of {other}, whose trials are in this store."
                    ' Give it a version of its own, such as "my-study 1".'
                )
        return origins

    @cached_property
    def points(self) -> list[SweepPoint]:
        return [point for group in self.proposals for point in group]

    @cached_property
    def stored(self) -> set[str]:
        """Those that have finished, or that this sweep has stopped."""
        stopped = self.store.stops(self.stop_key).trials() if self.stop_key else set()
        needed = {id for trial in self.trials.values() for id in trial.needs.values()} if stopped else set()
        return {id for id in self.store.finished() | (stopped - needed) if id in self.specs}

    @cached_property
    def slots(self) -> slots.Slots:
        """This machine's, unless a cluster's are put here first."""
        return slots.local(self.space)

    @cached_property
    def members(self) -> list[Member]:
        return self._members(list(self.trials.values()))

    def _members(self, trials: list[PlannedTrial]) -> list[Member]:
        missing = [trial for trial in trials if trial.id not in self.stored]
        members = {m.trial.id: m for m in (share(missing, self.store.checkpoints.steps()) if missing else [])}
        for trial in trials:
            result = self.store.result(trial.id) if trial.keep and trial.id in self.stored else None
            if (
                result
                and result.status == "done"
                and (left := history.route(self.store, trial.spec, trial.keep, result))
            ):
                steps = sum((stretch.until or 0) - stretch.start for stretch in left)
                members[trial.id] = Member(trial, (trial.steps or steps) - steps, replay=True)
        return [members[trial.id] for trial in trials if trial.id in members]

    @cached_property
    def stacks(self) -> list[PlannedStack]:
        if not self.members:
            return []
        earlier = self.store.sweeps.note(Grouping, self.space.name)
        same = earlier and earlier.slots == digest(vars(self.slots)) and repack(self.members, earlier.stacks)
        return same or pack(self.members, self.slots, self._holds)

    @property
    def grouping(self) -> Grouping:
        stacks = [
            [m.trial.id for m in stack.members if m.trial.id not in self.stored] for stack in self.stacks
        ]
        return Grouping(slots=digest(vars(self.slots)), stacks=list(filter(None, stacks)))

    def _holds(self, shape: str) -> int | None:
        """The members that a slot's memory was measured to hold, in an earlier run."""
        speed = self.store.speed(self.slots.key(shape))
        return speed.most_members if speed else None

    def stack_size(self, trial: PlannedTrial) -> int:
        return size(trial, self.slots, self._holds)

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
        """The trials whose ids are placeholders until their inputs are fetched, or their script is there."""
        unknown: set[str] = set()
        for id, trial in self.trials.items():
            absent = trial.trainable.script and trial.trainable.script.missing
            if (
                absent
                or unknown & set(trial.needs.values())
                or not all(data.fingerprint() for data in trial.inputs)
            ):
                unknown.add(id)
        return unknown

    @cached_property
    def savings(self) -> Savings:
        return Savings.of([point.trial for point in self.points], self.trials, self.members)

    @cached_property
    def _provenance(self) -> dict[str, Any]:
        code = {
            trainable.code: {
                snapshot.sources[name].path.name if "." not in name else name: found
                for snapshot in trainable.snapshots
                for name, found in snapshot.digests().items()
            }
            for trainable in {trial.trainable for trial in self.trials.values()}
        }
        return {"resolved": resolved.as_yaml(self.space), "commit": resolved.commit(self.space), "code": code}

    @cached_property
    def sweep(self) -> Sweep:
        sections, wanted = self.space.sections, {point.trial for point in self.points}
        for id in reversed(self.trials):
            if id in wanted:
                wanted.update(self.trials[id].needs.values())
        return Sweep(
            name=self.space.name,
            description=sections.description.strip(),
            headline=list(getattr(self.resolver.main.module, "headline", ())),
            points=self.points,
            trials={id: self.specs[id] for id in self.specs if id in wanted},
            report=sections.report,
            search=sections.search,
            stop=self.stop,
            stop_key=self.stop_key,
            ended=self.ended,
            unproposed=self.search.left,
            steps_asked=self.savings.asked,
            steps_distinct=steps_left(share(list(self.trials.values()), {})),
            **self._provenance,
        )
