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
from sweeper.planning.history import wanted
from sweeper.search.stopping import EarlyStopper, StopDecision, cut
from sweeper.store import codec, contents
from sweeper.store.objects import DamagedError
from sweeper.store.records import CheckpointId
from sweeper.store.stops import Stops
from sweeper.store.store import Store
from sweeper.worker.job import JobStatus, Task

DRIFT = 0.01  # of a metric's range


class StopTraining(BaseException):
    """Ends a trainable early, through any `except Exception` of its own."""


@dataclass(kw_only=True, repr=False, eq=False)
class RecordedTrial(Trial):
    task: Task
    store: Store
    news: JobStatus
    reported: Callable[[], None] = lambda: None  # a function owns its loop, so it is ended from within these
    checkpointed: Callable[[Any, int], None] = lambda state, step: None
    began: float = field(default_factory=time.monotonic)
    heard: float = field(default_factory=time.monotonic)  # its last sign of life
    earlier: float = 0  # seconds of training up to the checkpoint that it resumed from
    latest: CheckpointId | None = None
    script_lacked_memory: bool = False  # whether torch ran out of GPU memory in its script, caught or not

    def report(self, metrics: Mapping[str, SupportsFloat], step: int | None = None) -> None:
        super().report(metrics, step)
        self.heard = time.monotonic()
        self.reported()

    def checkpoint(self, state: Any, step: int) -> None:
        self.checkpointed(state, int(step))

    def restore(self) -> Checkpoint | None:
        if not self.latest:
            return None
        try:
            self.earlier = self.earlier or self.store.checkpoints.at(self.latest).elapsed
            return self.store.checkpoints.restore(self.latest, self)
        except DamagedError:
            self.store.checkpoints.drop(self.latest, kept=True)
            self.store.checkpoints.drop(self.latest)
            self.warnings.append(
                f"A checkpoint at step {self.latest.step:,} is damaged, so training goes on from an earlier one."
            )
            self.news.fault = "checkpoint"
            raise StopTraining from None

    @cached_property
    def watch(self) -> EarlyStopper | None:
        return EarlyStopper(self.task.stop, self.task.spec) if self.task.stop else None

    @property
    def elapsed(self) -> float:
        return self.earlier + time.monotonic() - self.began

    def overtime(self, step: int) -> StopDecision | None:
        limit = self.task.stop and self.task.stop.seconds
        return StopDecision(step, "Its time was spent.") if limit and self.elapsed >= limit else None

    def missing(self, last: int) -> list[int]:
        """The steps whose weights are wanted, and not in the store."""
        return self.store.history.missing(self.task.spec, wanted(self.task.history, last))

    def save(self, state: Any, step: int, anchor: bool = False) -> None:
        """An `anchor` stays, for replays. So does one that other trials start from, and the last but one."""
        mark = self.task.spec.mark(step)
        kept = anchor or mark in self.task.keeps
        if self.task.replay and not kept:
            return
        if self.task.spec.steps is None and mark == self.latest:  # a function may save a step again
            self.store.checkpoints.drop(mark)
        self.store.checkpoints.save(mark, self, state, kept, self.elapsed)
        self.latest = mark
        if not kept:
            self._passing.add(mark)
            self._drop([old for old in sorted(self._passing, key=lambda m: m.step) if old.step < step][:-1])

    @cached_property
    def _passing(self) -> set[CheckpointId]:
        """Its checkpoints that may be dropped."""
        return set(self.task.checkpoints)

    def _drop(self, marks: list[CheckpointId]) -> None:
        for mark in marks:
            self.store.checkpoints.drop(mark)
            self._passing.remove(mark)

    def announce(self) -> None:
        """Tell the driver of its latest checkpoint, now that the store has it."""
        if self.latest:
            self.news.saved[self.id] = [
                *(m for m in self.task.keeps if m.step < self.latest.step),
                self.latest,
            ]

    def keep(self, step: int, export: Callable[[Path], None], state: Callable[[], Any]) -> None:
        """If the trainable exports no weights, its whole state stands in."""
        with tempfile.TemporaryDirectory(dir=self.outputs.parent) as name:
            export(folder := Path(name))
            if not any(folder.iterdir()):
                (folder / contents.STATE).write_bytes(codec.encode_state(state()))
            self._check_replay()
            self.store.history.keep(self.task.spec, step, self, folder)

    def _check_replay(self) -> None:
        """In another stack, or on another device, rounding differs, and training amplifies that."""
        result = self.store.result(self.id) if self.task.replay and not self.warnings else None
        for name, first in self.store.curves(result).items() if result else ():
            if (own := self.curves.get(name)) and len(own.steps) <= len(first.steps):
                gap, values = abs(own.values[-1] - first.values[len(own.steps) - 1]), first.values
                if gap > DRIFT * (max(values) - min(values)) and math.isfinite(gap):
                    self.warnings.append(
                        f"Replayed weights are not quite those of the first run: {name} has drifted."
                    )
                    return

    def stop(self, halt: StopDecision, stops: Stops, seconds: float, overshot: bool) -> None:
        shown = replace(self, curves=cut(self.curves, halt.step)) if overshot else self
        stops.record(self.task.spec, shown, halt.step, halt.reason, seconds)

    def finish(self, seconds: float) -> None:
        self.store.finish(self.task.spec, self, seconds)
        self._drop(list(self._passing))
