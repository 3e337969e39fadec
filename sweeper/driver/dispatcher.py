"""The scheduler's edge: it turns what happens into events, and carries out the actions that come back."""

import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Protocol, assert_never

from sweeper.contract.errors import RunError
from sweeper.driver.launcher import Launcher
from sweeper.driver.search_controller import SearchController
from sweeper.host import signals
from sweeper.planning.estimate import gpu_memory_key, speed_keys
from sweeper.planning.placement import Placement, gpu_shares
from sweeper.planning.plan import Plan
from sweeper.scheduler import actions, events, results
from sweeper.scheduler.members import DEFAULT_SLOT
from sweeper.scheduler.retry import JobFailure
from sweeper.scheduler.scheduler import Scheduler
from sweeper.scheduler.states import State
from sweeper.store.lease import DriverLease
from sweeper.worker.job import Job, JobStatus


class Progress(Protocol):
    def added(self, trials: int) -> None:
        """So many more trials are to be trained."""

    def changed(self, trial: str, state: State) -> None:
        """The trial has ended, or it is running and may have more in the store."""

    def stepped(self, steps: int) -> None: ...

    def warned(self, message: str) -> None: ...

    def informed(self, message: str) -> None: ...


class Dispatcher:
    """An executor calls `tick`, runs the jobs in `outbox`, and passes each one's status to `update`."""

    def __init__(
        self,
        plan: Plan,
        placement: Placement,
        search: SearchController,
        lease: DriverLease,
        scratch: Path | None,
        progress: Progress,
        track: Callable[[str, str], None],
    ) -> None:
        """`scratch` is a folder that the workers share, if they do. `track` is told what `progress.changed` is."""
        self.outbox: deque[Job] = deque()
        self._plan = plan
        self._slots = placement.slots
        self._search = search
        self._lease = lease
        self._progress = progress
        self._track = track
        self._launcher = Launcher(plan, placement.slots, search, lease, scratch, progress.warned)
        self._gpu_shares = gpu_shares(plan, placement)
        self._scheduler = Scheduler(
            self._gpu_shares,
            max_jobs=plan.space.sections.resources.slots,
            any_succeeded=any(point.trial in plan.stored for point in plan.points),
        )
        self._jobs: dict[int, Job] = {}
        self._statuses: dict[int, JobStatus] = {}  # the latest of each job that has sent one
        self._has_new_events = False  # since the scheduler's last tick
        self._add_stacks(events.StacksAdded(placement.stacks, placement.stack_sizes))

    @property
    def is_done(self) -> bool:
        return self._scheduler.is_idle and not self._plan.sampler.left

    @property
    def gave_up(self) -> bool:
        """Whether the sweep stops short, because every trial so far has failed."""
        return self._scheduler.gave_up and not self.is_done

    @property
    def jobs_to_come(self) -> int:
        """At most how many jobs will be started, without retries, beyond those in the outbox."""
        return self._scheduler.queued_stacks + self._plan.unproposed_points

    def tick(self, slots: int) -> None:
        """Fill the outbox with all the jobs that can now start on so many slots."""
        # Carrying out an action may bring new events, such as a stack that the store turns out to have.
        self._has_new_events = True
        while self._has_new_events and not signals.stop_requested():
            self._has_new_events = False
            if self._search.end_if_due():
                self._tell(events.SearchEnded(self._search.sweep.trials.keys()))
            for action in self._scheduler.handle(events.Tick(time.monotonic(), {DEFAULT_SLOT: slots})):
                self._carry_out(action)

    def update(self, number: int, status: JobStatus) -> None:
        """Take in a job's latest status. The one with its result must be its last."""
        job, rebuilder = self._jobs[number], self._launcher.rebuilder
        if not rebuilder.is_rebuilding(number):
            self._follow(job, status)
        if status.result:
            self.end(number, status.result)

    def end(self, number: int, result: results.JobResult) -> None:
        """Take in a job's result."""
        job, store = self._jobs.pop(number), self._plan.store
        self._statuses.pop(number, None)
        match result:
            case results.Completed(speed) if speed:
                for key in speed_keys(job.members, self._slots):
                    store.save_speed(key, speed)
            case results.NeedDamaged():
                self._launcher.forget_needs()
            case _ if isinstance(result, JobFailure):  # it may have died in the middle of a commit
                store.commits.recover(lambda writer: writer.startswith(job.writer))
        if self._launcher.rebuilder.is_rebuilding(number):
            self._launcher.rebuilder.ended(number, result)
            result = results.Deferred()
        self._tell(events.JobEnded(number, result))

    def _follow(self, job: Job, status: JobStatus) -> None:
        """Pass on what is new in a job's status."""
        is_first = job.number not in self._statuses
        previous = self._statuses.get(job.number, JobStatus(job.start))
        self._statuses[job.number] = status
        self._progress.stepped(status.steps_trained - previous.steps_trained)
        for message in status.warnings:
            self._progress.warned(message)
        if status.gpu_memory and not previous.gpu_memory:
            self._tell(events.GpuMeasured(job.number, status.gpu_memory))
        for checkpoint in status.checkpoints:
            if checkpoint not in previous.checkpoints:
                self._tell(events.CheckpointSaved(job.number, checkpoint))
        for trial in status.finished[len(previous.finished) :]:
            self._tell(events.TrialEnded(trial))
        if status.saves > previous.saves or (is_first and not status.result):
            for member in job.members:
                if member.trial not in status.finished:
                    self._show(member.trial, State.RUNNING)

    def _tell(self, event: events.Event) -> None:
        self._has_new_events = True
        for action in self._scheduler.handle(event):
            self._carry_out(action)

    def _carry_out(self, action: actions.Action) -> None:
        match action:
            case actions.StartJob():
                self._start_job(action)
            case actions.EndTrial():
                self._end_trial(action)
            case actions.AskForTrials():
                jobs_at_once = self._gpu_shares.at_once(self._plan.trainable.key)
                if stacks := self._search.propose(jobs_at_once, action.idle):
                    self._add_stacks(stacks)
            case actions.RecordGpuMemory(trainable, memory):
                self._plan.store.save_gpu_memory(gpu_memory_key(self._plan, self._slots, trainable), memory)
            case actions.Warn(message):
                self._progress.warned(message)
            case actions.Inform(message):
                self._progress.informed(message)
            case actions.Abort(reason):
                raise RunError(reason)
            case _:
                assert_never(action)

    def _add_stacks(self, event: events.StacksAdded) -> None:
        trials = {member.trial for stack in event.stacks for member in stack}
        self._plan.store.clear_failures(trials)
        self._progress.added(len(trials))
        self._tell(event)

    def _start_job(self, order: actions.StartJob) -> None:
        launch = self._launcher.launch(order)
        for event in launch.ended:
            self._tell(event)
        if not isinstance(launch.outcome, Job):
            self._tell(events.JobEnded(order.job, launch.outcome))
            return
        self._jobs[order.job] = launch.outcome
        self.outbox.append(launch.outcome)
        for member in order.members:
            self._search.trial_started(member.trial)

    def _end_trial(self, action: actions.EndTrial) -> None:
        trial = action.member.trial
        if action.failure:
            self._plan.store.fail(trial, action.failure)
            if action.member.replay:  # the trial itself stands
                self._progress.warned(f"{trial} can't be replayed for its weights: {action.failure.error}")
        self._lease.release(trial)
        self._search.trial_ended(trial)
        self._show(trial, action.state)

    def _show(self, trial: str, state: State) -> None:
        self._progress.changed(trial, state)
        self._track(trial, state)
