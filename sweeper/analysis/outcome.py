"""What the store knows of one trial."""

from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from sweeper.analysis.values import Measure, crossing
from sweeper.contract.trial import Curve
from sweeper.search.stopping import EarlyStopper, cut
from sweeper.store.objects import DamagedError
from sweeper.store.records import Commit, Failure, Result, Spec
from sweeper.store.settings import StopRules
from sweeper.store.store import Store


def censored_flag(plateau_steps: str) -> str:
    """The name of the column that says whether a plateau's length is censored."""
    return f"{plateau_steps.removesuffix('_steps')}_censored"


@dataclass
class Outcome:
    spec: Spec
    status: str
    commit: Commit | None = None  # its result, or else its latest checkpoint
    curves: dict[str, Curve] = field(default_factory=dict)
    failure: Failure | None = None

    @classmethod
    def read(
        cls,
        store: Store,
        spec: Spec,
        running: bool = False,
        stop_key: str | None = None,
        stop: StopRules | None = None,
    ) -> "Outcome":
        """Read a trial's result, or else its progress so far."""
        if result := store.ending(spec.id, stop_key):
            return cls(spec, result.status, result, store.curves(result))
        failure = store.failure(spec.id)
        status = "running" if running else "pending"
        if failure:
            status = "failed"
        outcome = cls(spec, status, failure=failure)
        checkpoints = store.checkpoints.for_trial(spec)
        with suppress(DamagedError):  # a worker may have just replaced it
            commit = store.checkpoints.at(checkpoints[-1]) if checkpoints else store.progress(spec.id)
            if commit:
                outcome.curves = store.curves(commit)
                outcome.commit = commit
        # A checkpoint may lie between the step that stops it and the check that finds that out.
        if stop and stop_key and outcome.commit:
            decision = EarlyStopper(stop, spec).decision(outcome.curves, outcome.commit.step)
            if decision:
                outcome.curves = cut(outcome.curves, decision.step)
        return outcome

    @property
    def measured(self) -> bool:
        """Whether its curves are whole, as far as the sweep wants them."""
        return self.status in ("done", "stopped")

    @property
    def ended(self) -> bool:
        return self.measured or self.status == "diverged"

    @cached_property
    def plateaus(self) -> dict[str, Measure]:
        """Where a finished trial's plateau ends by each of the sweep's rules: `plateau_steps` and any others."""
        if not isinstance(self.commit, Result):
            return {}
        ends = {}
        for name, rule in self.spec.plateaus.items():
            if rule.metric in self.curves:
                end = crossing(rule, self.curves[rule.metric])
                if not (end.censored and self.status == "diverged"):
                    ends[f"{name}_steps"] = end
        return ends

    @property
    def plateau(self) -> Measure | None:
        return self.plateaus.get("plateau_steps")

    @property
    def summary(self) -> dict[str, float]:
        """The numbers that are worked out from its curves."""
        numbers: dict[str, float] = {}
        for name, end in self.plateaus.items():
            numbers[name] = end.value
            numbers[censored_flag(name)] = end.censored
        if self.commit and self.status == "stopped":
            numbers["stopped_at"] = self.commit.step
        return numbers

    @property
    def metrics(self) -> dict[str, float]:
        """Each metric's last value, and the summary."""
        return {name: curve.values[-1] for name, curve in self.curves.items()} | self.summary
