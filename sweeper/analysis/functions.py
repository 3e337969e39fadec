"""A report's values that a user's function works out. They are stored, so that reading a sweep runs no code."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from sweeper.analysis.results import Results


def compute(functions: Mapping[str, Callable[..., Any]], results: Results) -> dict[str, dict[str, Exception]]:
    """Add the missing values to the sweep's `computed`, and return the errors by value and trial."""
    errors: dict[str, dict[str, Exception]] = {}
    trials = dict.fromkeys(point.trial for point in results.sweep.points)
    for name, function in functions.items():
        values = results.sweep.computed.setdefault(name, {})
        for outcome in map(results.outcome, trials):
            trial = outcome.spec.id
            if not outcome.measured or trial in values:
                continue
            curves = {metric: (np.array(c.steps), np.array(c.values)) for metric, c in outcome.curves.items()}
            try:
                values[trial] = float(function(curves, outcome.spec.config))
            except Exception as error:
                errors.setdefault(name, {})[trial] = error
    return errors
