"""A plan, for people and as data."""

from dataclasses import asdict
from typing import Any

from pydantic_core import to_jsonable_python
from rich.filesize import decimal

from sweeper.analysis.wording import count, duration, printable, table
from sweeper.planning.changes import outdated
from sweeper.planning.estimate import Estimate, gpu_memory_key
from sweeper.planning.placement import Placement, gpu_shares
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


def describe_contents(plan: Plan) -> str:
    """What `run` says as it starts."""
    distinct = len({point.trial for point in plan.points})
    trials = count(distinct, "distinct trial")
    if len(plan.graph) > distinct:
        trials += f", and {len(plan.graph) - distinct:,} more that they need"
    lines = [
        f"{plan.space.name}: {plan.space.sections.description.strip()}".removesuffix(": "),
        f"{count(len(plan.points), 'point')}: {trials}. {len(plan.stored):,} stored.",
    ]
    if _is_endless(plan):
        lines.append("The search has no cap, so it goes on until Ctrl-C. --set search.trials=N bounds it.")
    elif plan.sampler.left:
        lines.append(f"The search will propose {plan.sampler.left:,} more as the scores come in.")
    lines += plan.planner.notes
    if plan.trainable.script and plan.trainable.script.missing:
        lines.append(f"The command {plan.trainable.script.missing}")
    for reason, number in _outdated(plan):
        lines.append(f"No longer of use here: {count(number, 'stored trial')}, as {reason}.")
    lines += [f"To download: {' '.join((data.wanted() or {}).values())}" for data in plan.downloads]
    return "\n".join(lines)


def _is_endless(plan: Plan) -> bool:
    return plan.space.sections.search.trials == "endless" and bool(plan.sampler.left)


def _outdated(plan: Plan) -> list[tuple[str, int]]:
    """The commonest reasons for which stored trials no longer serve their points, each with its count."""
    if plan.provisional or not plan.members:
        return []
    if not (before := plan.store.sweeps.find(Sweep, plan.space.name)):
        return []
    stopped = plan.store.stops(before.stop_key).trials() if before.stop_key else set()
    return outdated(before, plan.sweep, plan.store.finished() | stopped).most_common(MAX_REASONS)


def describe_placement(plan: Plan, placement: Placement) -> str:
    """Where the trials will train, and how they will share GPUs."""
    slots = placement.slots
    where = f"{count(slots.count, 'slot')} of {slots}"
    replays = sum(member.replay for member in plan.members)
    work = f"{len(plan.members) - replays:,} to train"
    if replays:
        work += f" and {replays:,} to replay for their weights"
    first = f"{work}, in {count(len(placement.stacks), 'stack')}, on {where}."
    if not plan.members:
        first = f"The search goes on, on {where}."
    return "\n".join([first, *_gpu_sharing(plan, placement), *slots.unusable])


def _gpu_sharing(plan: Plan, placement: Placement) -> list[str]:
    shares = gpu_shares(plan, placement)
    if not shares.sharing:
        return []
    most = max(map(shares.max_per_gpu, shares.sharing))
    lines = [
        "gpu: auto measures the GPU memory that the first stack needs, and then runs as many at once as fit:"
        f" up to {most:,} on a GPU, each with {count(placement.slots.cpu, 'core')}."
    ]
    for trainable in shares.sharing:
        memory = plan.store.gpu_memory(gpu_memory_key(plan, placement.slots, trainable))
        if memory:
            lines.append(f"By the last run: {shares.describe(trainable, memory)}")
    return lines


def describe(plan: Plan, placement: Placement | None, estimate: Estimate | None) -> str:
    """What `plan` prints. A plan with nothing to train has no placement."""
    parts = [describe_contents(plan)]
    if placement:
        parts[0] += f"\n{describe_placement(plan, placement)}"
    if plan.savings.asked:
        width = len(f"{plan.savings.asked:,}")
        rows = [(SAVINGS[name], f"{steps:>{width},}") for name, steps in asdict(plan.savings).items()]
        parts.append(table(("", "steps"), rows))
    kept, size = kept_weights(plan.graph)
    if kept:
        disk = f": {decimal(size)} of disk, with the checkpoints that replays start from" if size else ""
        parts.append(f"Weights are kept at {count(kept, 'step')} in all{disk}.")
    if placement:
        parts.append(_describe_estimate(plan, placement, estimate))
    elif not plan.sampler.left:
        parts.append("Nothing is left to train.")
    return printable("\n\n".join(parts))


def _describe_estimate(plan: Plan, placement: Placement, estimate: Estimate | None) -> str:
    if estimate:
        where = "of GPU memory a slot" if placement.slots.gpu else "of memory"
        return f"Expect about {duration(estimate.seconds)} and {estimate.memory / 1e9:.1f} GB {where}."
    if all(member.steps is not None for member in plan.members):
        return "Time and memory are not known on this machine yet. --measure times a few steps."
    return "Time and memory will be known once a trial of it has run on this machine."


def as_data(plan: Plan, placement: Placement | None, estimate: Estimate | None) -> dict[str, Any]:
    """What `plan --json` prints. A provisional id is null."""

    def shown(id: str) -> str | None:
        return None if id in plan.provisional else id

    trials = []
    for id in plan.graph:
        trial = plan.trials.get(id) or plan.graph[id]  # a planned trial's spec would take time to make
        trials.append(
            {
                "id": shown(id),
                "trainable": trial.trainable.name if isinstance(trial, PlannedTrial) else trial.trainable,
                "config": to_jsonable_python(trial.config, by_alias=False),
                "needs": [shown(need) for need in trial.needs.values()],
                "stored": id in plan.stored,
            }
        )
    stacks = placement.stacks if placement else []
    kept, size = kept_weights(plan.graph)
    return {
        "name": plan.space.name,
        "points": [{"params": point.params, "trial": shown(point.trial)} for point in plan.points],
        "trials": trials,
        "stacks": [[shown(member.trial) for member in stack] for stack in stacks],
        "unproposed": None if _is_endless(plan) else plan.sampler.left,
        "outdated": dict(_outdated(plan)),
        "kept": {"weights": kept, "bytes": size},
        "steps": asdict(plan.savings),
        "downloads": [data.wanted() for data in plan.downloads],
        "estimate": asdict(estimate) if estimate else None,
    }
