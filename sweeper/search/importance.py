"""How much each axis matters to a score."""

from collections.abc import Mapping, Sequence
from typing import Any

from sweeper.space.distributions import is_number

MIN_POINTS = 10
MAX_POINTS = 2000


def importances(points: Sequence[Mapping[str, Any]], costs: Sequence[float]) -> dict[str, float]:
    """Each axis's importance, as shares of 1: Optuna's PED-ANOVA, of being among the best tenth or the best five.

    Numbers count by their rank, so that an axis's scale, and how often a region was tried, matter little.
    """
    stride = len(points) // MAX_POINTS + 1
    points, costs = points[::stride], costs[::stride]
    if len(points) < MIN_POINTS or len(set(costs)) < 2:
        return {}
    from sweeper.search.quiet import optuna

    ranks: list[dict[str, int]] = [{} for _ in points]
    distributions: dict[str, Any] = {}
    for name in {name: None for point in points for name in point}:
        values = {index: point[name] for index, point in enumerate(points) if name in point}
        numeric = all(map(is_number, values.values()))
        if not numeric:
            values = {index: repr(value) for index, value in values.items()}
        rank_of = {value: rank for rank, value in enumerate(sorted(set(values.values())))}
        if len(rank_of) > 1:
            for index, value in values.items():
                ranks[index][name] = rank_of[value]
            if numeric:
                distributions[name] = optuna.distributions.IntDistribution(0, len(rank_of) - 1)
            else:
                distributions[name] = optuna.distributions.CategoricalDistribution(range(len(rank_of)))
    if len(distributions) < 2:
        return {}
    study = optuna.create_study()
    study.add_trials(
        optuna.trial.create_trial(
            params=params, distributions={name: distributions[name] for name in params}, value=cost
        )
        for params, cost in zip(ranks, costs, strict=True)
    )
    evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=max(0.1, 5 / len(points)))
    return optuna.importance.get_param_importances(study, evaluator=evaluator)
