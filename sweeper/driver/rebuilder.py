"""Making a lost checkpoint again, in the stack that first made it.

The trials that fork from it could train those steps themselves. But that is another stack, which rounds otherwise.
"""

from collections.abc import Iterable

from sweeper.driver.search_controller import SearchController
from sweeper.planning.plan import Plan
from sweeper.planning.sharing import as_member
from sweeper.scheduler.members import Member, Members
from sweeper.scheduler.results import CheckpointDamaged, JobResult
from sweeper.store.records import CheckpointId


class CheckpointRebuilder:
    """Each checkpoint gets one try. After that, the trials that fork from it go on without it."""

    def __init__(self, plan: Plan, search: SearchController) -> None:
        self._plan = plan
        self._search = search
        self._tried: set[CheckpointId] = set()
        self._rebuilding: dict[int, CheckpointId] = {}  # by job

    def find_lost(self, members: Iterable[Member]) -> tuple[CheckpointId, str] | None:
        """Return a lost checkpoint that one of these members should start from, and the trial that saved it."""
        for member in members:
            if member.trial not in self._search.grouping.forks:
                continue
            fork, leader = self._search.grouping.forks[member.trial]
            if fork in member.checkpoints or member.resume_step >= fork.step:
                continue
            if fork in self._rebuilding.values() or (
                fork not in self._tried and self._was_saved(fork, leader)
            ):
                return fork, leader
        return None

    def _was_saved(self, checkpoint: CheckpointId, leader: str) -> bool:
        """Whether the checkpoint was ever written. It was not if its leader failed, or ended before that step."""
        store = self._plan.store
        if result := store.ending(leader, self._search.sweep.stops_of(leader)):
            return result.step >= checkpoint.step
        return not store.failure(leader)

    def start(self, job: int, checkpoint: CheckpointId, leader: str) -> Members:
        """Return the leader's stack, to replay up to the checkpoint. It is empty if no replay is to start."""
        if checkpoint in self._tried:
            return ()
        self._tried.add(checkpoint)
        graph = self._plan.graph
        ids = next((stack for stack in self._search.grouping.stacks if leader in stack), [])
        if not ids or not all(id in graph.trials for id in ids):
            return ()
        earlier = {}
        for id in ids:
            stored = self._plan.store.checkpoints.for_trial(graph[id])
            earlier[id] = {other.step: other for other in stored if other.step < checkpoint.step}
        start = max(set.intersection(*map(set, earlier.values())), default=None)
        self._rebuilding[job] = checkpoint
        return tuple(
            as_member(
                graph.trials[id],
                replay=True,
                resume=None if start is None else earlier[id][start],
                keeps=(checkpoint,) if id == leader else (),
            )
            for id in ids
        )

    def is_rebuilding(self, job: int) -> bool:
        return job in self._rebuilding

    def ended(self, job: int, result: JobResult) -> None:
        """Record a replay's end. One whose own first checkpoint was damaged may try again."""
        checkpoint = self._rebuilding.pop(job)
        if isinstance(result, CheckpointDamaged):
            self._tried.remove(checkpoint)
