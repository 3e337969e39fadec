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
from sweeper.planning.estimate import speed_keys
from sweeper.planning.packing import PlannedStack, split
from sweeper.planning.plan import Plan
from sweeper.planning.schedule import Schedule
from sweeper.planning.sharing import Member
from sweeper.store.presence import Presence
from sweeper.store.records import Failure, Mark

SOON_SECONDS = 45
RECHECK_SECONDS = 2


class Progress(Protocol):
    def changed(self, trial: str, status: str) -> None:
        """The trial is `running` and may have more in the store, or it is `finished` or `failed`."""

    def stepped(self, steps: int) -> None: ...

    def warned(self, message: str) -> None: ...


@dataclass
class _Running:
    stack: PlannedStack
    start: int
    news: News
    began: float = field(default_factory=time.monotonic)

    def ends_soon(self) -> bool:
        """By its speed so far. Where that says nothing, it may end at any time in its first minutes."""
        steps, taken = self.stack.members[0].trial.steps, time.monotonic() - self.began
        if steps is None or self.news.step <= self.start:
            return taken < 4 * SOON_SECONDS
        return taken * (steps - self.news.step) / (self.news.step - self.start) < SOON_SECONDS


class Dispatcher:
    def __init__(
        self,
        plan: Plan,
        presence: Presence,
        scratch: Path | None,
        progress: Progress,
        track: Callable[[str, str], None],
    ) -> None:
        """`track` is told what `progress.changed` is."""
        self._plan, self._store, self._presence, self._scratch = plan, plan.store, presence, scratch
        self._progress, self._track = progress, track
        self._schedule = Schedule(plan.stacks)
        self._running: dict[str, _Running] = {}
        self._usable: dict[str, bool] = {}
        self._most: dict[str, int] = {}  # the members that a slot's memory holds, by shape
        self._elsewhere: list[PlannedStack] = []  # members that other drivers are training
        self._rechecked = 0.0
        self.left, self.trainable = (
            len(plan.members),
            plan.members[-1].trial.trainable if plan.members else None,
        )

    def has_ready(self) -> bool:
        return self._schedule.ready > 0

    def soon_wanted(self) -> int:
        """The slots that could be filled once the running stacks end, if that is near."""
        near = any(running.ends_soon() for running in self._running.values())
        return self._schedule.blocked if near else 0

    def start(self, name: str) -> Job | None:
        """The next job, which is then known by `name`. None while all that are left must wait."""
        if time.monotonic() > self._rechecked + RECHECK_SECONDS:
            self._rechecked = time.monotonic()
            while self._elsewhere:
                self._schedule.push(self._elsewhere.pop())
        while stack := self._schedule.pop():
            most = self._most.get(stack.members[0].trial.shape, len(stack.members))
            if len(stack.members) > most:
                self._requeue(stack.members, math.ceil(len(stack.members) / most))
            elif marks := self._resume_points(stack):
                stack = PlannedStack(list(marks), stack.deaths)
                job = Job.of(stack, list(marks.values()), self._plan, self._scratch, self._presence.id)
                self._running[name] = _Running(stack, job.start, News(job.start))
                for member in stack.members:
                    self._tell(member, "running")
                return job
        return None

    def hear(self, name: str, news: News) -> None:
        running = self._running[name]
        before, running.news = running.news, news
        self._progress.stepped(max(0, news.step - before.step) * len(running.stack.members))
        for message in news.warnings:
            self._progress.warned(message)
        for member in running.stack.members:
            id = member.trial.id
            if id in news.finished and id not in before.finished:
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
        blameless = node_lost or news.fault == "checkpoint"
        if not undone:
            return
        if blameless or not (news.failure or stack.deaths):
            self._schedule.push(PlannedStack(undone, stack.deaths + (not blameless)))
        elif size > 1:
            if news.fault == "memory":
                self._most[shape] = math.ceil(size / 2)
                self._progress.warned(f"A stack of {size} ran out of memory, and goes on as two.")
            self._requeue(undone, 2)
        else:
            error = "Its process died twice. It may have crashed, or run out of memory."
            self._fail(undone[0], news.failure or Failure(error=error))

    def _requeue(self, members: list[Member], parts: int) -> None:
        for part in split(members, parts):
            self._schedule.push(PlannedStack(part))

    def _resume_points(self, stack: PlannedStack) -> dict[Member, Mark | None]:
        """The members that can train together now, each with its checkpoint. The rest go back in line."""
        by_start: dict[int, dict[Member, Mark | None]] = defaultdict(dict)
        ours = {member: self._presence.claim(member.trial.id) for member in stack.members}
        if theirs := [member for member in stack.members if not ours[member]]:
            self._elsewhere.append(PlannedStack(theirs, stack.deaths))
            self._progress.warned("Another run is training some of these trials, so this one waits for them.")
        for member in stack.members:
            if ours[member] and self._must_train(member):
                mark = self._store.furthest(member.trial.spec)
                by_start[mark.step if mark else 0][member] = mark
        marks, *others = by_start.values() or [{}]  # a crash can leave members at different steps
        for other in others:
            self._schedule.push(PlannedStack(list(other), stack.deaths))
        return marks

    def _must_train(self, member: Member) -> bool:
        if self._store.result(member.trial.id):  # by another sweep, or just before its process died
            self._end(member, "finished")
            return False
        for name, id in member.trial.needs.items():
            if not self._usable.get(id):
                result = self._store.result(id)
                self._usable[id] = bool(result and result.status == "done")
                if not self._usable[id]:
                    how = result.status if result else "failed"
                    self._fail(member, Failure(error=f"Its need {name} ({id}) {how}."))
                    return False
        return True

    def _fail(self, member: Member, failure: Failure) -> None:
        self._store.fail(member.trial.id, failure)
        self._end(member, "failed")

    def _end(self, member: Member, status: str) -> None:
        self.left -= 1
        self._presence.release(member.trial.id)
        self._schedule.ended(member)
        self._tell(member, status)

    def _tell(self, member: Member, status: str) -> None:
        self._progress.changed(member.trial.id, status)
        self._track(member.trial.id, status)
