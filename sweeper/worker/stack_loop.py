"""Driving a stack, a piece at a time."""

import time
from bisect import bisect_right
from collections.abc import Sequence
from functools import partial
from typing import Any

from sweeper.contract.stack import Stack
from sweeper.planning.history import anchors, steps_to_keep
from sweeper.scheduler import results
from sweeper.store import codec
from sweeper.store.records import Speed
from sweeper.worker import device
from sweeper.worker.loop import CHECKPOINT_SECONDS, JobLoop

PIECE_SECONDS = 0.5  # between chances to stop, to save, and to report progress
MAX_PIECE_GROWTH = 4
CHECKPOINT_SHARE = 0.02  # of the time, at most: slow checkpoints are taken less often


class StackLoop(JobLoop):
    """Trains a stack. The steps at which it stops members depend on no timing, so neither do its results."""

    def run(self, stack_class: type[Stack[Any]], configs: Sequence[Any]) -> results.JobResult:
        self._start(stack_class, configs)
        job, steps = self.job, self.trials[0].spec.steps or 0
        end = steps if job.until is None else job.until
        forks = {checkpoint.step for member in job.members for checkpoint in member.keeps}
        checks = self._check_steps(stack_class.periods(configs[0]))
        pauses = sorted({end, *forks, *checks}.union(*self._missing_steps.values()))

        step = job.start
        training_began = time.monotonic()
        self._checkpoint_due = training_began + CHECKPOINT_SECONDS
        self._keep_weights(step)
        while step < end and not all(trial.diverged for trial in self.trials):
            must_check = step in checks or any(trial.is_out_of_time for trial in self.trials)
            if must_check and (result := self._stop_members(step)):
                return result
            step = self._advance(step, limit=pauses[bisect_right(pauses, step)])
            self._keep_weights(step)
            stopping = self.stopping.is_set()
            if stopping or step in forks or step == end or time.monotonic() >= self._checkpoint_due:
                self._save(step)
            if stopping and step < end:
                return results.Paused()
        if step == job.until:
            return results.Paused()
        return self._finish(step, time.monotonic() - training_began)

    def _start(self, stack_class: type[Stack[Any]], configs: Sequence[Any]) -> None:
        """Build the stack, and put each member at its checkpoint."""
        self._stack = stack_class(configs, self.trials)
        self.check_device()
        for member, trial in enumerate(self.trials):
            if checkpoint := trial.restore():
                self._stack.load(member, checkpoint.state)
        steps = self.trials[0].spec.steps or 0
        self._missing_steps = {trial.id: set(trial.missing_steps(steps)) for trial in self.trials}
        self._anchors = {
            trial.id: anchors(steps_to_keep(trial.member.history, steps), steps) for trial in self.trials
        }
        self._piece_steps = 1

    def _check_steps(self, periods: Sequence[int]) -> set[int]:
        """The steps at which the stopping rules are applied."""
        period = periods[0] if periods else None
        return {step for trial in self.trials if trial.stopper for step in trial.stopper.check_steps(period)}

    def _advance(self, start: int, limit: int) -> int:
        """Train for about `PIECE_SECONDS`, and not past `limit`. It returns the step that it has reached."""
        stop = min(start + self._piece_steps, limit)
        began = time.monotonic()
        self._stack.advance(start, stop)
        self.check_device()
        now = time.monotonic()
        fitting = int((stop - start) * PIECE_SECONDS / max(now - began, 1e-6))
        self._piece_steps = max(1, min(MAX_PIECE_GROWTH * self._piece_steps, fitting))
        self.status.step = stop
        self.status.steps_trained += (stop - start) * len(self.trials)
        self.trials[0].last_heard = now
        return stop

    def _save(self, step: int) -> None:
        """Checkpoint all the members at once, so that the stack can always resume as it is."""
        began = time.monotonic()
        with self.store.commits.transaction():
            for member, trial in enumerate(self.trials):
                if step != trial.spec.steps or trial.member.keeps:
                    trial.save(self._stack.state(member), step)
        self.announce_checkpoints()
        self._checkpoint_due = began + max(CHECKPOINT_SECONDS, (time.monotonic() - began) / CHECKPOINT_SHARE)

    def _keep_weights(self, step: int) -> None:
        for member, trial in enumerate(self.trials):
            if step in self._missing_steps[trial.id] and not trial.diverged:
                if step in self._anchors[trial.id]:
                    trial.save(self._stack.state(member), step, anchor=True)
                trial.keep_weights(
                    step, partial(self._stack.export, member), partial(self._stack.state, member)
                )

    def _stop_members(self, step: int) -> results.JobResult | None:
        """Stop the members that are due, and go on with a stack of the rest. It returns a result if the job ends."""
        decisions = self.stop_decisions(step)
        if not decisions:
            return None
        survivors = []
        with self.store.commits.transaction():
            for member, trial in enumerate(self.trials):
                if trial.diverged:
                    trial.finish(self.seconds_each)
                    continue
                trial.save(self._stack.state(member), step)  # a sweep without the rule goes on from here
                if trial.id in decisions:
                    self._stack.export(member, trial.outputs)
                    trial.info["trained_to"] = str(step)
                    trial.stop(decisions[trial.id], self.stops, self.seconds_each, overshot=True)
                else:
                    survivors.append(member)
        self.status.finished += tuple(
            trial.id for trial in self.trials if trial.diverged or trial.id in decisions
        )
        if not survivors:
            return results.Completed()
        if self.job.merges_survivors and len(survivors) <= len(self.job.members) / 2:
            return results.Pruned(step) if self.job.until is None else results.Paused()
        self._shrink(survivors)
        return None

    def _shrink(self, members: Sequence[int]) -> None:
        """Replace the stack with one of these members alone, through copies of their states."""
        stack_class = type(self._stack)
        configs = [self._stack.configs[member] for member in members]
        states = [codec.decode_state(codec.encode_state(self._stack.state(member))) for member in members]
        self.trials = [self.trials[member] for member in members]
        del self._stack
        device.release()
        self._stack = stack_class(configs, self.trials)
        for member, state in enumerate(states):
            self._stack.load(member, state)

    def _finish(self, step: int, training_seconds: float) -> results.Completed:
        decisions = self.stop_decisions(step)
        self._stack.finish()
        self.check_device()
        with self.store.commits.transaction():
            for trial in self.trials:
                if trial.id in decisions:  # since the last check. It is finished for other sweeps
                    trial.stop(decisions[trial.id], self.stops, self.seconds_each, overshot=True)
                trial.finish(self.seconds_each)
        self.status.finished += tuple(trial.id for trial in self.trials)

        size, steps_trained = len(self.job.members), step - self.job.start
        if step != self.trials[0].spec.steps or not steps_trained or len(self.trials) < size:
            return results.Completed()
        speed = Speed(
            step_seconds=training_seconds / steps_trained / size,
            fixed_seconds=self.seconds_each - training_seconds / size,
            memory=device.peak(),
            most_members=device.members_that_fit(size, self.job.slots),
        )
        return results.Completed(speed)
