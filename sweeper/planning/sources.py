"""The `needs:` section: another search space's points, joined to this one's."""

from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

from sweeper.contract.steps import MAX_KEPT, Steps
from sweeper.planning.trials import Taken
from sweeper.space.axes import MAX_POINTS, Space
from sweeper.space.load import SearchSpace
from sweeper.store.records import Spec, SweepPoint


class Start(NamedTuple):
    """Values on the axes that are inherited, and the needs that go with them."""

    params: dict[str, Any]
    needs: dict[str, Taken]


class Starts:
    """The starts that a sweep's points are joined to.

    A join matches on the axes that both sides have, so the starts are indexed by their values on each set of
    axes that is asked for.
    """

    def __init__(self, starts: Iterable[Start]) -> None:
        self.all = list(islice(starts, MAX_POINTS + 1))
        self._common_axes = (
            set.intersection(*(set(start.params) for start in self.all)) if self.all else set()
        )
        self._indexes: dict[tuple[str, ...], dict[str, list[Start]]] = {}

    def joined(self, other: Start) -> Iterator[Start]:
        """Yield each start that agrees with another on the axes that they share, merged with it."""
        names = tuple(name for name in other.params if name in self._common_axes)
        if names not in self._indexes:
            self._indexes[names] = {}
            for start in self.all:
                self._indexes[names].setdefault(_join_key(start, names), []).append(start)
        for start in self._indexes[names].get(_join_key(other, names), ()):
            if all(other.params.get(name, value) == value for name, value in start.params.items()):
                yield Start(start.params | other.params, start.needs | other.needs)


def inherit(
    space: SearchSpace,
    sources: Mapping[str, tuple[Sequence[SweepPoint], Mapping[str, Spec]]],
    fields: Container[str],
) -> Starts:
    """Join the points of all of a space's sources. `fields` are those of this sweep's own trainable."""
    search = space.sections.search
    starts = Starts([Start({}, {})])
    shared_axes = {*space.space.axes, *(set(search.repeats) - space.space.fixed.keys())}
    for need, (points, specs) in sources.items():
        # A column named train.lr would be read as this trial's own rate. A seed becomes its own too.
        prefixed = {
            name for name in space.sources[need].declared if name in fields and name not in shared_axes
        }
        renamed = [_with_prefix(point, need, prefixed) for point in points]
        earlier = starts
        starts = Starts(
            joined for start in _starts(space, need, renamed, specs) for joined in earlier.joined(start)
        )
    inherited = {name for start in starts.all for name in start.params}
    own_space = Space(axes={name: axis for name, axis in space.space.axes.items() if name not in inherited})
    if sources:
        points_per_start = own_space.count() if search.method == "grid" else search.max_points
        if len(starts.all) * points_per_start > MAX_POINTS:
            rule = f"makes over {MAX_POINTS:,} points, the most that a sweep may have."
            raise space.error_at("needs", rule, quiet=True)
    if search.learns and (unrepeated := inherited - set(search.repeats)):
        raise space.error_at(
            "search.method", f"can't choose among the inherited {min(unrepeated)}. Add it to search.repeats."
        )
    return starts


def _with_prefix(point: SweepPoint, need: str, axes: Container[str]) -> SweepPoint:
    """The point with these of its axes renamed to `need.axis`."""
    params = {f"{need}.{name}" if name in axes else name: value for name, value in point.params.items()}
    return SweepPoint(params=params, trial=point.trial)


def _starts(
    space: SearchSpace, need: str, points: Sequence[SweepPoint], specs: Mapping[str, Spec]
) -> Iterator[Start]:
    """Yield a start for each of a source's points, and for each step at which the need is taken."""
    step = space.sections.needs[need].step
    kept = space.sources[need].sections.keep
    for point in points:
        spec = specs[point.trial]
        if isinstance(step, int) and spec.steps and step > spec.steps:
            raise space.error_at(
                f"needs.{need}.step", f"is past the end of its trials, at step {spec.steps:,}."
            )
        if not isinstance(step, Steps):
            yield Start(point.params, {need: Taken(spec, kept if step is None else step)})
        elif spec.steps is None and (step.log or step.every):
            raise space.error_at(
                f"needs.{need}.step", "must list its steps, as a function's length is not known."
            )
        elif step.every and (spec.steps or 0) // step.every > MAX_KEPT:
            raise space.error_at(
                f"needs.{need}.step", f"makes over {MAX_KEPT:,} steps, the most there may be."
            )
        elif step.at and spec.steps and step.at[-1] > spec.steps:
            raise space.error_at(
                f"needs.{need}.step", f"goes past the end of its trials, at step {spec.steps:,}.", quiet=True
            )
        else:
            for taken_step in step.within(spec.steps or max(step.at, default=0)):
                yield Start(point.params | {f"{need}.step": taken_step}, {need: Taken(spec, taken_step)})


def _join_key(start: Start, names: Sequence[str]) -> str:
    """A start's values on these axes, as a key in which 1 and 1.0 are equal."""
    return repr([float(v) if type(v) is int else v for v in map(start.params.get, names)])
