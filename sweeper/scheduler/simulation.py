"""The real scheduler on a simulated clock, with jobs that take known times."""

import heapq
from collections.abc import Callable, Iterator, Sequence
from itertools import count

from sweeper.scheduler import events
from sweeper.scheduler.actions import StartJob
from sweeper.scheduler.gpu_shares import GpuShares
from sweeper.scheduler.members import DEFAULT_SLOT, Members
from sweeper.scheduler.results import Completed
from sweeper.scheduler.scheduler import Scheduler
from sweeper.store.records import Speed


def simulate(stacks: Sequence[Members], speed_of: Callable[[Members], Speed], slots: int) -> float:
    """Return the seconds that these stacks take on so many slots."""
    scheduler = Scheduler(GpuShares())
    scheduler.handle(events.StacksAdded(stacks))
    coming: list[tuple[float, int, events.Event]] = []
    order = count()
    now = 0.0
    while not scheduler.is_idle:
        for action in scheduler.handle(events.Tick(now, {DEFAULT_SLOT: slots})):
            if isinstance(action, StartJob):
                for seconds, event in _events_of(action, speed_of(action.members)):
                    heapq.heappush(coming, (now + seconds, next(order), event))
        now = coming[0][0]
        while coming and coming[0][0] == now:
            scheduler.handle(heapq.heappop(coming)[2])
    return now


def _events_of(job: StartJob, speed: Speed) -> Iterator[tuple[float, events.Event]]:
    """Yield what a job that succeeds will tell the scheduler, each with its seconds from the job's start."""

    def seconds(steps: int) -> float:
        return len(job.members) * (speed.fixed_seconds + steps * speed.step_seconds)

    steps = job.members[0].steps_left
    for member in job.members:
        for checkpoint in member.keeps:
            yield (
                seconds(min(steps, checkpoint.step - member.start)),
                events.CheckpointSaved(job.job, checkpoint),
            )
    for member in job.members:
        yield seconds(steps), events.TrialEnded(member.trial)
    yield seconds(steps), events.JobEnded(job.job, Completed())
