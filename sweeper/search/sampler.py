"""The points of a search: those that it has proposed before, and the next."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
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
    def __init__(self, space: Space, search: Search, stored: SearchState | None) -> None:
        self._space, self._search = space, search
        self.record = stored or SearchState(batches=[], population=search.batch or self._population())
        self.count, self.exhausted = 0, search.method == "grid"
        self._study: Study | None = None
        self._seen: set[str] = set()
        self._told = 0

    def first(self) -> Iterator[Proposal]:
        """All that are known before anything trains."""
        search = self._search
        if search.method == "grid":
            repeated: dict[str, Proposal] = {}
            for point in islice(expand(self._space), search.cap):
                if search.target is None and search.seconds is None:
                    yield [point]
                else:
                    own = {name: value for name, value in point.params.items() if name not in search.repeats}
                    repeated.setdefault(repr(own), []).append(point)
            yield from repeated.values()
            return
        for draws in islice((draws for batch in self.record.batches for draws in batch), search.cap):
            yield self._accept(self._points(draws))
        if not search.in_rounds:
            yield from self.ask(search.cap)
        elif not self.count:
            yield from self.ask(
                self.record.population if search.method == "cmaes" else search.batch or STARTUP
            )

    @property
    def left(self) -> int:
        return 0 if self.exhausted else self._search.cap - self.count

    def batch(self, slots: int, fill: int) -> int:
        """How many to ask for: what would `fill` the stacks, if a sampler that learns still gets its rounds."""
        search = self._search
        if search.method == "cmaes":
            return self.record.population
        horizon = 2 * self.count if search.trials == "endless" else search.cap
        return search.batch or (min(fill, max(slots, horizon // MIN_ROUNDS)) if search.learns else fill)

    def ask(
        self, count: int, scores: Scores | None = None, valid: Callable[[Proposal], bool] = lambda _: True
    ) -> list[Proposal]:
        """With `scores`, all earlier proposals have ended. Without, these join the latest batch."""
        if (count := min(count, self.left)) <= 0:
            return []
        study = self._resumed(scores)
        if scores or not self.record.batches:
            self._tell(study, self.count, scores)
            self.record.batches.append([])

        def wanted(draws: Draws) -> bool:
            points = self._points(draws)
            return self._key(points) not in self._seen and valid(points)

        made = []
        for _ in range(count):
            # Where few points are left to find, it takes about as many tries as there are points.
            if (draws := study.ask(self.count, wanted, TRIES + 10 * self.count)) is None:
                self.exhausted = True
                break
            self.record.batches[-1].append(draws)
            made.append(self._accept(self._points(draws)))
        return made

    def _resumed(self, scores: Scores | None) -> "Study":
        if self._study is None:
            from sweeper.search.study import Study

            self._study, number = Study(self._space, self._search, self.record.population), 0
            for batch in self.record.batches:
                self._tell(self._study, number, scores)
                for draws in batch:
                    self._study.adopt(number, draws)
                    number += 1
        return self._study

    def _tell(self, study: "Study", until: int, scores: Scores | None) -> None:
        for number in range(self._told, until) if scores and self._search.learns else ():
            study.tell(number, scores(number))  # type: ignore[misc]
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
