"""The driver's side of training: handing out stacks, and recovering from what happens to them."""

import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from sweeper.execute.job import Job, News
from sweeper.planning.estimate import speed_keys
from sweeper.planning.packing import PlannedStack, split
from sweeper.planning.plan import Plan
from sweeper.planning.schedule import Schedule
from sweeper.planning.sharing import Member
from sweeper.store.records import Failure, Mark

BEAT_SECONDS = 2


class Progress(Protocol):
    def changed(self, trial: str, status: str) -> None:
        """The trial is `running` and may have more in the store, or it is `finished` or `failed`."""

    def stepped(self, steps: int) -> None: ...

    def warned(self, message: str) -> None: ...


@dataclass
class _Running:
    stack: PlannedStack
    news: News


class Dispatcher:
    def __init__(
        self, plan: Plan, scratch: Path, progress: Progress, track: Callable[[str, str], None]
    ) -> None:
        """`track` is told what `progress.changed` is."""
        self._plan, self._store, self._scratch = plan, plan.store, scratch
        self._progress, self._track = progress, track
        self._schedule = Schedule(plan.stacks)
        self._running: dict[str, _Running] = {}
        self._usable: dict[str, bool] = {}
        self._beaten = 0.0
        self.left = len(plan.members)

    def start(self, name: str) -> Job | None:
        """The next job, which is then known by `name`. None while all that are left must wait."""
        while stack := self._schedule.pop():
            by_start: dict[int, dict[Member, Mark | None]] = defaultdict(dict)
            for member in filter(self._must_train, stack.members):
                mark = self._store.furthest(member.trial.spec)
                by_start[mark.step if mark else 0][member] = mark
            if not by_start:
                continue
            marks, *others = by_start.values()  # a crash can leave members at different steps
            for other in others:
                self._schedule.push(PlannedStack(list(other), stack.deaths))
            stack = PlannedStack(list(marks), stack.deaths)
            job = Job.of(stack, list(marks.values()), self._plan.slots, self._store.location, self._scratch)
            self._running[name] = _Running(stack, News(job.start))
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
        if time.monotonic() - self._beaten > BEAT_SECONDS:
            self._beaten = time.monotonic()
            active = (member.trial.id for job in self._running.values() for member in job.stack.members)
            self._store.beat(self._plan.space.name, active)

    def end(self, name: str) -> None:
        """Requeue what the job left undone. Stacks are halved until the member at fault is alone."""
        running = self._running.pop(name)
        stack, news = running.stack, running.news
        if news.speed:
            for key in speed_keys(stack, self._plan.slots):
                self._store.note_speed(key, news.speed)
        undone = [member for member in stack.members if member.trial.id not in news.finished]
        died = not news.failure and not news.lost_checkpoint
        if not undone:
            return
        if news.lost_checkpoint or (died and not stack.deaths):
            self._schedule.push(PlannedStack(undone, stack.deaths + died))
        elif len(stack.members) > 1:
            for half in split(undone, 2):
                self._schedule.push(PlannedStack(half))
        else:
            error = "Its process died twice. It may have crashed, or run out of memory."
            self._fail(undone[0], news.failure or Failure(error=error))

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
        self._schedule.ended(member)
        self._tell(member, status)

    def _tell(self, member: Member, status: str) -> None:
        self._progress.changed(member.trial.id, status)
        self._track(member.trial.id, status)
