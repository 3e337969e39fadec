import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from benchmarks import verdicts
from sweeper.analysis import statistics
from sweeper.analysis.statistics import UNBOUNDED
from sweeper.analysis.values import Measure
from tests.support import ROOT


def exact(values):
    return np.array([[value, value] for value in values], dtype=float)


@pytest.mark.parametrize(
    ("lengths", "diverged", "median"),
    [
        ([(10, False), (20, False)], 0, (15, False)),
        ([(10, False), (20, False), (99, True)], 0, (20, False)),
        ([(10, False), (20, False), (30, False), (99, True)], 0, (25, False)),
        ([(10, False), (99, True), (99, True)], 0, (99, True)),
        ([(10, False), (100, True)], 0, (55, True)),
        ([(10, False), (20, False), (30, False)], 2, (30, False)),
        ([(10, False)], 2, (10, True)),
    ],
)
def test_a_median_that_a_longer_run_could_move_is_censored(lengths, diverged, median):
    assert statistics.median([Measure(*length) for length in lengths], diverged) == Measure(*median)


@pytest.mark.parametrize("sizes", [(3, 3), (5, 5), (4, 9), (60, 60)])
def test_the_interval_excludes_zero_just_when_scipys_mann_whitney_test_rejects(sizes):
    random, rejections = np.random.default_rng(0), set()
    for shift in np.linspace(0, 2, 40):
        a, b = random.normal(size=sizes[0]), random.normal(shift, size=sizes[1])
        rejects = stats.mannwhitneyu(b, a, alternative="greater", method="exact").pvalue <= 0.05 + 1e-12
        assert (statistics.shift([exact(a), exact(b)]).low > 0) == rejects
        rejections.add(bool(rejects))
    assert rejections == {False, True}


def test_the_rank_for_several_groups_is_that_of_counting_every_order():
    orders = set(itertools.permutations([0, 0, 1, 1, 1, 2, 2, 3]))
    inversions = np.array([sum(a > b for a, b in itertools.combinations(order, 2)) for order in orders])
    k = statistics.rank((2, 3, 2, 1))
    assert (inversions < k).mean() <= 0.05 < (inversions <= k).mean()


def test_a_level_has_scipys_interval_for_a_median():
    values = np.random.default_rng(0).normal(size=17)
    theirs = stats.quantile_test(values).confidence_interval(0.9)
    assert statistics.level(exact(values))[2:] == (theirs.low, theirs.high)


lengths = st.lists(st.integers(1, 100), min_size=3, max_size=6)


@given(st.lists(lengths, min_size=2, max_size=4), st.integers(1, 100))
def test_censoring_only_ever_widens_the_interval(groups, steps):
    whole = statistics.shift([exact(group) for group in groups])
    cut = [
        np.array([(steps, UNBOUNDED) if x > steps else (x, x) for x in group], dtype=float)
        for group in groups
    ]
    censored = statistics.shift(cut)
    assert (
        censored.low <= whole.low
        and censored.least <= whole.least <= censored.most
        and whole.high <= censored.high
    )


SWEEPS = 2000


@pytest.mark.parametrize("name", verdicts.NO_EFFECT)
def test_with_no_effect_a_verdict_is_wrong_one_time_in_twenty_at_most(name):
    found = verdicts.rates(verdicts.NO_EFFECT[name], SWEEPS)
    assert_as_documented(name, found)
    assert max(found["holds"], found["fails"]) <= 0.05 + 3 * math.sqrt(0.05 * 0.95 / SWEEPS)


@pytest.mark.parametrize("name", verdicts.EFFECT)
def test_with_an_effect_the_power_is_as_documented(name):
    assert_as_documented(name, verdicts.rates(verdicts.EFFECT[name], SWEEPS))


def assert_as_documented(name, found):
    lines = (ROOT / "docs" / "reports.md").read_text("utf-8").splitlines()
    (row,) = [line.split("|") for line in lines if line.startswith(f"| {name} |")]
    for verdict, cell in zip(("holds", "fails"), row[2:4], strict=True):
        stated = float(cell.strip(" %")) / 100
        assert found[verdict] == pytest.approx(
            stated, abs=3 * math.sqrt(stated * (1 - stated) / SWEEPS) + 0.001
        )
