"""Rank statistics for a few seeds, some of them censored or diverged.

An observation is an interval: a censored one reaches up without end, and a diverged one lies beyond all
others. A bound that is worked out from the intervals' least favourable ends holds whatever their true values.
"""

import math
from collections.abc import Sequence
from functools import cache
from itertools import accumulate, combinations
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sweeper.analysis.samples import Sample
from sweeper.analysis.values import Measure

ALPHA = 0.05  # for each end of an interval
# Finite stand-ins, so that differences of them keep their order.
UNBOUNDED = 1e200  # the upper bound of a censored value
DIVERGED = 1e300
EXACT_PAIRS = 2500

Intervals = NDArray[np.float64]  # (n, 2)


class Effect(NamedTuple):
    """An estimate, which censoring can leave as a range, and its interval."""

    least: float
    most: float
    low: float
    high: float


def median(measures: Sequence[Measure], diverged: int = 0) -> Measure:
    """The Kaplan–Meier median: the usual one if nothing is censored, and a lower bound if it is not reached."""
    values, censored, _ = np.array(measures, dtype=float).T
    if not diverged and not censored.any():
        return Measure(float(np.median(values)))
    from scipy import stats  # half a second, which most reports can do without

    longest = values.max()
    data = stats.CensoredData.right_censored(
        [*values, *[longest] * diverged], [*censored, *[True] * diverged]
    )
    survival = stats.ecdf(data).sf
    at_most_half = survival.quantiles[survival.probabilities < 0.5 + 1e-9]
    under_half = survival.quantiles[survival.probabilities < 0.5 - 1e-9]
    if len(under_half):
        return Measure(float(at_most_half[0] + under_half[0]) / 2)
    if len(at_most_half):
        return Measure(float(at_most_half[0] + longest) / 2, censored=True)
    return Measure(float(longest), censored=True)


def median_over_seeds(samples: Sequence[Sample], name: str, worst: str | None) -> Measure | None:
    """A value's median over seeds. Diverged ones rank `worst`, so it is infinite if half of them are."""
    reported = [sample.measure(name) for sample in samples if sample.outcome.measured]
    present = [measure for measure in reported if measure]
    measures = [measure for measure in present if not math.isnan(measure.value)]
    diverged = sum(sample.outcome.status == "diverged" for sample in samples)
    diverged += len(present) - len(measures)  # NaN counts as diverged
    if diverged and diverged >= len(measures):
        return Measure({"high": math.inf, "low": -math.inf}.get(str(worst), math.nan))
    if not measures:
        return None
    if worst == "high":
        return median(measures, diverged)
    if worst == "low":
        measures += [Measure(-math.inf)] * diverged
    return median(measures)


def shift(groups: Sequence[Intervals]) -> Effect | None:
    """The change from each group to the next. None if there are too few seeds for any interval.

    It is the median over all pairs, with the interval that inverts Jonckheere and Terpstra's test. For two
    groups that is Hodges and Lehmann's estimate, and Mann and Whitney's test.
    """
    pairs = list(combinations(enumerate(groups), 2))
    with np.errstate(invalid="ignore", over="ignore"):
        lows = np.concatenate([(b[:, None, 0] - a[:, 1]).ravel() / (j - i) for (i, a), (j, b) in pairs])
        highs = np.concatenate([(b[:, None, 1] - a[:, 0]).ravel() / (j - i) for (i, a), (j, b) in pairs])
    return _effect(lows, highs, rank(tuple(map(len, groups))))


def level(group: Intervals) -> Effect | None:
    """The median, with the interval that inverts the sign test."""
    n = len(group)
    tails = accumulate(math.comb(n, k) for k in range(n))
    critical_rank = sum(tail / 2**n <= ALPHA for tail in tails)
    return _effect(group[:, 0], group[:, 1], critical_rank)


@cache
def rank(sizes: tuple[int, ...]) -> int:
    """The greatest k for which chance puts fewer than k pairs out of order with probability ALPHA at most."""
    total = sum(sizes)
    pairs = (total**2 - sum(n**2 for n in sizes)) // 2
    if pairs > EXACT_PAIRS:
        variance = (total**2 * (2 * total + 3) - sum(n**2 * (2 * n + 3) for n in sizes)) / 72
        return int(pairs / 2 + 0.5 + NormalDist().inv_cdf(ALPHA) * math.sqrt(variance))
    # Orders by their number of inversions: the coefficients of a q-multinomial, built one element at a time.
    ways = [1] + [0] * pairs
    placed = sizes[0]
    for size in sizes[1:]:
        for in_group in range(1, size + 1):
            placed += 1
            for k in range(pairs, placed - 1, -1):
                ways[k] -= ways[k - placed]
            for k in range(in_group, pairs + 1):
                ways[k] += ways[k - in_group]
    orders = sum(ways)
    return sum(below / orders <= ALPHA for below in accumulate(ways))


def _effect(lows: NDArray[np.float64], highs: NDArray[np.float64], k: int) -> Effect | None:
    """The medians of the lower and the upper bounds, with the interval from the kth lowest to the kth highest."""
    if not k:
        return None
    lows = np.sort(np.where(np.isnan(lows), -np.inf, lows))
    highs = np.sort(np.where(np.isnan(highs), np.inf, highs))
    # With an odd count, the two middle indices are the same.
    lower_middle = (len(lows) - 1) // 2
    upper_middle = len(lows) // 2
    least = float(lows[lower_middle]) / 2 + float(lows[upper_middle]) / 2
    most = float(highs[lower_middle]) / 2 + float(highs[upper_middle]) / 2
    bounds = (least, most, float(lows[k - 1]), float(highs[-k]))
    return Effect(*(math.copysign(math.inf, x) if abs(x) > math.sqrt(UNBOUNDED) else x for x in bounds))
