"""All that is decided before training starts, on any hardware."""

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from sweeper.contract.inputs import File, Input
from sweeper.planning import checks, report
from sweeper.planning.planner import Planner
from sweeper.planning.savings import Savings, steps_asked, steps_left
from sweeper.planning.sharing import members_for, share_steps
from sweeper.planning.snapshot import Snapshot
from sweeper.planning.trainable import Trainable
from sweeper.planning.trials import PlannedTrial, TrialGraph
from sweeper.scheduler.members import Member
from sweeper.search.sampler import Sampler
from sweeper.space import resolved
from sweeper.space.load import SearchSpace
from sweeper.store.records import Sweep, SweepPoint
from sweeper.store.settings import ReportSettings, SearchSettings
from sweeper.store.store import Store


@dataclass(frozen=True)
class Plan:
    """A sweep as it stands when a run begins. A search then adds to `graph`, and changes nothing else here."""

    space: SearchSpace
    store: Store
    planner: Planner
    trials: Mapping[str, PlannedTrial]  # each after its needs
    stored: Set[str]  # those that have finished, or that this sweep has stopped
    members: Sequence[Member]  # the work that is left
    trainables: Sequence[Trainable]
    origins: Mapping[str, Path]  # the files that declare a version
    functions: Mapping[str, Callable[..., Any]]  # of the report, by value
    snapshots: Sequence[Snapshot]  # all the user's code

    @property
    def graph(self) -> TrialGraph:
        return self.planner.graph

    @property
    def sampler(self) -> Sampler:
        return self.planner.sampler

    @property
    def trainable(self) -> Trainable:
        return self.planner.resolver.main

    @property
    def points(self) -> list[SweepPoint]:
        return self.planner.first_points

    @property
    def unproposed_points(self) -> int:
        """The number of points that the search has still to propose, with their repeats."""
        return self.sampler.left * len(self.planner.first_proposals[0])

    @cached_property
    def files(self) -> list[File]:
        """Every data file that a trial reads."""
        inputs = (data for trial in self.trials.values() for data in trial.inputs)
        return list({file.path: file for data in inputs for file in data.files()}.values())

    @cached_property
    def downloads(self) -> list[Input]:
        """The data that must be fetched before training."""
        inputs = (data for member in self.members for data in self.trials[member.trial].inputs)
        return list({str(wanted): data for data in inputs if (wanted := data.wanted())}.values())

    @cached_property
    def provisional(self) -> set[str]:
        """The trials whose ids are placeholders until their inputs are fetched, or their script is there."""
        provisional: set[str] = set()
        for trial in self.trials.values():
            lacks_script = trial.trainable.script and trial.trainable.script.missing
            lacks_data = not all(data.fingerprint() for data in trial.inputs)
            if lacks_script or lacks_data or not provisional.isdisjoint(trial.needs.values()):
                provisional.add(trial.id)
        return provisional

    @cached_property
    def savings(self) -> Savings:
        return Savings.of([point.trial for point in self.points], self.trials, self.members)

    @cached_property
    def sweep(self) -> Sweep:
        """The sweep's record for the store, with its first points."""
        return self.sweep_with(self.points)

    def sweep_with(self, points: list[SweepPoint], ended: str = "") -> Sweep:
        """The sweep's record with these points. `ended` says why its search has ended early."""
        sections = self.space.sections
        ids = [point.trial for point in points]
        return Sweep(
            name=self.space.name,
            description=sections.description.strip(),
            headline=list(getattr(self.trainable.module, "headline", ())),
            points=points,
            trials=self.graph.with_needs(ids),
            report=ReportSettings.convert(sections.report),
            search=SearchSettings.convert(sections.search),
            stop=sections.stop_rules,
            stop_key=self.planner.stop_key,
            ended=ended,
            unproposed=self.sampler.left,
            steps_asked=steps_asked(ids, self.graph.trials),
            steps_distinct=steps_left(share_steps(list(self.graph.trials.values()), {})),
            **self._provenance,
        )

    @cached_property
    def _provenance(self) -> dict[str, Any]:
        return {
            "resolved": resolved.as_yaml(self.space),
            "commit": resolved.commit(self.space),
            "code": {trainable.code: trainable.file_digests() for trainable in self.trainables},
        }


def make_plan(space: SearchSpace, store: Store, trainable: Trainable | None = None) -> Plan:
    """Plan a sweep. Its trainable is read from the disk, unless it is given as it was loaded earlier."""
    planner = Planner(space, store, trainable)
    trials = dict(planner.graph.trials)
    trainables = list({trial.trainable for trial in trials.values()})
    origins = checks.origins(space, trainables, store)
    functions, function_snapshots = report.functions(space)
    snapshots = [snapshot for snapshot in function_snapshots if snapshot]
    snapshots += [snapshot for trainable in trainables for snapshot in trainable.snapshots]
    stored = stored_trials(planner, store)
    members = members_for(list(trials.values()), planner.graph, stored, store)
    return Plan(space, store, planner, trials, stored, members, trainables, origins, functions, snapshots)


def stored_trials(planner: Planner, store: Store) -> set[str]:
    """The graph's trials that have finished, or that this sweep has stopped. A need counts only once finished."""
    ended = store.finished()
    if planner.stop_key and (stopped := store.stops(planner.stop_key).trials()):
        needed = {need for trial in planner.graph.trials.values() for need in trial.needs.values()}
        ended |= stopped - needed
    return {id for id in ended if id in planner.graph}
