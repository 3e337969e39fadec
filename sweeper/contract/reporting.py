"""`sweeper.report`, for code that is handed no trial."""

import operator
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import SupportsFloat

from sweeper.contract.trial import Trial

_current: list[Trial] = []


@contextmanager
def to(trial: Trial) -> Iterator[None]:
    """Within this context, `sweeper.report` reports to this trial."""
    _current.append(trial)
    try:
        yield
    finally:
        _current.remove(trial)


def report(metrics: Mapping[str, SupportsFloat], step: int | None) -> None:
    """Report metrics to the current trial.

    Outside a sweep it does nothing, so a script still runs by itself.
    """
    for name, value in metrics.items():
        if not hasattr(value, "__float__"):
            raise TypeError(f"The metric {name} is a {type(value).__name__}, and should be a number.")
    if _current:
        _current[-1].report(metrics, step)
    elif "SWEEPER_REPORTS" in os.environ:
        from sweeper.script.sweeper_script import send

        send(
            {name: float(value) for name, value in metrics.items()},
            step if step is None else operator.index(step),
        )
