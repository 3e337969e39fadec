"""A search as it runs: hearing scores, proposing more points, and knowing when to end."""

import math
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

from sweeper.analysis import functions, scores
from sweeper.analysis.results import Results
from sweeper.contract.errors import suggest
from sweeper.contract.trial import Trial
from sweeper.planning.packing import PlannedStack
from sweeper.planning.plan import Plan
from sweeper.search.sampler import Proposal
from sweeper.search.stopping import EarlyStopper, cut, judge
from sweeper.store.records import Sweep


class SearchController:
    def __init__(self, plan: Plan, warn: Callable[[str], None], follow: Callable[[Sweep], None]) -> None:
        """`follow` is given the sweep each time that its points change."""
        self._plan, self._store, self._warn, self._follow = plan, plan.store, warn, follow
        self._search, self._began = plan.space.sections.search, time.monotonic()
        self._goals = dict(zip(self._search.metric, self._search.goals, strict=False))
        self._begun, self._ended = set(plan.stored), set(plan.stored)
        self._open: dict[str, list[int]] = {}  # the proposals that wait for each trial
        self._known, self._reached = 0, False
        self._costs: dict[int, tuple[float, ...]] = {}
        self._wanted: set[str] | None = None  # all, until the search ends early

    def announce(self) -> None:
        """Put the plan's latest points in the store."""
        plan = self._plan
        self.review(plan.stored & {point.trial for group in plan.proposals[self._known :] for point in group})
        if plan.members:
            self._store.sweeps.put(plan.space.name, plan.grouping)
        if plan.search.record.batches:
            self._store.save_search(plan.search_key, plan.search.record)
        if self._known:
            self._store.sweeps.put(plan.space.name, plan.sweep)
        else:
            self._store.sweeps.replace(plan.sweep)
        self._follow(plan.sweep)
        self._begun |= plan.stored
        self._ended |= plan.stored
        known, self._known = self._known, len(plan.proposals)
        for number in range(known, self._known) if self._search.target is not None else ():
            for point in plan.proposals[number]:
                self._open.setdefault(point.trial, []).append(number)
            self._check_target(number)

    def review(self, trials: Iterable[str]) -> None:
        """Stop trials that the store had finished already, so that a sweep's answer is the same in any store."""
        plan = self._plan
        if not (plan.stop and plan.stop_key):
            return
        stops = self._store.stops(plan.stop_key)
        ids = sorted(id for id in set(trials) - stops.trials() if plan.sweep.stops_of(id))
        results = {id: result for id in ids if (result := self._store.result(id))}
        curves = {id: self._store.curves(result) for id, result in results.items()}
        watched = [(EarlyStopper(plan.stop, plan.specs[id]), curves[id], results[id].step) for id in results]
        for id, halt in judge(watched, stops).items():
            if halt.step < (result := results[id]).step:
                with TemporaryDirectory() as empty:  # its outputs are from its end
                    shown = Trial(Path(empty), curves=cut(curves[id], halt.step), info=result.info)
                    shown.warnings = result.warnings
                    stops.record(plan.specs[id], shown, halt.step, halt.reason, result.seconds)

    def begun(self, trial: str) -> None:
        self._begun.add(trial)

    def ended(self, trial: str) -> None:
        self._ended.add(trial)
        for number in self._open.pop(trial, ()):
            self._check_target(number)

    def wants(self, trial: str) -> bool:
        """Once a search has ended early, only the points that it has begun are seen through."""
        self._check_end()
        return self._wanted is None or trial in self._wanted

    @property
    def left(self) -> int:
        """Points that are still to be proposed."""
        self._check_end()
        return self._plan.search.left

    def more(self, idle: bool) -> list[PlannedStack]:
        """The next batch's stacks. A sampler that learns waits until all is `idle`, once it has its first batch."""
        plan = self._plan
        while self.left:
            first = plan.trials[plan.points[0].trial]
            at_once = plan.gpu_shares.at_once(first.trainable.key)
            fill = math.ceil(at_once * plan.stack_size(first) / len(plan.proposals[0]))
            count = plan.search.batch(at_once, fill)
            if self._search.learns and not idle:
                count -= plan.search.count if len(plan.search.record.batches) == 1 else count
            if count <= 0:
                break
            proposals = plan.search.ask(count, self._scores if idle else None, self._valid)
            stacks = plan.extend(proposals)
            self.announce()
            if stacks:
                return stacks
        return []

    def _valid(self, proposal: Proposal) -> bool:
        if error := self._plan.refusal(proposal):
            self._warn(
                f"The search passes over points that can't be trained: {str(error).partition(' is ')[0]}"
            )
        return not error

    def _scores(self, number: int) -> list[float]:
        return [
            -cost if goal == "max" else cost
            for cost, goal in zip(self._cost(number), self._goals.values(), strict=True)
        ]

    def _cost(self, number: int) -> tuple[float, ...]:
        if number not in self._costs:
            plan = self._plan
            found = Results(self._store, plan.sweep.model_copy(update={"points": plan.proposals[number]}), ())
            functions.compute(plan.functions, found)
            self._costs[number] = scores.costs(found.samples, self._goals)
            done = [sample for sample in found.samples if sample.outcome.status == "done"]
            for name in self._goals if done and not number else ():
                if name not in plan.sweep.report.values and not any(sample.measure(name) for sample in done):
                    advice = suggest(name, done[0].outcome.metrics)
                    raise plan.space.blame(
                        "search.metric", f"names {name}, which was not reported. {advice}", quiet=True
                    )
        return self._costs[number]

    def _check_target(self, number: int) -> None:
        target = self._search.target
        if target is not None and all(point.trial in self._ended for point in self._plan.proposals[number]):
            self._reached |= self._cost(number)[0] <= (-target if self._search.goals[0] == "max" else target)

    def _check_end(self) -> None:
        late = self._search.seconds and time.monotonic() - self._began > self._search.seconds
        if self._wanted is None and (self._reached or (late and self._begun)):
            self._plan.drop(self._begun, "It reached its target." if self._reached else "Its time was spent.")
            self._wanted = set(self._plan.sweep.trials)
            self._open = {}
            self._known = len(self._plan.proposals)
            self.announce()
