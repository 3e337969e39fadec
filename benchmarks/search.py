"""sweeper's TPE beside Optuna's own, on standard test functions, at the same budget and batch size."""

import math
from collections.abc import Callable
from functools import partial
from statistics import median

import numpy as np
import optuna
from numpy.typing import NDArray
from scipy import optimize, stats

from sweeper.analysis.wording import table
from sweeper.search.sampler import Sampler
from sweeper.space.axes import Space, parse_axis
from sweeper.space.document import Node
from sweeper.space.search import Search

Vector = NDArray[np.float64]


def branin(x: Vector) -> float:
    valley = x[1] - 5.1 / (4 * math.pi**2) * x[0] ** 2 + 5 / math.pi * x[0] - 6
    return float(valley**2 + 10 * (1 - 1 / (8 * math.pi)) * math.cos(x[0]) + 10 - 5 / (4 * math.pi))


def ackley(x: Vector) -> float:
    return float(
        20 + math.e - 20 * np.exp(-0.2 * np.sqrt(np.mean(x**2))) - np.exp(np.mean(np.cos(2 * math.pi * x)))
    )


FUNCTIONS: dict[str, tuple[Callable[[Vector], float], list[tuple[float, float]]]] = {  # each is least at 0
    "sphere": (lambda x: float(x @ x), [(-4, 6)] * 3),
    "branin": (branin, [(-5, 10), (0, 15)]),
    "rosenbrock": (optimize.rosen, [(-2, 2)] * 4),
    "ackley": (ackley, [(-20, 30)] * 6),
    "rastrigin": (lambda x: float(np.sum(x**2 + 10 - 10 * np.cos(2 * math.pi * x))), [(-4, 6)] * 5),
}


def ours(name: str, seed: int, budget: int, batch: int) -> float:
    function, bounds = FUNCTIONS[name]
    axes = {f"x{i}": parse_axis(f"x{i}", Node.of({"uniform": own}, "")) for i, own in enumerate(bounds)}
    search = Search(method="tpe", trials=budget, metric=("loss",), seed=seed, batch=batch)
    proposals, losses = Sampler(Space(axes=axes), search, None), list[float]()
    asked = list(proposals.first())

    def scores(number: int) -> list[float]:
        return [losses[number]]

    while asked:
        losses += [function(np.array(list(points[0].params.values()))) for points in asked]
        asked = proposals.ask(batch, scores)
    return min(losses)


def theirs(
    name: str, seed: int, budget: int, batch: int, sampler: type = optuna.samplers.TPESampler
) -> float:
    function, bounds = FUNCTIONS[name]
    space = {f"x{i}": optuna.distributions.FloatDistribution(*own) for i, own in enumerate(bounds)}
    study = optuna.create_study(sampler=sampler(seed=seed))
    for start in range(0, budget, batch):
        for trial in [study.ask(dict(space)) for _ in range(min(batch, budget - start))]:
            study.tell(trial, function(np.array([trial.params[axis] for axis in space])))
    return study.best_value


chance = partial(theirs, sampler=optuna.samplers.RandomSampler)


def show(seeds: int, budget: int, batch: int) -> None:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    rows = []
    for name, (_, bounds) in FUNCTIONS.items():
        found = [[way(name, seed, budget, batch) for seed in range(seeds)] for way in (ours, theirs, chance)]
        differ = stats.mannwhitneyu(found[0], found[1]).pvalue
        rows.append(
            (f"{name}, {len(bounds)} axes", *(f"{median(own):.3g}" for own in found), f"{differ:.2f}")
        )
    print(
        table(
            ("median of the best found", "sweeper", "Optuna's TPE", "random", "p, that the two differ"), rows
        )
    )
