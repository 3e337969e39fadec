"""The state machine that takes every trial from waiting to its end."""

import math
import random
from collections import defaultdict, deque
from collections.abc import Iterable, Set
from dataclasses import replace
from itertools import count
from typing import assert_never

from sweeper.scheduler import events, results, retry
from sweeper.scheduler.actions import (
    Abort,
    Action,
    AskForTrials,
    EndTrial,
    Inform,
    RecordGpuMemory,
    StartJob,
    Warn,
)
from sweeper.scheduler.gpu_shares import GpuShares
from sweeper.scheduler.members import Member, Members, split
from sweeper.scheduler.queue import Dependency, QueuedStack, ReadyQueue, WaitingStacks, provided_by
from sweeper.scheduler.retry import RunningJob
from sweeper.scheduler.states import State, StateTable
from sweeper.store.records import Failure, GpuMemory

DEFER_SECONDS = 2
# While no point has succeeded: the failures after which stacks are taken at random, and the sweep gives up.
SHUFFLE_AFTER, GIVE_UP_AFTER = 3, 12


class Scheduler:
    """Call `handle` with each event, and carry out the actions that it returns, in order."""

    def __init__(
        self, gpu_shares: GpuShares, max_jobs: int | None = None, any_succeeded: bool = False
    ) -> None:
        """`max_jobs` limits the jobs that run at once. `any_succeeded` says that the store has a point's result."""
        self.states = StateTable()
        self._members: dict[str, Member] = {}
        self._needed: set[str] = set()
        self._wanted: Set[str] | None = None  # every trial, until a search ends early

        # A stack is in exactly one of these, by the state of its members.
        self._waiting = WaitingStacks()
        self._ready: dict[str, ReadyQueue] = defaultdict(ReadyQueue)  # by kind of slot
        self._running: dict[int, RunningJob] = {}
        self._deferred: deque[tuple[float, QueuedStack]] = deque()  # each with the time of its next try

        # What jobs have shown, by shape.
        self._stack_sizes: dict[str, int] = {}
        self._memory_limits: dict[str, int] = {}  # the members that a slot's memory holds
        self._without_fast_paths: set[str] = set()

        self._gpu_shares = gpu_shares
        self._max_jobs = max_jobs or math.inf
        self._any_succeeded = any_succeeded
        self._failures = 0
        self._now = 0.0
        self._job_numbers = count()
        self._random = random.Random(0)
        self._actions: list[Action] = []

    @property
    def is_idle(self) -> bool:
        """Whether every trial and every job has ended."""
        return not self.states.open_trials and not self._running

    @property
    def gave_up(self) -> bool:
        """Whether so many trials have failed, with no success, that no more are started."""
        return not self._any_succeeded and self._failures >= GIVE_UP_AFTER

    @property
    def queued_stacks(self) -> int:
        """The number of stacks that have still to start."""
        return len(self._waiting) + len(self._deferred) + sum(map(len, self._ready.values()))

    def handle(self, event: events.Event) -> list[Action]:
        self._actions = []
        match event:
            case events.Tick():
                self._tick(event)
            case events.StacksAdded():
                self._add_stacks(event)
            case events.SearchEnded(wanted):
                self._wanted = wanted
            case events.CheckpointSaved(job, checkpoint):
                running = self._running[job]
                running.saved_step = max(running.saved_step, checkpoint.step)
                self._release(checkpoint)
            case events.GpuMeasured(job, memory):
                self._gpu_measured(self._running[job], memory)
            case events.TrialEnded(trial, state, failure):
                self._end_trial(self._members[trial], state, failure)
            case events.JobEnded(job, result):
                self._end_job(self._running.pop(job), result)
            case _:
                assert_never(event)
        return self._actions

    # From waiting to ready

    def _add_stacks(self, event: events.StacksAdded) -> None:
        self._stack_sizes |= event.stack_sizes
        for members in event.stacks:
            for member in members:
                self.states.add(member.trial)
                self._members[member.trial] = member
                self._needed.update(member.needs)
        for stack in self._waiting.add(event.stacks, self.states.is_open):
            self._make_ready(stack)

    def _release(self, dependency: Dependency) -> None:
        for stack in self._waiting.release(dependency):
            self._make_ready(stack)

    def _make_ready(self, stack: QueuedStack) -> None:
        self._move(stack.members, State.READY)
        self._ready[stack.members[0].slot].push(stack)

    def _move(self, members: Iterable[Member], state: State) -> None:
        for member in members:
            self.states.move(member.trial, state)

    # From ready to running

    def _tick(self, tick: events.Tick) -> None:
        self._now = tick.now
        while self._deferred and self._deferred[0][0] <= tick.now:
            self._make_ready(self._deferred.popleft()[1])
        # Dropping a trial may release stacks for any kind of slot, so all are looked at again after each stack.
        while True:
            free = [slot for slot, slot_count in tick.slots.items() if self._has_room(slot, slot_count)]
            queue = next((self._ready[slot] for slot in free if self._ready[slot]), None)
            if queue is None:
                break
            if stack := self._next_stack(queue):
                self._start_job(stack)
        if not self._deferred:
            self._actions += [AskForTrials(slot, idle=not self.states.open_trials) for slot in free]

    def _has_room(self, slot: str, slot_count: int) -> bool:
        """Whether another job may start. The last may ask for more than is free, and then waits in Ray."""
        if self.gave_up or len(self._running) >= self._max_jobs:
            return False
        jobs = [job for job in self._running.values() if job.order.members[0].slot == slot]
        if any(job.is_kept_alone for job in jobs):
            return False
        slots_taken = sum(job.order.reservation.share for job in jobs)
        return round(slots_taken, 6) < slot_count

    def _next_stack(self, queue: ReadyQueue) -> QueuedStack | None:
        """Take the next stack that is still wanted, at a size that its slot can hold."""
        while queue:
            # Only the sweep's first arm may be broken, so repeated failures send it to all the others.
            shuffle = not self._any_succeeded and self._failures >= SHUFFLE_AFTER
            stack = queue.pop(self._random.randrange(len(queue)) if shuffle else 0)
            members = self._drop_unwanted(stack.members)
            if not members:
                continue
            limit = self._memory_limits.get(members[0].shape, len(members))
            if len(members) <= limit:
                return replace(stack, members=members)
            for part in split(members, math.ceil(len(members) / limit)):
                queue.push(QueuedStack(part))
        return None

    def _drop_unwanted(self, members: Members) -> Members:
        """End the members that the search no longer wants, and return the others."""
        wanted = []
        for member in members:
            if self._wanted is None or member.trial in self._wanted:
                wanted.append(member)
            else:
                self._end_trial(member, State.DROPPED)
        return tuple(wanted)

    def _start_job(self, stack: QueuedStack) -> None:
        first = stack.members[0]
        others_share = any(job.order.reservation.share < 1 for job in self._running.values())
        order = StartJob(
            job=next(self._job_numbers),
            members=stack.members,
            reservation=self._gpu_shares.reserve(first.trainable, stack.failed_among, others_share),
            fast_paths=first.shape not in self._without_fast_paths,
            others_ready=bool(self._ready[first.slot]),
        )
        self._move(stack.members, State.RUNNING)
        self._running[order.job] = RunningJob(order, stack)
        self._actions.append(order)

    def _gpu_measured(self, job: RunningJob, memory: GpuMemory) -> None:
        job.measured = True
        trainable = job.order.members[0].trainable
        if self._gpu_shares.measured(trainable, memory):
            self._actions.append(RecordGpuMemory(trainable, memory))
            self._actions.append(Inform(self._gpu_shares.describe(trainable, memory)))

    # From running to the end, or back to ready

    def _end_trial(self, member: Member, state: State, failure: Failure | None = None) -> None:
        self.states.move(member.trial, state)
        self._actions.append(EndTrial(member, state, failure))
        if state is State.FINISHED and member.trial not in self._needed:
            self._any_succeeded = True
        # Those that wait for a checkpoint which it never saved now train those steps themselves.
        for dependency in provided_by(member):
            self._release(dependency)

    def _end_job(self, job: RunningJob, result: results.JobResult) -> None:
        unfinished = tuple(member for member in job.order.members if self.states.is_open(member.trial))
        if isinstance(result, results.StoreFailed):
            self._actions.append(Abort(f"Training can't go on. {result.failure.error}"))
            return
        if not unfinished:
            if isinstance(result, results.Completed):
                self._job_succeeded(job, result.speed.most_members if result.speed else None)
            return
        match result:
            case results.Completed() | results.Paused() | results.CheckpointDamaged():
                self._make_ready(QueuedStack(unfinished))
            case results.Regrouped(groups):
                for group in groups:
                    if members := tuple(member for member in unfinished if member.trial in group):
                        self._make_ready(QueuedStack(members))
            case results.Pruned(step):
                self._move(unfinished, State.READY)
                stack_size = self._stack_sizes.get(unfinished[0].shape, 1)
                self._ready[unfinished[0].slot].push_survivors(unfinished, step, stack_size)
            case results.Deferred():
                self._move(unfinished, State.DEFERRED)
                self._deferred.append((self._now + DEFER_SECONDS, replace(job.stack, members=unfinished)))
            case results.NeedDamaged():
                for member in unfinished:
                    self._end_trial(member, State.DROPPED)
            case _:
                self._job_failed(job, unfinished, result)

    def _job_succeeded(self, job: RunningJob, memory_limit: int | None) -> None:
        first = job.order.members[0]
        if memory_limit:
            self._memory_limits[first.shape] = memory_limit
        succeeded_only_alone = job.stack.failed_among and job.order.reservation.share == 1
        if succeeded_only_alone and self._gpu_shares.succeeded_alone(first.trainable, job.stack.failed_among):
            jobs = self._gpu_shares.per_gpu(first.trainable)
            self._actions.append(
                Inform(f"A stack succeeded only alone, so each GPU now runs {jobs:,} at once.")
            )

    def _job_failed(self, job: RunningJob, unfinished: Members, result: retry.JobFailure) -> None:
        first = unfinished[0]
        decision = retry.decide(job, unfinished, result, self._jobs_on_gpu(job))
        if isinstance(decision, Failure):
            self._failures += 1
            self._end_trial(first, State.FAILED, decision)
            if self.gave_up:
                self._actions.append(Warn("Every trial so far has failed, so the sweep stops here."))
            return
        if decision.warning:
            self._actions.append(Warn(decision.warning))
        if decision.without_fast_paths:
            self._without_fast_paths.add(first.shape)
        if decision.max_members:
            self._memory_limits[first.shape] = decision.max_members
        for stack in decision.stacks:
            self._make_ready(stack)

    def _jobs_on_gpu(self, job: RunningJob) -> int:
        """The most jobs that may have shared a job's GPU. One that was measured has reserved less than its part."""
        reservation = job.order.reservation
        if reservation.share == 1 or job.is_kept_alone:
            return 1
        if reservation.measures:
            return self._gpu_shares.per_gpu(job.order.members[0].trainable)
        return round(1 / reservation.share)
