"""The driver's side of training: handing out stacks, and recovering from what happens to them."""

import math
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from sweeper.contract.errors import InputError
from sweeper.execute.job import Job, News
from sweeper.execute.steering import Steering
from sweeper.planning import history
from sweeper.planning.estimate import speed_keys
from sweeper.planning.history import Stretch
from sweeper.planning.packing import PlannedStack, split
from sweeper.planning.plan import Plan
from sweeper.planning.schedule import Schedule
from sweeper.planning.sharing import Member
from sweeper.store.presence import Presence
from sweeper.store.records import Failure

SOON_SECONDS = 45
RECHECK_SECONDS = 2


class Progress(Protocol):
    def changed(self, trial: str, status: str) -> None:
        """The trial is `running` and may have more in the store, or it is `finished`, `failed` or `dropped`."""

    def stepped(self, steps: int) -> None: ...

    def warned(self, message: str) -> None: ...


@dataclass
class _Running:
    stack: PlannedStack
    job: Job
    news: News
    began: float = field(default_factory=time.monotonic)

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
        steering: Steering,
        presence: Presence,
        scratch: Path | None,
        progress: Progress,
        track: Callable[[str, str], None],
    ) -> None:
        """`track` is told what `progress.changed` is."""
        self._plan, self._store, self._presence, self._scratch = plan, plan.store, presence, scratch
        self._steering, self._progress, self._track = steering, progress, track
        self._schedule, self._unended = Schedule(plan.stacks), len(plan.members)
        self._running: dict[str, _Running] = {}
        self._usable: dict[str, bool] = {}
        self._most: dict[str, int] = {}  # the members that a slot's memory holds, by shape
        self._elsewhere: list[PlannedStack] = []  # members that other drivers are training
        self._survivors: dict[object, list[Member]] = defaultdict(list)  # of halving, until they fill a stack
        self._rechecked = 0.0
        self.trainable = plan.resolver.main

    @property
    def left(self) -> bool:
        return bool(self._unended or self._steering.left)

    def has_ready(self) -> bool:
        return bool(self._schedule.ready or self._survivors or not self._unended)

    def soon_wanted(self) -> int:
        """The slots that could be filled once the running stacks end, if that is near."""
        near = any(running.ends_soon() for running in self._running.values())
        return self._schedule.blocked + self._steering.left if near else 0

    def start(self, name: str) -> Job | None:
        """The next job, which is then known by `name`. None while all that are left must wait."""
        while stack := self._next():
            most = self._most.get(stack.members[0].trial.shape, len(stack.members))
            if len(stack.members) > most:
                self._requeue(stack.members, math.ceil(len(stack.members) / most))
            elif ready := self._ready_members(stack):
                regroups = bool(
                    self._plan.stop and self._plan.stop.halving and (self._schedule.ready or self._survivors)
                )
                job = Job.of(ready, self._plan, self._scratch, self._presence.id, regroups)
                self._running[name] = _Running(PlannedStack(list(ready), stack.deaths), job, News(job.start))
                for member in ready:
                    self._steering.begun(member.trial.id)
                    self._tell(member, "running")
                return job
        return None

    def _next(self) -> PlannedStack | None:
        if time.monotonic() > self._rechecked + RECHECK_SECONDS:
            self._rechecked = time.monotonic()
            while self._elsewhere:
                self._schedule.push(self._elsewhere.pop())
        if not self._schedule.ready and self._survivors:
            self._requeue(self._survivors.pop(next(iter(self._survivors))), 1)
        if not self._schedule.ready and not self._elsewhere:
            stacks = self._steering.more(idle=not self._unended)
            self._unended += sum(len(stack.members) for stack in stacks)
            self._schedule.add(stacks)
        return self._schedule.pop()

    def hear(self, name: str, news: News) -> None:
        running = self._running[name]
        before, running.news = running.news, news
        self._progress.stepped(max(0, news.steps - before.steps))
        for message in news.warnings:
            self._progress.warned(message)
        finished = set(news.finished) - set(before.finished)
        for member in running.stack.members:
            id = member.trial.id
            if id in finished:
                self._end(member, "finished")
            elif news.saved.get(id) != before.saved.get(id):
                self._tell(member, "running")
                for mark in news.saved[id]:
                    self._schedule.reached(mark)

    def end(self, name: str, node_lost: bool = False) -> None:
        """Requeue what the job left undone. Stacks are halved until the member at fault is alone."""
        running = self._running.pop(name)
        stack, news = running.stack, running.news
        size, shape = len(stack.members), stack.members[0].trial.shape
        if news.failure and news.fault == "store":
            raise InputError(f"A node can't train this sweep. {news.failure.error}")
        if news.speed:
            for key in speed_keys(stack, self._plan.slots):
                self._store.note_speed(key, news.speed)
            if news.speed.most_members:
                self._most[shape] = news.speed.most_members
        undone = [member for member in stack.members if member.trial.id not in news.finished]
        blameless = node_lost or news.fault == "checkpoint" or (news.paused and not news.failure)
        if not undone:
            return
        if news.paused and blameless and running.job.until is None:
            self._gather(undone, news.step)
        elif blameless or not (news.failure or stack.deaths):
            self._schedule.push(PlannedStack(undone, stack.deaths + (not blameless)))
        elif size > 1:
            if news.fault == "memory":
                self._most[shape] = math.ceil(size / 2)
                self._progress.warned(f"A stack of {size} ran out of memory, and goes on as two.")
            self._requeue(undone, 2)
        else:
            error = "Its process died twice. It may have crashed, or run out of memory."
            self._fail(undone[0], news.failure or Failure(error=error))

    def _gather(self, members: list[Member], step: int) -> None:
        trial = members[0].trial
        key, most = (trial.shape, trial.steps, step), self._plan.stack_size(trial)
        if len(self._survivors[key]) + len(members) > most:
            self._requeue(self._survivors.pop(key), 1)
        self._survivors[key] += members

    def _requeue(self, members: list[Member], parts: int) -> None:
        for part in split(members, parts):
            self._schedule.push(PlannedStack(part))

    def _ready_members(self, stack: PlannedStack) -> dict[Member, Stretch]:
        """Those that can train together now, each with its stretch of steps. The rest go back in line."""
        alike: dict[object, dict[Member, Stretch]] = defaultdict(dict)
        ours = {member: self._presence.claim(member.trial.id) for member in stack.members}
        if theirs := [member for member in stack.members if not ours[member]]:
            self._elsewhere.append(PlannedStack(theirs, stack.deaths))
            self._progress.warned("Another run is training some of these trials, so this one waits for them.")
        for member in stack.members:
            if ours[member] and (stretch := self._stretch(member)):
                alike[stretch.start, stretch.until][member] = stretch
        ready, *others = alike.values() or [{}]  # a crash can leave members at different steps
        for other in others:
            self._schedule.push(PlannedStack(list(other), stack.deaths))
        return ready

    def _stretch(self, member: Member) -> Stretch | None:
        """What it trains next. If there is nothing, it is ended here."""
        trial = member.trial
        if not self._steering.wants(trial.id):
            self._end(member, "dropped")
            return None
        # It may have been finished by another sweep, or just before its process died.
        result = self._store.ending(trial.id, None if member.replay else self._plan.sweep.stops_of(trial.id))
        left = (
            history.route(self._store, trial.spec, trial.keep, result)
            if not result or result.status == "done"
            else []
        )
        if not left:
            self._steering.review([trial.id])
            self._end(member, "finished")
            return None
        member.replay = bool(result)
        for name, id in trial.needs.items():
            if not self._usable.get(id):
                need = self._store.result(id)
                self._usable[id] = bool(need and need.status == "done")
                if not self._usable[id]:
                    self._fail(
                        member, Failure(error=f"Its need {name} ({id}) {need.status if need else 'failed'}.")
                    )
                    return None
        return left[0]

    def _fail(self, member: Member, failure: Failure) -> None:
        self._store.fail(member.trial.id, failure)
        if member.replay:  # the trial itself stands
            self._progress.warned(f"{member.trial.id} can't be replayed for its weights: {failure.error}")
        self._end(member, "failed")

    def _end(self, member: Member, status: str) -> None:
        self._unended -= 1
        self._presence.release(member.trial.id)
        self._schedule.ended(member)
        self._steering.ended(member.trial.id)
        self._tell(member, status)

    def _tell(self, member: Member, status: str) -> None:
        self._progress.changed(member.trial.id, status)
        self._track(member.trial.id, status)
