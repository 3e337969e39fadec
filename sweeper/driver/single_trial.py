"""Preparing one config for a loop that is not sweeper's to train, as in a user's own Ray Tune experiment."""

import os
import time
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from sweeper.contract.errors import RunError
from sweeper.contract.trial import Trial
from sweeper.driver.dispatcher import Dispatcher
from sweeper.driver.search_controller import SearchController
from sweeper.planning.placement import place
from sweeper.planning.plan import Plan, make_plan
from sweeper.planning.slots import Slots
from sweeper.planning.trainable import Trainable, load_weights
from sweeper.planning.trials import PlannedTrial
from sweeper.space.load import from_mapping
from sweeper.store.store import Store
from sweeper.terminal.progress import LiveProgress
from sweeper.worker import fetching
from sweeper.worker.supervisor import Supervisor

POLL_SECONDS = 0.5


def prepare(
    trainable: Trainable, project: Path, store: str, config: Mapping[str, Any], slots: Slots, folder: Path
) -> tuple[PlannedTrial, Trial]:
    """Validate a config, train any needs that the store lacks, and fetch them into `folder`.

    It returns the planned trial, and the `Trial` to hand its trainable. The trial itself is never stored.
    """
    os.chdir(project)  # as under `sweeper run`
    space = from_mapping({"trainable": trainable.name, "config": config}, project / "tune_trainable")
    plan = make_plan(space, Store(store), trainable)
    for planned in plan.trials.values():
        for data in planned.inputs:
            if data.wanted():
                data.fetch()
    if plan.provisional:
        plan = make_plan(space, Store(store), trainable)
    planned = plan.trials[plan.points[0].trial]
    if needs := [member for member in plan.members if member.trial != planned.id]:
        # None may wait for the trial itself to train the steps that they share.
        needs = [
            replace(need, fork=None, leader=None) if need.leader == planned.id else need for need in needs
        ]
        plan = replace(plan, members=needs, store=Store(store, create=True))
        _train_needs(plan, slots)

    trial = Trial(folder / "outputs", device=slots.device, id=planned.id)
    trial.outputs.mkdir()
    trial.configs = {name: plan.graph[id].config for name, id in planned.needs.items()}
    trial.loaders = {
        name: partial(load_weights, plan.trials[id].trainable if id in plan.trials else None)
        for name, id in planned.needs.items()
    }
    for name, id in planned.needs.items():
        if not (result := plan.store.result(id)) or result.status != "done":
            failure = plan.store.failure(id)
            reason = failure.error if failure else ""
            raise RunError(f"The need {name} ({id}) did not finish. {reason}".strip())
    fetching.fetch_inputs(planned.config, plan.store, folder)
    fetching.fetch_needs(trial, planned.spec, plan.graph, plan.store, folder)
    return planned, trial


def _train_needs(plan: Plan, slots: Slots) -> None:
    """Run a plan's jobs one after another on this slot. Other processes that want the same needs wait for them."""
    supervisor = Supervisor()
    placement = place(plan, slots)
    with plan.store.lease("") as lease, LiveProgress(plan) as progress:
        search = SearchController(plan, placement, progress.warned, on_new_points=lambda sweep: None)
        dispatcher = Dispatcher(
            plan, placement, search, lease, None, progress, track=lambda trial, state: None
        )
        try:
            while not (dispatcher.is_done or dispatcher.gave_up):
                dispatcher.tick(slots=1)
                if not dispatcher.outbox:
                    time.sleep(POLL_SECONDS)
                    continue
                job = dispatcher.outbox.popleft()
                supervisor.start(job)
                while not (status := supervisor.wait(POLL_SECONDS)).result:
                    dispatcher.update(job.number, status)
                dispatcher.update(job.number, status)
        finally:
            supervisor.close()
