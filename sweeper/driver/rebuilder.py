"""Making a lost checkpoint again, in the stack that first made it.

The trials that fork from it could train those steps themselves. But that is another stack, which rounds otherwise.
"""

from collections.abc import Mapping

from sweeper.planning.history import Stretch
from sweeper.planning.plan import Plan
from sweeper.planning.sharing import Member
from sweeper.store.records import CheckpointId
from sweeper.worker.job import Fault


class CheckpointRebuilder:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._grouping = plan, plan.grouping
        self._tried: set[CheckpointId] = set()
        self.under_way: dict[str, CheckpointId] = {}  # by job

    def lost(self, members: Mapping[Member, Stretch]) -> tuple[CheckpointId, str] | None:
        """A checkpoint that one of these should start from, and the trial that made it."""
        for member, stretch in members.items():
            mark, leader = self._grouping.forks.get(member.trial.id, (None, ""))
            if not mark or mark.step <= stretch.start or mark in stretch.among:
                continue
            if mark in self.under_way.values() or (mark not in self._tried and self._was_made(mark, leader)):
                return mark, leader
        return None

    def ended(self, job: str, fault: Fault | None = None) -> None:
        """A replay that never began, or whose own start was lost, has not had its try."""
        if (mark := self.under_way.pop(job, None)) and fault in ("unbegun", "checkpoint"):
            self._tried.remove(mark)

    def _was_made(self, mark: CheckpointId, leader: str) -> bool:
        """Not if its leader failed, or ended before it."""
        ending = self._plan.store.ending(leader, self._plan.sweep.stops_of(leader))
        return ending.step >= mark.step if ending else not self._plan.store.failure(leader)

    def replay(self, mark: CheckpointId, leader: str) -> dict[Member, Stretch]:
        """The leader's stack, from its last checkpoint before `mark`. It is empty if that has been begun."""
        ids = next((stack for stack in self._grouping.stacks if leader in stack), [])
        begun = mark in self._tried
        self._tried.add(mark)
        if begun or not ids or not all(id in self._plan.trials for id in ids):
            return {}
        stored = {id: self._plan.store.checkpoints.along(self._plan.specs[id]) for id in ids}
        steps = set.intersection(
            *({m.step for m in marks if m.step < mark.step} for marks in stored.values())
        )
        start = max(steps, default=None)
        return {
            Member(self._plan.trials[id], 0, keeps=(mark,) * (id == leader), replay=True): Stretch(
                next((m for m in stored[id] if m.step == start), None), mark.step
            )
            for id in ids
        }
