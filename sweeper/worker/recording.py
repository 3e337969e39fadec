"""A trial on a worker, and all that it writes to the store."""

import math
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, SupportsFloat

from sweeper.contract.trial import Checkpoint, Trial
from sweeper.planning.history import steps_to_keep
from sweeper.scheduler.members import Member
from sweeper.search.stopping import EarlyStopper, StopDecision, cut
from sweeper.store import codec, contents
from sweeper.store.objects import DamagedError
from sweeper.store.records import CheckpointId, Spec
from sweeper.store.settings import StopRules
from sweeper.store.stops import Stops
from sweeper.store.store import Store

MAX_DRIFT = 0.01  # of a metric's range
DRIFTED = "Replayed weights are not quite those of the first run"


class StopTraining(BaseException):
    """Ends a trainable early, through any `except Exception` of its own."""


class DamagedCheckpoint(StopTraining):
    """Ends a trainable whose checkpoint can't be read."""


@dataclass(kw_only=True, repr=False, eq=False)
class RecordedTrial(Trial):
    member: Member
    spec: Spec
    stop_rules: StopRules | None
    store: Store
    latest_checkpoint: CheckpointId | None

    # A function owns its loop, so it is checkpointed and ended from within these.
    on_report: Callable[[], None] = lambda: None
    on_checkpoint: Callable[[Any, int], None] = lambda state, step: None

    began: float = field(default_factory=time.monotonic)
    last_heard: float = field(default_factory=time.monotonic)  # its last sign of life
    earlier_seconds: float = 0  # of training, up to the checkpoint that it resumed from
    latest_metrics: dict[str, float] = field(default_factory=dict)
    script_lacked_memory: bool = False  # whether torch ran out of GPU memory in its script, caught or not

    def report(self, metrics: Mapping[str, SupportsFloat], step: int | None = None) -> None:
        super().report(metrics, step)
        for name in metrics.keys() & self.curves.keys():
            # As plain text, since a name may be of a class of the user's, which only this process can unpickle.
            self.latest_metrics[str.__str__(name)] = self.curves[name].values[-1]
        self.last_heard = time.monotonic()
        self.on_report()

    def checkpoint(self, state: Any, step: int) -> None:
        self.on_checkpoint(state, int(step))

    def restore(self) -> Checkpoint | None:
        checkpoint, checkpoints = self.latest_checkpoint, self.store.checkpoints
        if not checkpoint:
            return None
        try:
            self.earlier_seconds = self.earlier_seconds or checkpoints.at(checkpoint).elapsed
            return checkpoints.restore(checkpoint, self)
        except DamagedError:
            checkpoints.drop(checkpoint, kept=True)
            checkpoints.drop(checkpoint)
            self.warnings.append(
                f"A checkpoint at step {checkpoint.step:,} is damaged, so training goes on from an earlier one."
            )
            raise DamagedCheckpoint from None

    @cached_property
    def stopper(self) -> EarlyStopper | None:
        return EarlyStopper(self.stop_rules, self.spec) if self.stop_rules else None

    @property
    def elapsed(self) -> float:
        """The seconds that it has trained, in this job and in earlier ones."""
        return self.earlier_seconds + time.monotonic() - self.began

    @property
    def is_out_of_time(self) -> bool:
        limit = self.stop_rules.seconds if self.stop_rules else None
        return limit is not None and self.elapsed >= limit

    def missing_steps(self, last: int) -> list[int]:
        """The steps up to `last` whose weights are wanted, and not in the store."""
        return self.store.history.missing(self.spec, steps_to_keep(self.member.history, last))

    def save(self, state: Any, step: int, anchor: bool = False) -> None:
        """Store a checkpoint. An `anchor` stays for replays, as does one that other trials start from."""
        checkpoint = self.spec.checkpoint_id(step)
        kept = anchor or checkpoint in self.member.keeps
        if self.member.replay and not kept:
            return
        if (
            self.spec.steps is None and checkpoint == self.latest_checkpoint
        ):  # a function may save a step again
            self.store.checkpoints.drop(checkpoint)
        self.store.checkpoints.save(checkpoint, self, state, kept, self.elapsed)
        self.latest_checkpoint = checkpoint
        if not kept:
            self._temporary_checkpoints.add(checkpoint)
            older = [other for other in self._temporary_checkpoints if other.step < step]
            older.sort(key=lambda other: other.step)
            self._drop(older[:-1])  # the last but one stays, in case this one is damaged

    @cached_property
    def _temporary_checkpoints(self) -> set[CheckpointId]:
        return set(self.member.checkpoints)

    def _drop(self, checkpoints: list[CheckpointId]) -> None:
        for checkpoint in checkpoints:
            self.store.checkpoints.drop(checkpoint)
            self._temporary_checkpoints.remove(checkpoint)

    def saved_checkpoints(self) -> list[CheckpointId]:
        """Its latest checkpoint, after those that it has left for others."""
        if not (latest := self.latest_checkpoint):
            return []
        return [*(kept for kept in self.member.keeps if kept.step < latest.step), latest]

    def keep_weights(self, step: int, export: Callable[[Path], None], state: Callable[[], Any]) -> None:
        """Store its weights at a step. If the trainable exports none, its whole state stands in."""
        with tempfile.TemporaryDirectory(dir=self.outputs.parent) as name:
            folder = Path(name)
            export(folder)
            if not any(folder.iterdir()):
                (folder / contents.STATE).write_bytes(codec.encode_state(state()))
            if self.member.replay and not self.warnings:
                self._warn_of_drift()
            self.store.history.keep(self.spec, step, self, folder)

    def _warn_of_drift(self) -> None:
        """Compare a replay with the first run, from which another stack's or device's rounding may part it."""
        if not (result := self.store.result(self.id)):
            return
        for name, first in self.store.curves(result).items():
            replayed = self.curves.get(name)
            if not replayed or len(replayed.steps) > len(first.steps):
                continue
            gap = abs(replayed.values[-1] - first.values[len(replayed.steps) - 1])
            if math.isfinite(gap) and gap > MAX_DRIFT * (max(first.values) - min(first.values)):
                self.warnings.append(f"{DRIFTED}: {name} has drifted.")
                return

    def stop(self, decision: StopDecision, stops: Stops, seconds: float, overshot: bool) -> None:
        """Store it as stopped. If it has `overshot` the decision's step, its curves are cut there."""
        shown = replace(self, curves=cut(self.curves, decision.step)) if overshot else self
        stops.record(self.spec, shown, decision.step, decision.reason, seconds)

    def finish(self, seconds: float) -> None:
        """Store its result, which replaces its temporary checkpoints."""
        self.store.finish(self.spec, self, seconds)
        self._drop(list(self._temporary_checkpoints))
