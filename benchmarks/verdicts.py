"""How often verdicts are wrong, on simulated sweeps whose truth is known."""

import math
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from sweeper.analysis.claims import decide
from sweeper.analysis.statistics import DIVERGED, UNBOUNDED
from sweeper.analysis.wording import table
from sweeper.space import report
from sweeper.store.settings import Claim

MEDIAN, SPREAD = 1000, 0.3  # plateaus are log-normal


class Scenario(NamedTuple):
    claim: dict[str, Any]
    factors: tuple[float, ...]  # each arm's median, over MEDIAN; for a difference the baseline is first
    seeds: int = 5
    steps: float = math.inf  # the runs' length, at which plateaus are censored
    pairing: float = 0  # the correlation between arms that share a seed
    diverging: float = 0


LOWER: dict[str, Any] = {"lower": {}, "than": {}}
ALIKE: dict[str, Any] = {"alike": {}, "to": {}, "within": 500}
NO_EFFECT = {
    "lower, 3 seeds": Scenario(LOWER, (1, 1), 3),
    "lower, 5 seeds": Scenario(LOWER, (1, 1)),
    "lower, 20 seeds": Scenario(LOWER, (1, 1), 20),
    "lower, half censored": Scenario(LOWER, (1, 1), steps=MEDIAN),
    "lower, paired seeds": Scenario(LOWER, (1, 1), pairing=0.7),
    "lower, a fifth diverged": Scenario(LOWER, (1, 1), diverging=0.2),
    "twice as low, at exactly twice": Scenario(LOWER | {"times": 2}, (1, 0.5)),
    "grows, 5 arms of 3 seeds": Scenario({"grows": "x"}, (1,) * 5, 3),
    "grows, half censored": Scenario({"grows": "x"}, (1,) * 5, 3, steps=MEDIAN),
    "above, at exactly the bar": Scenario({"above": MEDIAN}, (1,)),
    "within 500, at 500 apart": Scenario(ALIKE, (1, 1.5)),
}
EFFECT = {
    "lower by half, 3 seeds": Scenario(LOWER, (1, 0.5), 3),
    "lower by half, 5 seeds": Scenario(LOWER, (1, 0.5)),
    "lower by half, half the baseline censored": Scenario(LOWER, (1, 0.5), steps=MEDIAN),
    "grows by a quarter at each of 5 arms, 3 seeds": Scenario(
        {"grows": "x"}, tuple(1.25**i for i in range(5)), 3
    ),
    "within 500, no difference": Scenario(ALIKE, (1, 1)),
}


def rates(scenario: Scenario, sweeps: int) -> dict[str, float]:
    random, claim = (
        np.random.default_rng(0),
        Claim.convert(report.Claim(of="plateau_steps", **scenario.claim)),
    )
    shape, found = (len(scenario.factors), scenario.seeds), Counter[str]()
    for _ in range(sweeps):
        shared, own = random.normal(size=scenario.seeds), random.normal(size=shape)
        noise = math.sqrt(scenario.pairing) * shared + math.sqrt(1 - scenario.pairing) * own
        lengths = MEDIAN * np.array(scenario.factors)[:, None] * np.exp(SPREAD * noise)
        seen = np.minimum(lengths, scenario.steps)
        seen = np.log(seen) if claim.times else seen
        intervals = np.stack([seen, np.where(lengths > scenario.steps, UNBOUNDED, seen)], -1)
        intervals[random.random(shape) < scenario.diverging] = DIVERGED, math.inf
        found[decide(claim, list(intervals))[0]] += 1
    return {verdict: found[verdict] / sweeps for verdict in ("holds", "fails", "inconclusive")}


def show(sweeps: int) -> None:
    for title, scenarios in (("with no effect to spare", NO_EFFECT), ("with an effect", EFFECT)):
        rows = [
            [name, *(f"{rate:.1%}" for rate in rates(s, sweeps).values())] for name, s in scenarios.items()
        ]
        print(table((title, "holds", "fails", "inconclusive"), rows), end="\n\n")
