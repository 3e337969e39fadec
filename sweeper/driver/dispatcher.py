"""The driver's side of training: handing out stacks, and recovering from what happens to them."""

import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from itertools import takewhile
from pathlib import Path
from typing import Protocol

from sweeper.contract.errors import RunError
from sweeper.driver.rebuilder import CheckpointRebuilder
from sweeper.driver.recovery import Recovery
from sweeper.driver.search_controller import SearchController
from sweeper.planning import history
from sweeper.planning.estimate import speed_keys
from sweeper.planning.gpu_shares import Reservation
from sweeper.planning.history import Stretch
from sweeper.planning.packing import PlannedStack
from sweeper.planning.plan import Plan
from sweeper.planning.schedule import Schedule
from sweeper.planning.sharing import Member
from sweeper.store.lease import DriverLease
from sweeper.store.records import Failure, GpuMemory
from sweeper.worker.job import SHIFT_SECONDS, Job, JobStatus

SOON_SECONDS = 45
RECHECK_SECONDS = 2
MAX_JOBS = 1000


class Progress(Protocol):
    def changed(self, trial: str, status: str) -> None:
        """The trial is `running` and may have more in the store, or it is `finished`, `failed` or `dropped`."""

    def stepped(self, steps: int) -> None: ...

    def warned(self, message: str) -> None: ...

    def informed(self, message: str) -> None: ...


@dataclass
class _Running:
    stack: PlannedStack
    job: Job
    news: JobStatus
    began: float = field(default_factory=time.monotonic)
    heard: float | None = None

    @property
    def silence(self) -> float:
        return time.monotonic() - self.heard if self.heard else 0

    def ends_soon(self) -> bool:
        """By its speed so far. Where that says nothing, it may end at any time in its first minutes."""
        steps, taken = self.stack.members[0].trial.steps, time.monotonic() - self.began
        if steps is None or self.news.step <= self.job.start:
            return taken < 4 * SOON_SECONDS
        return taken * (steps - self.news.step) / (self.news.step - self.job.start) < SOON_SECONDS


class Dispatcher:
    def __init__(
        self,
        plan: Plan,
        steering: SearchController,
        lease: DriverLease,
        scratch: Path | None,
        progress: Progress,
        track: Callable[[str, str], None],
    ) -> None:
        """`track` is told what `progress.changed` is."""
        self._plan, self._store, self._lease, self._scratch = plan, plan.store, lease, scratch
        self._steering, self._progress, self._track = steering, progress, track
        self._schedule, self._unended = Schedule(plan.stacks), len(plan.members)
        self._recovery, self._mending = (
            Recovery(plan, self._schedule, progress.warned),
            CheckpointRebuilder(plan),
        )
        self._running: dict[str, _Running] = {}
        self._usable: dict[str, bool] = {}
        self._elsewhere: list[PlannedStack] = []  # they wait for another driver, or for a lost checkpoint
        self._rechecked, self._pace = 0.0, 0.0  # the seconds that jobs have lately taken
        self.trainable, self.gpu_shares = plan.resolver.main, plan.gpu_shares

    @property
    def left(self) -> bool:
        return bool(self._unended or self._steering.left)

    @property
    def gave_up(self) -> bool:
        return self._recovery.hopeless and self.left

    @property
    def measuring(self) -> bool:
        """Whether all jobs must wait for the measurement of one that has reserved only a share of its GPU."""
        return any(running.job.is_kept_alone(running.news) for running in self._on_shares())

    def _on_shares(self) -> list[_Running]:
        if not self.gpu_shares.sharing:
            return []
        return [running for running in self._running.values() if running.job.reservation.share < 1]

    def has_ready(self) -> bool:
        return self._recovery.waiting or not self._unended

    def soon_wanted(self) -> int:
        """The slots that could be filled once the running stacks end, if that is near."""
        near = any(running.ends_soon() for running in self._running.values())
        return self._schedule.blocked + self._steering.left if near else 0

    def shift(self) -> list[Job]:
        """The next jobs for one worker: several, if they are short. None while all that are left must wait.

        A Tune trial costs more than a short job does, and Tune gives up on a new actor whenever an old one is free.
        """
        jobs, most = list[Job](), self._most_jobs_in_a_shift()
        while len(jobs) < most and (stack := self._next()):
            reservation = self.gpu_shares.reserve(
                stack.trainable, stack.failed_among, bool(self._on_shares())
            )
            # A stack that has died goes alone, so that another death is surely its own.
            goes_alone = stack.deaths or reservation.measures
            if jobs and (goes_alone or reservation != jobs[0].reservation):
                self._schedule.push(stack)
                break
            ready = self._ready_members(stack)
            if lost := self._mending.lost(ready):
                self._elsewhere.append(replace(stack, members=list(ready)))
                if replay := self._mending.replay(*lost):
                    jobs.append(self._job(replay, reservation._replace(measures=False)))
                    self._mending.under_way[jobs[-1].id] = lost[0]
            elif ready:
                regroups = bool(self._plan.stop and self._plan.stop.halving and self._recovery.waiting)
                jobs.append(job := self._job(ready, reservation, regroups))
                self._running[job.id] = _Running(
                    replace(stack, members=list(ready)), job, JobStatus(job.start)
                )
                for member in ready:
                    self._steering.begun(member.trial.id)
                most = 1 if goes_alone else most
        return jobs

    def _most_jobs_in_a_shift(self) -> float:
        search = self._plan.space.sections.search
        if search.target is not None or search.seconds or not self._pace:
            return 1
        for_each_worker = max(1, self._schedule.ready // self.gpu_shares.at_once(self.trainable.key))
        return min(for_each_worker, MAX_JOBS, SHIFT_SECONDS / self._pace)

    def _job(
        self, members: Mapping[Member, Stretch], reservation: Reservation, regroups: bool = False
    ) -> Job:
        job = Job.of(members, self._plan, self._scratch, self._lease.id)
        fast_paths = next(iter(members)).trial.shape not in self._recovery.plain
        return replace(job, reservation=reservation, regroups=regroups, fast_paths=fast_paths)

    def _next(self) -> PlannedStack | None:
        if time.monotonic() > self._rechecked + RECHECK_SECONDS and self._elsewhere:
            self._rechecked = time.monotonic()
            self._store.recover()  # in case that driver has died
            while self._elsewhere:
                self._schedule.push(self._elsewhere.pop())
        if not self._recovery.waiting and not self._elsewhere:
            stacks = self._steering.more(idle=not self._unended)
            self._unended += sum(len(stack.members) for stack in stacks)
            self._schedule.add(stacks)
        return None if self.gave_up else self._recovery.pop()

    def hear(self, name: str, news: JobStatus) -> None:
        if not (running := self._running.get(name)):
            if news.over:
                self._mending.ended(name, news.fault)
            return
        before, first = running.news, not (running.heard or news.over)
        running.news, running.heard = news, time.monotonic()
        self._progress.stepped(max(0, news.steps - before.steps))
        for message in news.warnings:
            self._progress.warned(message)
        if news.gpu_memory and not before.gpu_memory:
            self._measured(running.stack, news.gpu_memory)
        finished = set(news.finished) - set(before.finished)
        for member in running.stack.members:
            id = member.trial.id
            if id in finished:
                self._end(member, "finished")
            elif first or news.saved.get(id) != before.saved.get(id):
                self._tell(member, "running")
                for mark in news.saved.get(id, ()):
                    self._schedule.reached(mark)
        if news.over:
            self.end(name)

    def _measured(self, stack: PlannedStack, memory: GpuMemory) -> None:
        if self.gpu_shares.measured(stack.trainable, memory):
            self._plan.save_gpu_memory(stack.trainable, memory)
            self._progress.informed(self.gpu_shares.describe(stack.trainable, memory))

    def _succeeded_alone(self, stack: PlannedStack) -> None:
        """Let fewer jobs share a GPU, as this stack failed only beside others."""
        if self.gpu_shares.succeeded_alone(stack.trainable, stack.failed_among):
            jobs = self.gpu_shares.per_gpu(stack.trainable)
            self._progress.informed(f"A stack succeeded only alone, so each GPU now runs {jobs:,} at once.")

    def end(self, name: str, node_lost: bool = False) -> None:
        """Its news has said so, or its worker is gone."""
        self._mending.ended(name)
        if not (running := self._running.pop(name, None)):
            return
        stack, job, news = running.stack, running.job, running.news
        undone = [member for member in stack.members if member.trial.id not in news.finished]
        if news.failure and news.fault == "store":
            raise RunError(f"Training can't go on. {news.failure.error}")
        if news.speed:
            for key in speed_keys(stack, self._plan.slots):
                self._store.save_speed(key, news.speed)
            if news.speed.most_members:
                self._recovery.most[stack.members[0].trial.shape] = news.speed.most_members
        if not undone:
            self._pace = max(news.seconds, (self._pace + news.seconds) / 2)
        elif news.fault != "unbegun":
            self._store.commits.recover(lambda writer: writer.startswith(job.writer))
        if stack.failed_among and job.reservation.share == 1 and not undone:
            self._succeeded_alone(stack)
        if news.fault == "need":  # it was damaged, and the driver's next round trains it again
            self._usable.clear()
            for member in undone:
                self._end(member, "dropped")
        elif failure := self._recovery.settle(stack, job, news, node_lost, running.silence):
            self._fail(undone[0], failure)
            if self.gave_up:
                self._progress.warned("Every trial so far has failed, so the sweep stops here.")

    def _ready_members(self, stack: PlannedStack) -> dict[Member, Stretch]:
        """Those that can train together now, each with its stretch of steps. The rest go back in line."""
        # Drivers claim a stack's members in one order and stop at the first that is taken, so no two share it.
        claimed = takewhile(self._lease.claim, sorted(member.trial.id for member in stack.members))
        if len(ids := list(claimed)) < len(stack.members):
            for id in ids:
                self._lease.release(id)
            self._elsewhere.append(stack)
            self._progress.warned("Another run is training some of these trials, so this one waits for them.")
            return {}
        left = {member: stretch for member in stack.members if (stretch := self._stretch(member))}
        if len({stretch.start for stretch in left.values()}) > 1:  # as when one's checkpoint was damaged
            common = set.intersection(*({mark.step for mark in stretch.among} for stretch in left.values()))
            left |= {
                m: history.route(self._store, m.trial.spec, m.trial.keep, None, common)[0]
                for m in left
                if not m.replay
            }
        alike: dict[object, dict[Member, Stretch]] = defaultdict(dict)
        for member, stretch in left.items():
            alike[stretch.start, stretch.until][member] = stretch
        ready, *others = alike.values() or [{}]
        for other in others:
            self._recovery.requeue(list(other))
        return ready

    def _stretch(self, member: Member) -> Stretch | None:
        """What it trains next. If there is nothing, it is ended here."""
        trial = member.trial
        if not self._steering.wants(trial.id):
            self._end(member, "dropped")
            return None
        # It may have been finished by another sweep, or just before its process died.
        result = self._store.ending(trial.id, None if member.replay else self._plan.sweep.stops_of(trial.id))
        usable = not result or result.status == "done"
        if not (left := usable and history.route(self._store, trial.spec, trial.keep, result)):
            self._steering.review([trial.id])
            self._end(member, "finished")
            return None
        member.replay = bool(result)
        return left[0] if all(self._has_need(member, *need) for need in trial.needs.items()) else None

    def _has_need(self, member: Member, name: str, id: str) -> bool:
        if not self._usable.get(id):
            need = self._store.result(id)
            self._usable[id] = bool(need and need.status == "done")
            if not need and not self._store.failure(id):
                self._end(member, "dropped")
            elif not self._usable[id]:
                self._fail(
                    member, Failure(error=f"Its need {name} ({id}) {need.status if need else 'failed'}.")
                )
        return self._usable[id]

    def _fail(self, member: Member, failure: Failure) -> None:
        self._store.fail(member.trial.id, failure)
        if member.replay:  # the trial itself stands
            self._progress.warned(f"{member.trial.id} can't be replayed for its weights: {failure.error}")
        self._end(member, "failed")

    def _end(self, member: Member, status: str) -> None:
        self._unended -= 1
        self._lease.release(member.trial.id)
        self._schedule.ended(member)
        if status == "finished":
            self._recovery.succeeded(member.trial.id)
        self._steering.ended(member.trial.id)
        self._tell(member, status)

    def _tell(self, member: Member, status: str) -> None:
        self._progress.changed(member.trial.id, status)
        self._track(member.trial.id, status)
