"""Early stopping: where a sweep's rules end each trial. They read its curves, so the step depends on no timing."""

import math
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sweeper.contract.trial import Curve
from sweeper.search import halving
from sweeper.store.records import Spec
from sweeper.store.settings import StopRules
from sweeper.store.stops import Stops

MIN_CHECKS = 50  # in a stack's run

Curves = Mapping[str, Curve]


class StopDecision(NamedTuple):
    step: int
    reason: str


class Arrival(NamedTuple):
    """A trial's step and cost at a rung of halving."""

    step: int
    cost: float


class EarlyStopper:
    """Applies the rules to one trial. It reads each point once, so it can be asked after every report."""

    def __init__(self, rules: StopRules, spec: Spec) -> None:
        self.rules = rules
        self.spec = spec
        self.arrivals: dict[int, Arrival] = {}  # by rung, until they are judged
        self._earliest: StopDecision | None = None
        self._points_read = 0

        self._best_cost = math.inf  # for patience
        self._best_step: int | None = None

        self._rungs_ahead = rules.halving.rungs if rules.halving else []
        self._least_cost = math.inf
        self._reports = 0

        self._plateau_points_read = 0
        self._points_past_plateau = 0  # in a row

        if rules.steps:
            self._stop_at(rules.steps, "Its steps were spent.")
        if rules.flops and spec.steps and (total_flops := float(spec.facts["flops"])):
            self._stop_at(int(spec.steps * rules.flops / total_flops), "Its flops were spent.")

    def check_steps(self, period: int | None) -> set[int]:
        """The steps at which a stack pauses to be judged. `period` is that of its evaluations."""
        steps = self.spec.steps or 0
        every = max(1, min(period or steps, steps // MIN_CHECKS))
        checks = set(range(every, steps, every))
        if self.rules.halving and self.rules.halving.counts == "steps":
            checks.update(self.rules.halving.rungs)
        if self._earliest:
            checks.add(self._earliest.step)
        return {step for step in checks if step < steps}

    def decision(self, curves: Curves, step: int) -> StopDecision | None:
        """Return the first stop that is due by `step`. Halving is not among them, as it needs the other trials."""
        if curve := curves.get(self.rules.metric or ""):
            for point in range(self._points_read, len(curve.steps)):
                cost = self.rules.cost(curve.values[point])
                self._apply_target(curve.steps[point], cost)
                self._apply_patience(curve.steps[point], cost)
                self._pass_rungs(curve.steps[point], cost)
            self._points_read = len(curve.steps)
        self._apply_plateau(curves)
        return self._earliest if self._earliest and self._earliest.step <= step else None

    def _stop_at(self, step: int, reason: str) -> None:
        decision = StopDecision(step, reason)
        self._earliest = min(self._earliest or decision, decision)

    def _apply_target(self, step: int, cost: float) -> None:
        if self.rules.target is not None and cost <= self.rules.cost(self.rules.target):
            self._stop_at(step, f"{self.rules.metric} reached its target.")

    def _apply_patience(self, step: int, cost: float) -> None:
        if self._best_step is None or cost < self._best_cost - self.rules.improvement:
            self._best_cost = cost
            self._best_step = step
        elif self.rules.patience and step - self._best_step >= self.rules.patience:
            self._stop_at(step, f"{self.rules.metric} had ceased to improve.")

    def _pass_rungs(self, step: int, cost: float) -> None:
        rule = self.rules.halving
        if not rule or (rule.counts == "reports" and not math.isfinite(cost)):
            return
        self._least_cost = min(self._least_cost, cost)
        self._reports += 1
        passed = bisect_right(self._rungs_ahead, step if rule.counts == "steps" else self._reports)
        for rung in self._rungs_ahead[:passed]:
            self.arrivals[rung] = Arrival(step, self._least_cost if rule.best_so_far else cost)
        self._rungs_ahead = self._rungs_ahead[passed:]

    def _apply_plateau(self, curves: Curves) -> None:
        rule, delay = self.spec.plateau, self.rules.after_plateau
        if not rule or delay is None or not (curve := curves.get(rule.metric)):
            return
        for point in range(self._plateau_points_read, len(curve.steps)):
            self._points_past_plateau = (
                self._points_past_plateau + 1 if rule.is_past(curve.values[point]) else 0
            )
            if self._points_past_plateau == rule.lasting:
                plateau_end = curve.steps[point - rule.lasting + 1]
                self._stop_at(max(plateau_end + delay, curve.steps[point]), "Its plateau had ended.")
        self._plateau_points_read = len(curve.steps)


def decide_stops(trials: Sequence[tuple[EarlyStopper, Curves, int]], stops: Stops) -> dict[str, StopDecision]:
    """Return the trials that must stop, given each one's curves and step. None is stopped at its last step."""
    stoppers = {stopper.spec.id: stopper for stopper, _, _ in trials}
    decisions = {}
    for stopper, curves, step in trials:
        if decision := stopper.decision(curves, step):
            decisions[stopper.spec.id] = decision
    for rung in sorted({rung for stopper in stoppers.values() for rung in stopper.arrivals}):
        decisions |= _judge_rung(rung, stoppers, decisions, stops)
    return {
        id: decision
        for id, decision in decisions.items()
        if decision.step < (stoppers[id].spec.steps or math.inf)
    }


def _judge_rung(
    rung: int, stoppers: Mapping[str, EarlyStopper], decisions: Mapping[str, StopDecision], stops: Stops
) -> dict[str, StopDecision]:
    """Enter the trials that have arrived at a rung in the store, and return those that halving stops there."""
    earlier = stops.rung(rung)  # a trial is judged once at a rung, however often it is resumed
    arrivals = {}
    for id, stopper in stoppers.items():
        arrival = stopper.arrivals.pop(rung, None)
        if arrival and id not in earlier and (id not in decisions or arrival.step < decisions[id].step):
            arrivals[id] = arrival
    rule = next(iter(stoppers.values())).rules.halving
    if not (arrivals and rule):
        return {}
    cutoff = halving.cutoff(rule, [arrival.cost for arrival in arrivals.values()], list(earlier.values()))
    stopped = {}
    for id, arrival in arrivals.items():
        stops.record_rung(rung, id, arrival.cost)
        if cutoff is not None and arrival.cost >= cutoff:
            stopped[id] = StopDecision(arrival.step, "Halving ended it.")
    return stopped


def cut(curves: Curves, step: int) -> dict[str, Curve]:
    """Return the curves up to a step, without those along anything else, such as `loss_by_position`."""
    shortened = {}
    for name, curve in curves.items():
        end = bisect_right(curve.steps, step)
        if end and "_by_" not in name:
            shortened[name] = Curve(curve.steps[:end], curve.values[:end], curve.times[:end])
    return shortened
