"""A plan, for people and as data."""

from dataclasses import asdict
from typing import Any

from pydantic_core import to_jsonable_python
from rich.filesize import decimal

from sweeper.analysis.wording import count, duration, printable, table
from sweeper.planning.changes import outdated
from sweeper.planning.estimate import Estimate
from sweeper.planning.plan import Plan
from sweeper.planning.savings import kept_weights
from sweeper.planning.trials import PlannedTrial
from sweeper.store.records import Sweep

MAX_REASONS = 5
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
        f"{plan.space.name}: {plan.space.sections.description.strip()}".removesuffix(": "),
        f"{count(len(plan.points), 'point')}: {trials}. {len(plan.stored):,} stored.",
    ]
    search = plan.space.sections.search
    if search.trials == "endless" and plan.search.left:
        lines.append("The search has no cap, so it goes on until Ctrl-C. --set search.trials=N bounds it.")
    elif plan.search.left:
        lines.append(f"The search will propose {plan.search.left:,} more as the scores come in.")
    lines += plan.notes
    lines += [f"The command {plan.script.missing}"] if plan.script and plan.script.missing else []
    lines += [
        f"No longer of use here: {count(number, 'stored trial')}, as {reason}."
        for reason, number in _outdated(plan)
    ]
    lines += [f"To download: {' '.join((data.wanted() or {}).values())}" for data in plan.downloads]
    return "\n".join(lines)


def _outdated(plan: Plan) -> list[tuple[str, int]]:
    if plan.unknown or not plan.members or not (before := plan.store.sweeps.find(Sweep, plan.space.name)):
        return []
    stopped = plan.store.stops(before.stop_key).trials() if before.stop_key else set()
    return outdated(before, plan.sweep, plan.store.finished() | stopped).most_common(MAX_REASONS)


def placement(plan: Plan) -> str:
    """Where the trials will train, and how they will share GPUs."""
    slots, replays = f"{count(plan.slots.count, 'slot')} of {plan.slots}", sum(m.replay for m in plan.members)
    again = f" and {replays:,} to replay for their weights" * bool(replays)
    where = (
        f"{len(plan.members) - replays:,} to train{again}, in {count(len(plan.stacks), 'stack')}, on {slots}."
    )
    return "\n".join([where, *_gpu_sharing(plan), *plan.slots.unusable])


def _gpu_sharing(plan: Plan) -> list[str]:
    shares = plan.gpu_shares
    if not shares.sharing:
        return []
    lines = [
        "gpu: auto measures the GPU memory that the first stack needs, and then runs as many at once as fit:"
        f" up to {max(map(shares.most, shares.sharing)):,} on a GPU, each with {count(plan.slots.cpu, 'core')}."
    ]
    measured = {trainable: memory for trainable in shares.sharing if (memory := plan.gpu_memory(trainable))}
    return lines + [f"By the last run: {shares.describe(*each)}" for each in measured.items()]


def describe(plan: Plan, estimate: Estimate | None) -> str:
    parts = [f"{contents(plan)}\n{placement(plan)}" if plan.members else contents(plan)]
    if plan.savings.asked:
        width = len(f"{plan.savings.asked:,}")
        rows = [(SAVINGS[name], f"{steps:>{width},}") for name, steps in asdict(plan.savings).items()]
        parts.append(table(("", "steps"), rows))
    kept, size = kept_weights(plan.trials.values())
    if kept:
        disk = f": {decimal(size)} of disk, with the checkpoints that replays start from" if size else ""
        parts.append(f"Weights are kept at {count(kept, 'step')} in all{disk}.")
    if not plan.members:
        parts += ["Nothing is left to train."] * (not plan.search.left)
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
            "trainable": own.trainable.name if isinstance(own, PlannedTrial) else own.trainable,
            "config": to_jsonable_python(own.config, by_alias=False),
            "needs": [known.get(need, need) for need in own.needs.values()],
            "stored": id in plan.stored,
        }
        for id, own in (plan.resolver.given | plan.trials).items()
    ]
    return {
        "name": plan.space.name,
        "points": [{"params": point.params, "trial": known[point.trial]} for point in plan.points],
        "trials": trials,
        "stacks": [[known[member.trial.id] for member in stack.members] for stack in plan.stacks],
        "unproposed": None
        if plan.space.sections.search.trials == "endless" and plan.search.left
        else plan.search.left,
        "outdated": dict(_outdated(plan)),
        "kept": dict(zip(("weights", "bytes"), kept_weights(plan.trials.values()), strict=True)),
        "steps": asdict(plan.savings),
        "downloads": [data.wanted() for data in plan.downloads],
        "estimate": estimate and asdict(estimate),
    }
