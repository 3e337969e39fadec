"""A made-up cluster and store around the real scheduler, on a simulated clock. It checks each action as it comes."""

import heapq
from collections import Counter
from itertools import count

from sweeper.scheduler import actions, events, results
from sweeper.scheduler.gpu_shares import GpuShares
from sweeper.scheduler.members import DEFAULT_SLOT, Member
from sweeper.scheduler.scheduler import Scheduler
from sweeper.scheduler.states import State
from sweeper.store.records import CheckpointId, Failure, GpuMemory

FAILURE = Failure(error="as asked")
NO_ROOM = Failure(error="CUDA out of memory")
# What can befall a job for a while, whoever its members are.
MISHAPS = {
    "crash": lambda trials: results.Crashed(),
    "lost node": lambda trials: results.WorkerLost(),
    "pause": lambda trials: results.Paused(),
    "halving": lambda trials: results.Pruned(5),
    "claimed elsewhere": lambda trials: results.Deferred(),
    "damaged checkpoint": lambda trials: results.CheckpointDamaged(),
    "damaged need": lambda trials: results.NeedDamaged(),
    "regroup": lambda trials: results.Regrouped(tuple(frozenset([trial]) for trial in trials)),
    "hang": lambda trials: results.Hung(FAILURE),
    "no memory": lambda trials: results.OutOfMemory(NO_ROOM),
    "bad kernel": lambda trials: results.FastPathFailed(FAILURE),
}


def member(trial, **fields):
    return Member(str(trial), **{"steps": 10} | fields)


class World:
    """`fate(order)` gives a job's seconds, the trials that it finishes, and its result."""

    def __init__(self, stacks, fate, slots, later=(), gpu_shares=None, **options):
        self.scheduler = Scheduler(gpu_shares or GpuShares(), **options)
        self.fate = fate
        self.slots = slots if isinstance(slots, dict) else {DEFAULT_SLOT: slots}
        self.later = list(later)  # batches of stacks, for when the scheduler asks
        self.now = 0
        self.members, self.running, self.ends, self.saved = {}, {}, {}, set()
        self.started, self.messages, self.tries = [], [], Counter()
        self._coming, self._order = [], count()
        self.add(stacks)

    def add(self, stacks):
        self.members |= {each.trial: each for stack in stacks for each in stack}
        self.tell(events.StacksAdded(stacks, {each.shape: 4 for stack in stacks for each in stack}))

    def at(self, seconds, event):
        heapq.heappush(self._coming, (self.now + seconds, next(self._order), event))

    def run(self):
        """Until nothing more happens."""
        for _ in range(100_000):
            added = len(self.members)
            self.tell(events.Tick(self.now, self.slots))
            if len(self.members) > added:
                continue
            self.check_no_slot_is_idle()
            if self._coming:
                self.now, _, event = heapq.heappop(self._coming)
                self.tell(event)
            elif self.scheduler.is_idle or self.scheduler.gave_up:
                return self
            else:
                assert State.DEFERRED in map(self.scheduler.states.__getitem__, self.members), "it is stuck"
                self.now += 1
        raise AssertionError("it never ends")

    def tell(self, event):
        if isinstance(event, events.JobEnded):
            del self.running[event.job]
        if isinstance(event, events.CheckpointSaved):
            self.saved.add(event.checkpoint)
        for action in self.scheduler.handle(event):
            match action:
                case actions.StartJob():
                    self.start(action)
                case actions.EndTrial(ended, state):
                    assert ended.trial not in self.ends, "a trial ends twice"
                    self.ends[ended.trial] = state
                case actions.AskForTrials(_, idle):
                    assert not idle or self.ends.keys() == self.members.keys() or self._has_just_added
                    if self.later:
                        self._has_just_added = True
                        self.add(self.later.pop(0))
                case actions.Warn(message) | actions.Inform(message):
                    self.messages.append(message)
        if isinstance(event, events.Tick):
            self._has_just_added = False

    _has_just_added = False

    def start(self, order):
        elsewhere = {each.trial for other in self.running.values() for each in other.members}
        for each in order.members:
            assert each.trial not in self.ends and each.trial not in elsewhere
            assert all(need in self.ends for need in each.needs), "it starts before its needs have ended"
            assert not each.fork or each.fork in self.saved or each.leader in self.ends
            self.tries[each.trial] += 1
        assert len({(each.slot, each.shape) for each in order.members}) == 1
        assert self.taken(order.members[0].slot) < self.slots[order.members[0].slot], "it has no slot"
        self.running[order.job] = order
        self.started.append((self.now, order))

        seconds, finished, result = self.fate(order)
        if order.reservation.measures:
            self.at(seconds / 3, events.GpuMeasured(order.job, GpuMemory(needed=1, free=4)))
        for each in order.members:
            if each.trial in finished:
                for checkpoint in each.keeps:
                    self.at(seconds / 2, events.CheckpointSaved(order.job, checkpoint))
                self.at(seconds, events.TrialEnded(each.trial))
        self.at(seconds, events.JobEnded(order.job, result))

    def taken(self, slot):
        orders = [order for order in self.running.values() if order.members[0].slot == slot]
        return round(sum(order.reservation.share for order in orders), 6)

    def check_no_slot_is_idle(self):
        if self.scheduler.gave_up or any(order.reservation.measures for order in self.running.values()):
            return
        for trial, each in self.members.items():
            if self.scheduler.states[trial] is State.READY:
                assert self.taken(each.slot) >= self.slots[each.slot], "a slot is idle while a stack is ready"


def trials_of(order):
    return [each.trial for each in order.members]


def succeeding(seconds=1):
    return lambda order: (seconds, trials_of(order), results.Completed())


def checkpoint_of(trial):
    return CheckpointId(f"prefix of {trial}", 5)
