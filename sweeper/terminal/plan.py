"""A plan, for people and as data."""

from dataclasses import asdict
from typing import Any

from sweeper.answer.wording import count, duration, printable, table
from sweeper.planning.estimate import Estimate
from sweeper.planning.plan import Plan

SAVINGS = {
    "asked": "every point alone, with its needs",
    "equivalent": "less points that are the same trial",
    "needs": "less needs that are shared",
    "stored": "less what is stored",
    "prefixes": "less first steps that are shared",
    "left": "to train",
}


def contents(plan: Plan) -> str:
    """What `run` says as it starts."""
    own = len({point.trial for point in plan.points})
    trials = count(own, "distinct trial")
    if len(plan.specs) > own:
        trials += f", and {len(plan.specs) - own:,} more that they need"
    lines = [
        f"{plan.sweep.name}: {plan.sweep.description}".removesuffix(": "),
        f"{count(len(plan.points), 'point')}: {trials}. {len(plan.stored):,} stored.",
    ]
    lines += [f"To download: {' '.join((data.wanted() or {}).values())}" for data in plan.downloads]
    return "\n".join(lines)


def placement(plan: Plan) -> str:
    slots = f"{count(plan.slots.count, 'slot')} of {plan.slots}"
    return f"{len(plan.members):,} to train, in {count(len(plan.stacks), 'stack')}, on {slots}."


def describe(plan: Plan, estimate: Estimate | None) -> str:
    parts = [f"{contents(plan)}\n{placement(plan)}" if plan.members else contents(plan)]
    if plan.savings.asked:
        width = len(f"{plan.savings.asked:,}")
        rows = [(SAVINGS[name], f"{steps:>{width},}") for name, steps in asdict(plan.savings).items()]
        parts.append(table(("", "steps"), rows))
    if not plan.members:
        parts.append("Nothing is left to train.")
    elif estimate:
        where = "of GPU memory a slot" if plan.slots.gpu else "of memory"
        parts.append(f"Expect about {duration(estimate.seconds)} and {estimate.memory / 1e9:.1f} GB {where}.")
    elif all(member.trial.steps is not None for member in plan.members):
        parts.append("Time and memory are not known on this machine yet. --measure times a few steps.")
    else:
        parts.append("Time and memory will be known once a trial of it has run on this machine.")
    return printable("\n\n".join(parts))


def as_data(plan: Plan, estimate: Estimate | None) -> dict[str, Any]:
    known = {id: None if id in plan.unknown else id for id in plan.specs}
    trials = [
        {
            "id": known[id],
            "trainable": spec.trainable,
            "config": spec.config,
            "needs": [known.get(need, need) for need in spec.needs.values()],
            "stored": id in plan.stored,
        }
        for id, spec in plan.specs.items()
    ]
    return {
        "name": plan.sweep.name,
        "points": [{"params": point.params, "trial": known[point.trial]} for point in plan.points],
        "trials": trials,
        "stacks": [[known[member.trial.id] for member in stack.members] for stack in plan.stacks],
        "steps": asdict(plan.savings),
        "downloads": [data.wanted() for data in plan.downloads],
        "estimate": estimate and asdict(estimate),
    }
