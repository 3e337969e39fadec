"""Early stopping: where a sweep's rules end each trial. They read its curves, so the step depends on no timing."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from sweeper.contract.trial import Curve
from sweeper.search import halving
from sweeper.store.records import Spec
from sweeper.store.settings import StopRules
from sweeper.store.stops import Stops

CHECKS = 50  # in a stack's run, at least

Curves = Mapping[str, Curve]


class StopDecision(NamedTuple):
    step: int
    reason: str


@dataclass
class EarlyStopper:
    """The rules for one trial. It reads each point once, so it can be asked after every report."""

    rules: StopRules
    spec: Spec
    # A step and a cost, by rung not judged.
    arrivals: dict[int, tuple[int, float]] = field(default_factory=dict)
    _halts: list[StopDecision] = field(default_factory=list)
    _read: int = 0
    _best: tuple[float, int | None] = (math.inf, None)  # for patience: a cost, and its step
    _least: float = math.inf
    _valid: int = 0
    _rungs: list[int] = field(default_factory=list)
    _plateau_read: int = 0
    _past: int = 0

    def __post_init__(self) -> None:
        rules, spec = self.rules, self.spec
        self._rungs = rules.halving.rungs if rules.halving else []
        if rules.steps:
            self._halts.append(StopDecision(rules.steps, "Its steps were spent."))
        if rules.flops and spec.steps and (whole := float(spec.facts["flops"])):
            self._halts.append(StopDecision(int(spec.steps * rules.flops / whole), "Its flops were spent."))

    def checks(self, period: int | None) -> set[int]:
        """The steps at which a stack stands still to be judged. `period` is that of its evaluations."""
        steps, rule = self.spec.steps or 0, self.rules.halving
        every = max(1, min(period or steps, steps // CHECKS))
        rungs = rule.rungs if rule and rule.counts == "steps" else []
        return {
            *range(every, steps, every),
            *(s for s in (*rungs, *(h.step for h in self._halts)) if s < steps),
        }

    def halt(self, curves: Curves, step: int) -> StopDecision | None:
        """The first that is due by `step`, but for halving."""
        if curve := curves.get(self.rules.metric or ""):
            for at in range(self._read, len(curve.steps)):
                self._see(curve.steps[at], self.rules.cost(curve.values[at]))
            self._read = len(curve.steps)
        self._follow_plateau(curves)
        self._halts = sorted(self._halts)[:1]
        return next((halt for halt in self._halts if halt.step <= step), None)

    def _see(self, step: int, cost: float) -> None:
        rules, (best, since) = self.rules, self._best
        if rules.target is not None and cost <= rules.cost(rules.target):
            self._halts.append(StopDecision(step, f"{rules.metric} reached its target."))
        if since is None or cost < best - rules.improvement:
            self._best = cost, step
        elif rules.patience and step - since >= rules.patience:
            self._halts.append(StopDecision(step, f"{rules.metric} had ceased to improve."))
        if rules.halving and (math.isfinite(cost) or rules.halving.counts == "steps"):
            self._least, self._valid = min(self._least, cost), self._valid + 1
            passed = bisect_right(self._rungs, step if rules.halving.counts == "steps" else self._valid)
            arrival = step, self._least if rules.halving.best_so_far else cost
            self.arrivals |= dict.fromkeys(self._rungs[:passed], arrival)
            self._rungs = self._rungs[passed:]

    def _follow_plateau(self, curves: Curves) -> None:
        rule, after = self.spec.plateau, self.rules.after_plateau
        if rule and after is not None and (curve := curves.get(rule.metric)):
            for at in range(self._plateau_read, len(curve.steps)):
                self._past = self._past + 1 if rule.is_past(curve.values[at]) else 0
                if self._past == rule.lasting:
                    end = curve.steps[at - rule.lasting + 1]
                    self._halts.append(
                        StopDecision(max(end + after, curve.steps[at]), "Its plateau had ended.")
                    )
            self._plateau_read = len(curve.steps)


def judge(watched: Sequence[tuple[EarlyStopper, Curves, int]], stops: Stops) -> dict[str, StopDecision]:
    """The halts of these trials, each at the step that it has reached. At its last step, none is stopped."""
    watches = {watch.spec.id: watch for watch, *_ in watched}
    halts = {w.spec.id: halt for w, curves, step in watched if (halt := w.halt(curves, step))}
    for rung in sorted({rung for watch in watches.values() for rung in watch.arrivals}):
        here = {id: watch.arrivals.pop(rung) for id, watch in watches.items() if rung in watch.arrivals}
        earlier = stops.rung(rung)  # a trial is judged once at a rung, however often it is resumed
        here = {
            id: at
            for id, at in here.items()
            if id not in earlier and (id not in halts or at[0] < halts[id].step)
        }
        if here and (rule := watches[next(iter(here))].rules.halving):
            bar = halving.cutoff(rule, [cost for _, cost in here.values()], list(earlier.values()))
            for id, (step, cost) in here.items():
                stops.arrive(rung, id, cost)
                if bar is not None and cost >= bar:
                    halts[id] = StopDecision(step, "Halving ended it.")
    return {id: halt for id, halt in halts.items() if halt.step < (watches[id].spec.steps or math.inf)}


def cut(curves: Curves, step: int) -> dict[str, Curve]:
    """Up to a step. Curves along anything else, such as `loss_by_position`, describe the trial's end."""
    ends = {name: bisect_left(curve.steps, step + 1) for name, curve in curves.items() if "_by_" not in name}
    return {
        name: Curve(curves[name].steps[:end], curves[name].values[:end], curves[name].times[:end])
        for name, end in ends.items()
        if end
    }
