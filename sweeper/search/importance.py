"""How much each axis matters to a score."""

from collections.abc import Mapping, Sequence
from typing import Any

from sweeper.space.distributions import is_number

MIN_POINTS, MAX_POINTS = 10, 2000


def importances(points: Sequence[Mapping[str, Any]], costs: Sequence[float]) -> dict[str, float]:
    """Shares of 1: Optuna's PED-ANOVA, of being among the best tenth, or the best five.

    Numbers count by their rank, so that an axis's scale, and how often a region was tried, matter little.
    """
    every = len(points) // MAX_POINTS + 1
    points, costs = points[::every], costs[::every]
    if len(points) < MIN_POINTS or len(set(costs)) < 2:
        return {}
    from sweeper.search.quiet import optuna

    places: list[dict[str, int]] = [{} for _ in points]
    distributions: dict[str, Any] = {}
    for name in {name: None for point in points for name in point}:
        values = {at: point[name] for at, point in enumerate(points) if name in point}
        if not (numeric := all(map(is_number, values.values()))):
            values = {at: repr(value) for at, value in values.items()}
        order = {value: place for place, value in enumerate(sorted(set(values.values())))}
        if len(order) > 1:
            for at, value in values.items():
                places[at][name] = order[value]
            distributions[name] = (
                optuna.distributions.IntDistribution(0, len(order) - 1)
                if numeric
                else optuna.distributions.CategoricalDistribution(range(len(order)))
            )
    if len(distributions) < 2:
        return {}
    study = optuna.create_study()
    study.add_trials(
        optuna.trial.create_trial(
            params=own, distributions={name: distributions[name] for name in own}, value=cost
        )
        for own, cost in zip(places, costs, strict=True)
    )
    evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=max(0.1, 5 / len(points)))
    return optuna.importance.get_param_importances(study, evaluator=evaluator)
