"""An Optuna study over a search space's axes."""

import hashlib
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

from optuna import samplers
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from sweeper.search.quiet import optuna
from sweeper.space.axes import Axis, Space
from sweeper.space.distributions import is_number
from sweeper.space.points import chosen, searched
from sweeper.space.search import Search
from sweeper.store.records import Draws

SAMPLER_TRIES = 3  # after so many unwanted proposals in a row, the next are random


def distribution(axis: Axis) -> BaseDistribution:
    """The Optuna distribution that an axis is drawn from.

    Listed numbers that are in order keep it, so that a sampler can learn from their neighbours.
    """
    if axis.sampled:
        low, high = axis.sampled.bounds
        if axis.sampled.kind == "int":
            return IntDistribution(low, high)
        return FloatDistribution(low, high, log=axis.sampled.kind == "log_uniform")
    values = axis.values
    if len(values) > 2 and all(map(is_number, values)) and len({a < b for a, b in pairwise(values)}) == 1:
        return IntDistribution(0, len(values) - 1)
    return CategoricalDistribution(range(len(values) or len(axis.arms)))


class Study:
    """Proposes a search's points, and is told their scores.

    Each proposal has a seed of its own, so a search that is taken up again goes on as it would have.
    """

    def __init__(self, space: Space, search: Search, population: int) -> None:
        self._space = space
        self._search = search
        self._population = population
        axes = list(searched(space, search.repeats))
        self._distributions = {name: distribution(axis) for name, axis in axes}
        self._conditional = any(arm.axes for _, axis in axes for arm in axis.arms.values())
        goals = search.goals if search.learns else ["min"]
        self._study = optuna.create_study(
            directions=["maximize" if goal == "max" else "minimize" for goal in goals]
        )
        self._waiting: dict[int, optuna.Trial] = {}
        if search.method == "sobol":  # it takes its dimensions from the first trial
            self._study.tell(self._study.ask(self._distributions), 0)

    def ask(self, number: int, wanted: Callable[[Draws], bool], tries: int) -> Draws | None:
        """The proposal of this number. None if none was `wanted` in so many tries."""
        for attempt in range(tries):
            seed = int.from_bytes(
                hashlib.sha256(f"{self._search.seed} {number} {attempt}".encode()).digest()[:4]
            )
            if self._search.method == "random" or attempt >= SAMPLER_TRIES:
                draws = self._draw(optuna.create_study(sampler=samplers.RandomSampler(seed)).ask())
                if wanted(draws):
                    self.adopt(number, draws, again=False)
                    return draws
                continue
            self._study.sampler = self._sampler(seed)
            trial = self._study.ask()
            draws = self._draw(trial)
            if wanted(draws):
                self._await_score(number, trial)
                return draws
            self._study.tell(trial, state=TrialState.FAIL)
        return None

    def adopt(self, number: int, draws: Draws, again: bool = True) -> None:
        """Take over a stored proposal. Sobol and CMA-ES keep a state, which only asking `again` rebuilds."""
        stateful = again and self._search.method in ("sobol", "cmaes")
        if stateful and self.ask(number, lambda proposal: proposal == draws, SAMPLER_TRIES):
            return
        if self._search.learns:
            self._study.enqueue_trial(draws)
            trial = self._study.ask()
            self._draw(trial)
            self._await_score(number, trial)

    def tell(self, number: int, scores: Sequence[float]) -> None:
        if trial := self._waiting.pop(number, None):
            self._study.tell(trial, list(scores))

    def _await_score(self, number: int, trial: optuna.Trial) -> None:
        """Keep a trial until its score is told.

        A sampler that does not learn is told a dummy score at once.
        """
        self._waiting[number] = trial
        if not self._search.learns:
            self.tell(number, [0])

    def _sampler(self, seed: int) -> samplers.BaseSampler:
        if self._search.method == "sobol":
            return samplers.QMCSampler(scramble=True, seed=self._search.seed)
        if self._search.method == "cmaes":
            return samplers.CmaEsSampler(seed=seed, popsize=self._population)
        return samplers.TPESampler(seed=seed, group=self._conditional, multivariate=self._conditional or None)

    def _draw(self, trial: optuna.Trial) -> Draws:
        """Have a trial suggest a value for each axis that its point has, and return them."""

        def choose(name: str, _: Axis) -> Any:
            match self._distributions[name]:
                case IntDistribution(low=low, high=high):
                    return trial.suggest_int(name, low, high)
                case FloatDistribution(low=low, high=high, log=log):
                    return trial.suggest_float(name, low, high, log=log)
                case other:
                    return trial.suggest_categorical(name, other.choices)  # type: ignore[attr-defined]

        next(chosen(self._space, choose, self._search.repeats))
        return dict(trial.params)
