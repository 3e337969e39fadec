"""Turning the scheduler's order to start a stack into a job, by what the store holds at that moment."""

from collections import defaultdict
from collections.abc import Callable, Container
from dataclasses import dataclass, field, replace
from pathlib import Path

from sweeper.driver.rebuilder import CheckpointRebuilder
from sweeper.driver.search_controller import SearchController
from sweeper.planning import history
from sweeper.planning.plan import Plan
from sweeper.planning.slots import Slots
from sweeper.planning.trainable import Trainable
from sweeper.scheduler import results
from sweeper.scheduler.actions import StartJob
from sweeper.scheduler.events import TrialEnded
from sweeper.scheduler.members import Member, Members
from sweeper.scheduler.states import State
from sweeper.store.lease import DriverLease
from sweeper.store.records import Failure, Result
from sweeper.worker.job import Job


@dataclass(frozen=True)
class Launch:
    outcome: Job | results.JobResult  # the job to run, or how it has ended without running
    ended: list[TrialEnded] = field(default_factory=list)  # the members that need not, or can't, be trained


class Launcher:
    def __init__(
        self,
        plan: Plan,
        slots: Slots,
        search: SearchController,
        lease: DriverLease,
        scratch: Path | None,
        warn: Callable[[str], None],
    ) -> None:
        self.rebuilder = CheckpointRebuilder(plan, search)
        self._plan = plan
        self._store = plan.store
        self._slots = slots
        self._search = search
        self._lease = lease
        self._scratch = scratch
        self._warn = warn
        self._done_needs: set[str] = set()
        self._stored_code: dict[Trainable, Trainable] = {}  # each without its text

    def launch(self, order: StartJob) -> Launch:
        if not self._claim(order.members):
            self._warn("Another run is training some of these trials, so this one waits for them.")
            self._store.recover()  # in case that run has died
            return Launch(results.Deferred())

        ended, segments = [], {}
        for member in order.members:
            match self._next_segment(member):
                case TrialEnded() as event:
                    ended.append(event)
                case (resumed, until):
                    segments[resumed] = until
        groups = self._group_by_segment(segments)
        if not groups:
            return Launch(results.Completed(), ended)
        if len(groups) > 1:
            trials = (frozenset(member.trial for member in members) for _, members in groups)
            return Launch(results.Regrouped(tuple(trials)), ended)
        ((until, members),) = groups

        # A lost checkpoint is rebuilt in this job's slot, and its stack is deferred until then.
        if lost := self.rebuilder.find_lost(members):
            checkpoint, leader = lost
            if replay := self.rebuilder.start(order.job, checkpoint, leader):
                return Launch(self._job(order, replay, checkpoint.step), ended)
            return Launch(results.Deferred(), ended)
        return Launch(self._job(order, members, until), ended)

    def forget_needs(self) -> None:
        """Check each need's result again, as one has turned out to be damaged."""
        self._done_needs.clear()

    def _claim(self, members: Members) -> bool:
        """Claim all the members, or none. Drivers claim in one order, so no two share a stack between them."""
        claimed: list[str] = []
        for trial in sorted(member.trial for member in members):
            if not self._lease.claim(trial):
                for earlier in claimed:
                    self._lease.release(earlier)
                return False
            claimed.append(trial)
        return True

    def _next_segment(self, member: Member) -> tuple[Member, int | None] | TrialEnded:
        """Return the member at its checkpoint with the step to train until, or else the reason that it has ended."""
        # It may have been finished by another sweep, or just before its process died.
        stop_key = None if member.replay else self._search.sweep.stops_of(member.trial)
        result = self._store.ending(member.trial, stop_key)
        segment = self._resume(member, result) if not result or result.status == "done" else None
        if not segment:
            self._search.stop_stored([member.trial])
            return TrialEnded(member.trial)
        return self._check_needs(member.trial) or segment

    def _resume(
        self, member: Member, result: Result | None, usable_steps: Container[int] | None = None
    ) -> tuple[Member, int | None] | None:
        graph = self._plan.graph
        kept_steps = graph.kept_steps(member.trial)
        segments = history.segments_left(self._store, graph[member.trial], kept_steps, result, usable_steps)
        if not segments:
            return None
        resumed = replace(
            member,
            resume=segments[0].resume,
            checkpoints=segments[0].checkpoints,
            replay=bool(result),
            history=kept_steps,
            stoppable=not result and bool(self._search.sweep.stops_of(member.trial)),
        )
        return resumed, segments[0].until

    def _check_needs(self, trial: str) -> TrialEnded | None:
        """Return a trial's end if one of its needs has failed, diverged or gone from the store."""
        for name, id in self._plan.graph[trial].needs.items():
            if id in self._done_needs:
                continue
            need = self._store.result(id)
            if not need and not self._store.failure(id):
                return TrialEnded(trial, State.DROPPED)
            if not need or need.status != "done":
                error = f"Its need {name} ({id}) {need.status if need else 'failed'}."
                return TrialEnded(trial, State.FAILED, Failure(error=error))
            self._done_needs.add(id)
        return None

    def _group_by_segment(self, segments: dict[Member, int | None]) -> list[tuple[int | None, Members]]:
        """Group the members that can train together, each group with the step that it trains until.

        Where they differ in their latest checkpoint, as when one's was damaged, all go back to one that they share.
        """
        if len({member.resume_step for member in segments}) > 1:
            shared = set.intersection(*({saved.step for saved in member.checkpoints} for member in segments))
            rewound = {}
            for member, until in segments.items():
                if not member.replay:
                    member, until = self._resume(member, None, shared) or (member, until)
                rewound[member] = until
            segments = rewound
        groups: dict[tuple[int, int | None], list[Member]] = defaultdict(list)
        for member, until in segments.items():
            groups[member.resume_step, until].append(member)
        return [(until, tuple(members)) for (_, until), members in groups.items()]

    def _job(self, order: StartJob, members: Members, until: int | None) -> Job:
        graph, sweep = self._plan.graph, self._search.sweep
        trials = [graph.trials[member.trial] for member in members]
        needs = {need for member in members for need in member.needs}
        return Job(
            number=order.job,
            driver=self._lease.id,
            store=self._store.location,
            scratch=self._scratch,
            trainable=self._store_code(trials[0].trainable),
            preloading=trials[0].trainable.preloading,
            members=members,
            until=until,
            specs={id: graph[id] for id in (*needs, *(trial.id for trial in trials))},
            pickled_configs={trial.id: trial.pickled_config for trial in trials},
            files={trial.id: trial.files for trial in trials},
            need_trainables={
                id: self._store_code(graph.trials[id].trainable) for id in needs if id in graph.trials
            },
            stop_rules=sweep.stop,
            stop_key=sweep.stop_key,
            merges_survivors=bool(sweep.stop and sweep.stop.halving and order.others_ready),
            timeout=self._plan.space.sections.timeout,
            slots=self._slots,
            reservation=order.reservation,
            fast_paths=order.fast_paths,
        )

    def _store_code(self, trainable: Trainable) -> Trainable:
        """Put a trainable's code in the store once, and return the trainable without it."""
        if trainable not in self._stored_code:
            for snapshot in trainable.snapshots:
                self._store.save_code(snapshot.digest, snapshot.texts)
            self._stored_code[trainable] = trainable.with_texts(lambda _: {})
        return self._stored_code[trainable]
