"""A report's values that a user's function works out. They are stored, so that reading a sweep runs no code."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from sweeper.analysis.results import Results


def compute(functions: Mapping[str, Callable[..., Any]], results: Results) -> dict[str, dict[str, Exception]]:
    """Add the missing values to the sweep's `computed`, and return the errors by value and trial."""
    errors: dict[str, dict[str, Exception]] = {}
    for name, function in functions.items():
        values = results.sweep.computed.setdefault(name, {})
        for outcome in map(results.outcome, {point.trial: None for point in results.sweep.points}):
            if outcome.measured and outcome.spec.id not in values:
                curves = {
                    metric: (np.array(c.steps), np.array(c.values)) for metric, c in outcome.curves.items()
                }
                try:
                    values[outcome.spec.id] = float(function(curves, outcome.spec.config))
                except Exception as error:
                    errors.setdefault(name, {})[outcome.spec.id] = error
    return errors
