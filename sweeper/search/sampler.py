"""The points of a search: those that it has proposed before, and the next."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import TYPE_CHECKING

from sweeper.space.axes import Space
from sweeper.space.points import Point, chosen, expand, searched
from sweeper.space.search import Search
from sweeper.store.records import Draws, SearchState

if TYPE_CHECKING:
    from sweeper.search.study import Study

Proposal = list[Point]  # a point and its repeats
Scores = Callable[[int], Sequence[float]]  # of a proposal that has ended, by its number

STARTUP = 10  # TPE draws so many at random in any case
MIN_ROUNDS = 8
TRIES = 300


class Sampler:
    """Proposes points in batches. Its `state` is stored, so that a search goes on as it would have."""

    def __init__(self, space: Space, search: Search, stored: SearchState | None) -> None:
        self._space = space
        self._search = search
        self.state = stored or SearchState(batches=[], population=search.batch or self._population())
        self.count = 0  # proposals so far
        self._is_exhausted = search.method == "grid"
        self._study: Study | None = None
        self._seen: set[str] = set()
        self._told = 0  # the proposals whose scores the study has

    def first(self) -> Iterator[Proposal]:
        """Yield all the proposals that are known before anything trains."""
        search = self._search
        if search.method == "grid":
            yield from self._grid()
            return
        for draws in islice(chain.from_iterable(self.state.batches), search.max_points):
            yield self._accept(self._points(draws))
        if not search.in_rounds:
            yield from self.ask(search.max_points)
        elif not self.count:
            yield from self.ask(
                self.state.population if search.method == "cmaes" else search.batch or STARTUP
            )

    def _grid(self) -> Iterable[Proposal]:
        """A grid's points. If it may end early, each comes with its repeats, so that they are kept together."""
        search = self._search
        points = islice(expand(self._space), search.max_points)
        if search.target is None and search.seconds is None:
            return ([point] for point in points)
        proposals: dict[str, Proposal] = {}
        for point in points:
            params = {name: value for name, value in point.params.items() if name not in search.repeats}
            proposals.setdefault(repr(params), []).append(point)
        return proposals.values()

    @property
    def left(self) -> int:
        """The number of proposals still to come."""
        return 0 if self._is_exhausted else self._search.max_points - self.count

    def stop(self) -> None:
        """Propose nothing more."""
        self._is_exhausted = True

    def batch_size(self, slots: int, filling: int) -> int:
        """How many to ask for: the number `filling` the stacks, if a sampler that learns still gets its rounds."""
        search = self._search
        if search.method == "cmaes":
            return self.state.population
        if search.batch or not search.learns:
            return search.batch or filling
        horizon = 2 * self.count if search.trials == "endless" else search.max_points
        return min(filling, max(slots, horizon // MIN_ROUNDS))

    def ask(
        self, count: int, scores: Scores | None = None, is_valid: Callable[[Proposal], bool] = lambda _: True
    ) -> list[Proposal]:
        """Propose up to so many. With `scores`, all earlier ones have ended. Without, these join the latest batch."""
        count = min(count, self.left)
        if count <= 0:
            return []
        study = self._resumed_study(scores)
        if scores or not self.state.batches:
            self._tell(study, self.count, scores)
            self.state.batches.append([])

        def is_wanted(draws: Draws) -> bool:
            points = self._points(draws)
            return self._key(points) not in self._seen and is_valid(points)

        proposals = []
        for _ in range(count):
            # Where few points are left to find, it takes about as many tries as there are points.
            draws = study.ask(self.count, is_wanted, TRIES + 10 * self.count)
            if draws is None:
                self.stop()
                break
            self.state.batches[-1].append(draws)
            proposals.append(self._accept(self._points(draws)))
        return proposals

    def _resumed_study(self, scores: Scores | None) -> "Study":
        """Return the study. On first use, it is taken through the stored batches."""
        if self._study is None:
            from sweeper.search.study import Study

            self._study = Study(self._space, self._search, self.state.population)
            number = 0
            for batch in self.state.batches:
                self._tell(self._study, number, scores)
                for draws in batch:
                    self._study.adopt(number, draws)
                    number += 1
        return self._study

    def _tell(self, study: "Study", until: int, scores: Scores | None) -> None:
        """Give the study the scores that it lacks of the first so many proposals."""
        if not (scores and self._search.learns):
            return
        for number in range(self._told, until):
            study.tell(number, scores(number))
            self._told = number + 1

    def _points(self, draws: Draws) -> Proposal:
        return list(chosen(self._space, lambda name, _: draws[name], self._search.repeats))

    def _accept(self, points: Proposal) -> Proposal:
        self._seen.add(self._key(points))
        self.count += 1
        return points

    def _key(self, points: Proposal) -> str:
        return repr(points[0].params)

    def _population(self) -> int:
        """CMA-ES's usual one (Hansen, 2016)."""
        dimensions = sum(1 for _ in searched(self._space, self._search.repeats))
        return 4 + int(3 * math.log(max(dimensions, 1)))
