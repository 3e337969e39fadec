"""Numbers drawn from a trial's curves."""

from typing import NamedTuple

import numpy as np

from sweeper.contract.trial import Curve
from sweeper.store.settings import PlateauRule, Value


class Measure(NamedTuple):
    """A number that was measured on a trial, and may be censored.

    If it is censored, the run ended first, and the true value may be anything from `least` up.
    """

    value: float
    censored: bool = False
    slack: float = 0  # the steps of a crossing that had begun, and that the run's end cut short

    @property
    def least(self) -> float:
        return self.value - self.slack


def crossing(rule: PlateauRule, curve: Curve) -> Measure:
    """The step at which the first lasting crossing starts, or else the curve's last."""
    past = rule.is_past(np.asarray(curve.values))
    past_counts = np.concatenate([[0], past.cumsum()])
    starts = np.flatnonzero(past_counts[rule.lasting :] - past_counts[: -rule.lasting] == rule.lasting)
    if len(starts):
        return Measure(curve.steps[starts[0]])
    # The curve may end in a run of points past the threshold that is too short to count.
    final_run_start = len(past) - int(past[::-1].cumprod().sum())
    earliest = curve.steps[min(final_run_start, len(past) - 1)]
    return Measure(curve.steps[-1], censored=True, slack=curve.steps[-1] - earliest)


def metric_of(value: Value) -> str | None:
    """The one curve that a value reads, if it is of that sort."""
    return value.crossing.metric if value.crossing else value.max or value.min or value.mean or value.at


def read(value: Value, curve: Curve) -> Measure | None:
    """Read a report's value off its curve. None if the curve lacks the step that it asks for."""
    steps, values = np.asarray(curve.steps), np.asarray(curve.values)
    if value.crossing:
        return crossing(value.crossing, curve)
    if value.last:
        return Measure(float(values[steps > steps[-1] - value.last].mean()))
    if value.at:
        at_step = values[steps == value.step]
        return Measure(float(at_step[0])) if len(at_step) else None
    extreme = np.fmax if value.max else np.fmin  # these pass over NaN
    return Measure(float(extreme.reduce(values)))
