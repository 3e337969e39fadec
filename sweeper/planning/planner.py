"""From a search's proposals to the sweep's points, whose trials go into the graph."""

from collections.abc import Iterator

from sweeper.contract.errors import InputError
from sweeper.planning import checks, report, sources
from sweeper.planning.identity import digest
from sweeper.planning.resolver import Resolver
from sweeper.planning.sources import Start
from sweeper.planning.trainable import Trainable
from sweeper.search.sampler import Proposal, Sampler
from sweeper.space import resolved
from sweeper.space.document import Node
from sweeper.space.load import SearchSpace
from sweeper.space.points import Point
from sweeper.space.validation import field_names, nested
from sweeper.store.records import SweepPoint
from sweeper.store.settings import PlateauRule, SearchSettings
from sweeper.store.store import Store

Repeats = list[SweepPoint]  # the points of one proposal


class Planner:
    """Resolves the points that are known at the start. A search adds later ones with `add`."""

    def __init__(self, space: SearchSpace, store: Store, trainable: Trainable | None = None) -> None:
        self._space = space
        self.resolver = Resolver(space, store, trainables={trainable.name: trainable} if trainable else {})
        self.graph = self.resolver.graph
        model = self.resolver.main.model
        self._fields = set(field_names(model, "")) if model else set()

        self._sources = {need: Planner(source, store) for need, source in space.sources.items()}
        source_points = {need: (source.first_points, source.graph) for need, source in self._sources.items()}
        self._starts = sources.inherit(space, source_points, self._fields)

        self.stop_key, self.search_key = _keys(space, self.resolver.main.code)
        self.sampler = Sampler(space.space, space.sections.search, store.search_state(self.search_key))
        self.first_proposals = [self.add(proposal) for proposal in self.sampler.first()]
        self.first_points: list[SweepPoint] = [point for repeats in self.first_proposals for point in repeats]

        trials = [self.graph.trials[id] for id in {point.trial for point in self.first_points}]
        checks.check_needs(space, trials)
        report.check_axes(space, self.graph.values())
        self.notes = [*space.notes, *checks.notes(space, trials, self.resolver.unhashed_files)]

    def add(self, proposal: Proposal) -> Repeats:
        """Add a proposal's trials to the graph, and return its points."""
        return [joined for point in proposal for joined in self._add_point(point)]

    def refusal(self, proposal: Proposal) -> InputError | None:
        """Return the reason that a proposal can't be trained, if there is one."""
        try:
            for point in proposal:
                self.resolver.check(point.settings, self._starts.all[0].needs)
        except InputError as error:
            return error
        return None

    def _add_point(self, point: Point) -> Iterator[SweepPoint]:
        """Yield the point itself, or with `needs:` one for each of their points that goes with it."""
        starts = [Start(point.params, {})]
        if self._sources:
            starts = list(self._starts.joined(starts[0]))
        if not starts:
            rule = f"has no point that goes with {point.params}. Add it there, or under `set`."
            raise self._space.error_at("needs", rule, quiet=True)
        for params, needs in starts:
            settings = dict(point.settings)
            for name, need in needs.items():
                self.resolver.adopt(self._sources[name].graph, need.spec.id)
            if needs:
                # An inherited axis that is a field of this trainable too, such as the seed, sets that field.
                for name in filter(self._fields.__contains__, params):
                    settings.setdefault(name, Node(params[name], str(self._space.file)))
            trial = self.resolver.add(settings, needs)
            checks.check_trial(self._space, trial)
            if keep := self._space.sections.keep:
                self.graph.keep(trial.id, keep)
            yield SweepPoint(params=params, trial=trial.id)


def _keys(space: SearchSpace, code: str) -> tuple[str | None, str]:
    """The keys under which the store has the sweep's stopped trials, and its search's proposals."""
    sections = space.sections
    study = [code, sections.inputs, nested(space.space.fixed)]
    plateau = PlateauRule.convert(sections.plateau) if sections.plateau else None
    stop_key = digest([space.name, study, sections.stop_rules, plateau]) if sections.stop else None
    search = SearchSettings.convert(sections.search).model_dump(include={"method", "seed", "metric", "goal"})
    # The axes count in their order, as a draw is a position among an axis's values.
    return stop_key, digest([study, search, repr(resolved.searched_axes(space))])
