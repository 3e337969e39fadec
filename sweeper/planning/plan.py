"""All that is decided before training starts. A search adds to it as it proposes points."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from itertools import islice
from typing import Any

from sweeper.contract.errors import InputError
from sweeper.contract.inputs import File, Input
from sweeper.planning import checks, history, report, slots, sources
from sweeper.planning.gpu_shares import GpuShares
from sweeper.planning.identity import digest
from sweeper.planning.packing import PlannedStack, pack, repack, size
from sweeper.planning.savings import Savings, steps_left
from sweeper.planning.sharing import Member, share
from sweeper.planning.sources import Start
from sweeper.planning.trials import PlannedTrial, Resolver
from sweeper.search.sampler import Proposal, Sampler
from sweeper.space import resolved
from sweeper.space.document import Node
from sweeper.space.load import SearchSpace
from sweeper.space.points import Point
from sweeper.space.validation import field_names, nested
from sweeper.store.records import GpuMemory, Grouping, Spec, Sweep, SweepPoint
from sweeper.store.settings import ReportSettings, SearchSettings
from sweeper.store.store import Store


class Plan:
    def __init__(self, space: SearchSpace, store: Store) -> None:
        self.space, self.store, self.resolver = space, store, Resolver(space, store)
        self.trials: dict[str, PlannedTrial] = self.resolver.trials  # each after its needs
        self.specs: Mapping[str, Spec] = self.resolver.specs
        self.script, self.stop, self.ended = self.resolver.main.script, space.sections.stop_rules, ""
        self._sources = {need: Plan(source, store) for need, source in space.sources.items()}
        self._fields = set(field_names(model, "")) if (model := self.resolver.main.model) else set()
        found = {need: (source.points, source.specs) for need, source in self._sources.items()}
        self._starts = sources.inherit(space, found, self._fields)
        search = space.sections.search
        study = [self.resolver.main.code, space.sections.inputs, nested(space.space.fixed)]
        self.stop_key = digest([space.name, study, self.stop, space.sections.plateau]) if self.stop else None
        settings = search.model_dump(include={"method", "seed", "metric", "goal"})
        # The axes count in their order, as a draw is a place among an axis's values.
        self.search_key = digest([study, settings, repr(resolved.searched_axes(space))])
        self.search = Sampler(space.space, search, store.search_state(self.search_key))
        self.proposals: list[list[SweepPoint]] = []  # each a point with its repeats
        self._resumed: tuple[Grouping, int] | None = None  # and how many of its stacks are left
        self._add(self.search.first())
        own = [self.trials[id] for id in {point.trial for point in self.points}]
        checks.check_needs(space, own)
        report.check_axes(space, self.specs.values())
        self.notes = [*space.notes, *checks.notes(self.resolver, own)]
        self._trainables = list({trial.trainable for trial in self.trials.values()})
        self.origins = checks.origins(space, self._trainables, store)
        self.functions, snapshots = report.functions(space)
        self.snapshots = [*filter(None, snapshots), *(own for t in self._trainables for own in t.snapshots)]

    def _add(self, proposals: Iterable[Proposal]) -> None:
        for group in proposals:
            self.proposals.append([own for point in group for own in self._points(point)])
        self._changed()

    def _points(self, point: Point) -> Iterator[SweepPoint]:
        """Itself, or with `needs:` one for each of their points that goes with it."""
        start = Start(point.params, {})
        if not (starts := list(self._starts.joined(start)) if self._sources else [start]):
            rule = f"has no point that goes with {point.params}. Add it there, or under `set`."
            raise self.space.blame("needs", rule, quiet=True)
        for params, needs in starts:
            for need, taken in needs.items():
                self.resolver.adopt(self._sources[need].resolver, taken.spec.id)
            seeds = (
                (name for name in params if name in self._fields and name not in point.settings)
                if needs
                else ()
            )
            settings = point.settings | {name: Node(params[name], str(self.space.file)) for name in seeds}
            checks.check_trial(self.space, trial := self.resolver.point(settings, needs))
            trial.keep.update(filter(None, [self.space.sections.keep]))
            yield SweepPoint(params=params, trial=trial.id)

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
        self._changed()

    def _changed(self) -> None:
        for name in ("points", "stored", "sweep", "savings"):
            vars(self).pop(name, None)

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
        earlier = self.store.sweeps.find(Grouping, self.space.name)
        if (
            earlier
            and earlier.slots == self.slots.fingerprint
            and (same := repack(self.members, earlier.stacks))
        ):
            self._resumed = earlier, len(same)
            return same
        return pack(self.members, self.slots, self._holds)

    @property
    def grouping(self) -> Grouping:
        """With the stacks of the run that this one resumes."""
        stacks, (earlier, resumed) = self.stacks, self._resumed or (Grouping(slots="", stacks=[]), 0)
        forks = {m.trial.id: (m.fork, m.leader) for m in self.members if m.fork and m.leader}
        ids = [[member.trial.id for member in stack.members] for stack in stacks[resumed:]]
        return Grouping(
            slots=self.slots.fingerprint, stacks=earlier.stacks + ids, forks=forks | earlier.forks
        )

    @cached_property
    def gpu_shares(self) -> GpuShares:
        jobs = Counter(stack.trainable for stack in self.stacks)
        if self.search.left:  # each point to come may bring needs of its own
            for trainable in self._trainables:
                jobs[trainable.key] += self.search.left * len(self.proposals[0])
        return GpuShares(self.slots, jobs, timed=bool(self.stop and self.stop.seconds))

    def gpu_memory(self, trainable: str) -> GpuMemory | None:
        """What a job of this trainable needed when the sweep last ran on such a slot."""
        return self.store.gpu_memory(self.slots.key(trainable, self.space.name))

    def save_gpu_memory(self, trainable: str, memory: GpuMemory) -> None:
        self.store.save_gpu_memory(self.slots.key(trainable, self.space.name), memory)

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
            for trainable in self._trainables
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
            report=ReportSettings.convert(sections.report),
            search=SearchSettings.convert(sections.search),
            stop=self.stop,
            stop_key=self.stop_key,
            ended=self.ended,
            unproposed=self.search.left,
            steps_asked=self.savings.asked,
            steps_distinct=steps_left(share(list(self.trials.values()), {})),
            **self._provenance,
        )
