"""One rung of successive halving, judged by Optuna's pruner."""

import math
from bisect import bisect_left
from collections.abc import Sequence

from sweeper.store.settings import HalvingRule

RUNG = "completed_rung_0"  # where the pruner looks for other trials' values


def cutoff(rule: HalvingRule, arrivals: Sequence[float], earlier: Sequence[float]) -> float | None:
    """The least cost among the `arrivals` that may not go on. They are judged together, and less is better."""
    from sweeper.search.quiet import optuna

    def pruned(index: int) -> bool:
        pruner = optuna.pruners.SuccessiveHalvingPruner(min_resource=1, reduction_factor=rule.factor)
        study = optuna.create_study(pruner=pruner)
        # Rivals of infinite cost make room for `spare` more trials to go on.
        padding = [math.inf] * (rule.spare * rule.factor)
        rivals = [*earlier, *costs[:index], *costs[index + 1 :], *padding]
        study.add_trials(optuna.trial.create_trial(value=cost, system_attrs={RUNG: cost}) for cost in rivals)
        trial = study.ask()
        trial.report(costs[index], step=1)
        return trial.should_prune()

    costs = sorted(arrivals)
    first = bisect_left(range(len(costs)), True, key=pruned)
    return costs[first] if first < len(costs) else None
