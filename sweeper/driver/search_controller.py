"""A search as it runs: hearing scores, proposing more points, and knowing when to end."""

import math
import time
from collections.abc import Callable, Iterable, Set
from pathlib import Path
from tempfile import TemporaryDirectory

from sweeper.analysis import functions, scores
from sweeper.analysis.results import Results
from sweeper.contract.errors import suggest
from sweeper.contract.trial import Trial
from sweeper.planning.packing import pack
from sweeper.planning.placement import Placement, stack_size, stack_sizes, with_stacks
from sweeper.planning.plan import Plan, stored_trials
from sweeper.planning.sharing import members_for
from sweeper.scheduler.events import StacksAdded
from sweeper.search.sampler import Proposal
from sweeper.search.stopping import EarlyStopper, cut, decide_stops
from sweeper.store.records import Grouping, Sweep


class SearchController:
    """Holds the sweep's points as they are now, and keeps the store's record of them up to date."""

    def __init__(
        self,
        plan: Plan,
        placement: Placement | None,
        warn: Callable[[str], None],
        on_new_points: Callable[[Sweep], None],
    ) -> None:
        """A sweep that has nothing left to train or to propose needs no placement."""
        self.sweep = plan.sweep
        self.grouping = placement.grouping if placement else Grouping(slots="", stacks=[])
        self._plan = plan
        self._placement = placement
        self._warn = warn
        self._on_new_points = on_new_points
        self._settings = plan.space.sections.search
        self._goals = dict(zip(self._settings.metric, self._settings.goals, strict=False))
        self._began = time.monotonic()

        self._proposals = list(plan.planner.first_proposals)
        self._costs: dict[int, tuple[float, ...]] = {}  # by proposal
        self._awaiting: dict[str, list[int]] = {}  # the proposals whose score waits for each trial
        self._started: set[str] = set()
        self._ended: set[str] = set()
        self._reached_target = False
        self._has_ended_early = False

    def start(self) -> None:
        """Make the plan's points the sweep's, in the store."""
        self._take_in(0, self._plan.stored)
        self._save(is_first=True)
        self._watch_for_target(0)

    def trial_started(self, trial: str) -> None:
        self._started.add(trial)

    def trial_ended(self, trial: str) -> None:
        self._ended.add(trial)
        for number in self._awaiting.pop(trial, ()):
            self._check_target(number)

    def end_if_due(self) -> bool:
        """End the search if it has reached its target or spent its time. It returns whether it has just ended.

        The sweep then keeps only the points that it has begun, and those are seen through.
        """
        seconds = self._settings.seconds
        is_late = seconds and self._started and time.monotonic() - self._began > seconds
        if self._has_ended_early or not (self._reached_target or is_late):
            return False
        self._has_ended_early = True
        self._awaiting.clear()
        self._plan.sampler.stop()
        self._proposals = [
            repeats for repeats in self._proposals if any(point.trial in self._started for point in repeats)
        ]
        self._update_sweep("It reached its target." if self._reached_target else "Its time was spent.")
        self._save()
        return True

    def propose(self, jobs_at_once: int, idle: bool) -> StacksAdded | None:
        """Propose the next batch of points, and return the stacks that they add. There may be none: all were stored.

        It returns None if there is no batch now. A sampler that learns waits until every trial has ended, which
        `idle` says, once it has its first batch.
        """
        plan, placement = self._plan, self._placement
        if not (
            placement and plan.sampler.left and (count := self._batch_size(placement, jobs_at_once, idle))
        ):
            return None
        known_proposals, known_trials = len(self._proposals), len(plan.graph.trials)
        proposals = plan.sampler.ask(count, self._scores if idle else None, self._is_valid)
        self._proposals += map(plan.planner.add, proposals)

        stored = stored_trials(plan.planner, plan.store)
        members = members_for(plan.graph.added_since(known_trials), plan.graph, stored, plan.store)
        sizes = stack_sizes(plan, members, placement.slots)
        stacks = pack(members, placement.slots.count, sizes)
        self.grouping = with_stacks(self.grouping, stacks)

        self._update_sweep()
        self._take_in(known_proposals, stored)
        self._save()
        self._watch_for_target(known_proposals)
        return StacksAdded(stacks, sizes)

    def _batch_size(self, placement: Placement, jobs_at_once: int, idle: bool) -> int:
        plan = self._plan
        size = stack_size(plan.trials[plan.points[0].trial], placement.slots, plan.store)
        filling = math.ceil(jobs_at_once * size / len(self._proposals[0]))
        count = plan.sampler.batch_size(jobs_at_once, filling)
        if idle or not self._settings.learns:
            return count
        is_first_batch = len(plan.sampler.state.batches) == 1
        return max(0, count - plan.sampler.count) if is_first_batch else 0

    def _is_valid(self, proposal: Proposal) -> bool:
        if error := self._plan.planner.refusal(proposal):
            self._warn(
                f"The search passes over points that can't be trained: {str(error).partition(' is ')[0]}"
            )
        return not error

    # The store's record

    def _update_sweep(self, ended: str = "") -> None:
        points = [point for repeats in self._proposals for point in repeats]
        self.sweep = self._plan.sweep_with(points, ended)

    def _save(self, is_first: bool = False) -> None:
        """Store the stacks, the proposals and then the sweep. At first, the points that it had become earlier ones."""
        plan = self._plan
        if self.grouping.stacks:
            plan.store.sweeps.put(self.sweep.name, self.grouping)
        if plan.sampler.state.batches:
            plan.store.save_search(plan.planner.search_key, plan.sampler.state)
        if is_first:
            plan.store.sweeps.replace(self.sweep)
        else:
            plan.store.sweeps.put(self.sweep.name, self.sweep)
        self._on_new_points(self.sweep)

    def _take_in(self, first_proposal: int, stored: Set[str]) -> None:
        """Count the stored trials as ended, and apply the stopping rules to those of the new proposals."""
        new_trials = {point.trial for repeats in self._proposals[first_proposal:] for point in repeats}
        self.stop_stored(new_trials & stored)
        self._started |= stored
        self._ended |= stored

    def stop_stored(self, trials: Iterable[str]) -> None:
        """Stop trials that the store had finished already, so that a sweep's answer is the same in any store."""
        store, sweep = self._plan.store, self.sweep
        if not (sweep.stop and sweep.stop_key):
            return
        stops = store.stops(sweep.stop_key)
        ids = sorted(id for id in set(trials) - stops.trials() if sweep.stops_of(id))
        results = {id: result for id in ids if (result := store.result(id))}
        curves = {id: store.curves(result) for id, result in results.items()}
        specs = self._plan.graph
        watched = [(EarlyStopper(sweep.stop, specs[id]), curves[id], results[id].step) for id in results]
        for id, decision in decide_stops(watched, stops).items():
            result = results[id]
            if decision.step < result.step:
                with TemporaryDirectory() as empty:  # its outputs are from its end
                    shown = Trial(Path(empty), curves=cut(curves[id], decision.step), info=result.info)
                    shown.warnings = result.warnings
                    stops.record(specs[id], shown, decision.step, decision.reason, result.seconds)

    # Scores

    def _scores(self, number: int) -> list[float]:
        costs = zip(self._costs_of(number), self._goals.values(), strict=True)
        return [-cost if goal == "max" else cost for cost, goal in costs]

    def _costs_of(self, number: int) -> tuple[float, ...]:
        """A proposal's scores, turned so that less is better."""
        if number not in self._costs:
            sweep = self.sweep.model_copy(update={"points": self._proposals[number]})
            results = Results(self._plan.store, sweep, running=())
            functions.compute(self._plan.functions, results)
            self._costs[number] = scores.costs(results.samples, self._goals)
            if number == 0:
                self._check_metrics(results)
        return self._costs[number]

    def _check_metrics(self, results: Results) -> None:
        """Raise if trials are done, and none has reported a metric that the search is for."""
        done = [sample for sample in results.samples if sample.outcome.status == "done"]
        for name in self._goals:
            if (
                done
                and name not in self.sweep.report.values
                and not any(sample.measure(name) for sample in done)
            ):
                rule = f"names {name}, which was not reported. {suggest(name, done[0].outcome.metrics)}"
                raise self._plan.space.error_at("search.metric", rule, quiet=True)

    def _watch_for_target(self, first_proposal: int) -> None:
        if self._settings.target is None:
            return
        for number in range(first_proposal, len(self._proposals)):
            for point in self._proposals[number]:
                self._awaiting.setdefault(point.trial, []).append(number)
            self._check_target(number)

    def _check_target(self, number: int) -> None:
        target = self._settings.target
        if target is not None and all(point.trial in self._ended for point in self._proposals[number]):
            target_cost = -target if self._settings.goals[0] == "max" else target
            self._reached_target |= self._costs_of(number)[0] <= target_cost
