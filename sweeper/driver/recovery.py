"""What becomes of the members that a job leaves undone."""

import math
import random
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

from sweeper.planning.gpu_shares import lacked_room
from sweeper.planning.packing import PlannedStack, split
from sweeper.planning.plan import Plan
from sweeper.planning.schedule import Schedule
from sweeper.planning.sharing import Member
from sweeper.store.records import Failure
from sweeper.worker.job import HUNG, Fault, Job, JobStatus

LOSSES_A_DEATH = 4  # a trial may be what brings its machines down
DOUBT_AFTER, GIVE_UP_AFTER = 3, 12  # trials that have failed, with no point done
DIED = "Its process died twice. It may have crashed, or run out of memory."


def _symptom_of_crowding(failure: Failure | None, fault: Fault | None) -> str | None:
    """How a job ended, if the jobs beside it may be to blame. The system kills a process that lacks room."""
    if failure is None:
        return "died twice"
    if fault == "hung":
        return "passed its time limit"
    return "ran out of memory" if lacked_room(failure) else None


class Recovery:
    """It feeds the schedule. A stack is halved until the member at fault is alone, and only that one fails."""

    def __init__(self, plan: Plan, schedule: Schedule, warn: Callable[[str], None]) -> None:
        self._plan, self._schedule, self._warn = plan, schedule, warn
        self.most: dict[str, int] = {}  # the members that a slot's memory holds, by shape
        self.plain: set[str] = set()  # the shapes that train without CUDA graphs and kernels
        self._survivors: dict[object, list[Member]] = defaultdict(list)  # of halving, until they fill a stack
        self._failures, self._works = 0, any(point.trial in plan.stored for point in plan.points)

    @property
    def waiting(self) -> bool:
        return bool(self._schedule.ready or self._survivors)

    @property
    def hopeless(self) -> bool:
        return not self._works and self._failures >= GIVE_UP_AFTER

    def succeeded(self, trial: str) -> None:
        self._works = self._works or trial not in self._plan.sweep.needed

    def pop(self) -> PlannedStack | None:
        """While all has failed, stacks are taken from all over the sweep, as only its first arm may be broken."""
        while True:
            if not self._schedule.ready and self._survivors:
                self.requeue(self._survivors.pop(next(iter(self._survivors))))
            doubtful = not self._works and self._failures >= DOUBT_AFTER and self._schedule.ready
            stack = self._schedule.pop(random.randrange(self._schedule.ready) if doubtful else 0)
            most = stack and self.most.get(stack.members[0].trial.shape)
            if not (stack and most and len(stack.members) > most):
                return stack
            self.requeue(stack.members, math.ceil(len(stack.members) / most))

    def requeue(self, members: list[Member], parts: int = 1, deaths: float = 0) -> None:
        for part in split(members, parts):
            self._schedule.push(PlannedStack(part, deaths))

    def settle(
        self, stack: PlannedStack, job: Job, news: JobStatus, node_lost: bool, silence: float
    ) -> Failure | None:
        """Requeue the members that are left. If one is to blame, it returns that one's failure."""
        undone = [member for member in stack.members if member.trial.id not in news.finished]
        hung = job.timeout and silence > job.timeout and not node_lost
        failure = news.failure or (Failure(error=HUNG.format(job.timeout)) if hung else None)
        got_further = news.saved and news.step > stack.died_at
        deaths = 0 if got_further else stack.deaths
        if not undone:
            return None
        if not news.over and not news.failure:
            self._warn("A worker has died. Its trials go on from their checkpoints.")
        if news.fault == "unbegun":
            self._schedule.push(stack)
        elif news.fault == "checkpoint" or (news.paused and not failure):
            if news.paused and job.until is None:
                self._gather(undone, news.step)
            else:
                self.requeue(undone)
        elif failure and news.fault == "fast path" and job.fast_paths:
            self._warn(f"A stack goes on without CUDA graphs and kernels. {failure.error}")
            self.plain.add(undone[0].trial.shape)
            self.requeue(undone)
        elif not failure and (deaths := deaths + (1 / LOSSES_A_DEATH if node_lost else 1)) < 2:
            self._schedule.push(replace(stack, members=undone, deaths=deaths, died_at=news.step))
        elif job.may_have_neighbours(news) and (symptom := _symptom_of_crowding(failure, news.fault)):
            self._warn(f"A stack {symptom} on a shared GPU, and runs again with more of it.")
            jobs_on_gpu = self._jobs_on_gpu(stack, job)
            self._schedule.push(replace(stack, members=undone, died_at=news.step, failed_among=jobs_on_gpu))
        elif len(stack.members) > 1:
            if news.fault == "memory":
                self._warn(f"A stack of {len(stack.members)} ran out of memory, and goes on as two.")
                self.most[undone[0].trial.shape] = math.ceil(len(stack.members) / 2)
            self.requeue(undone, 2)
        else:
            self._failures += 1
            return failure or Failure(error=DIED)
        return None

    def _jobs_on_gpu(self, stack: PlannedStack, job: Job) -> int:
        """The most jobs that may have shared a job's GPU. One that was measured has reserved less than its part."""
        if job.reservation.measures:
            return self._plan.gpu_shares.per_gpu(stack.trainable)
        return round(1 / job.reservation.share)

    def _gather(self, members: list[Member], step: int) -> None:
        trial = members[0].trial
        key, most = (trial.shape, trial.steps, step), self._plan.stack_size(trial)
        if len(self._survivors[key]) + len(members) > most:
            self.requeue(self._survivors.pop(key))
        self._survivors[key] += members
