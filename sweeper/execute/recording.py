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
from sweeper.execute.job import News, Task
from sweeper.planning.history import wanted
from sweeper.search.stopping import Halt, Watch, cut
from sweeper.store import codec, contents
from sweeper.store.objects import DamagedError
from sweeper.store.records import Mark
from sweeper.store.stops import Stops
from sweeper.store.store import Store

DRIFT = 0.01  # of a metric's range


class Leave(BaseException):
    """Ends a trainable early, through any `except Exception` of its own."""


@dataclass(kw_only=True, repr=False, eq=False)
class RecordedTrial(Trial):
    task: Task
    store: Store
    news: News
    reported: Callable[[], None] = lambda: None  # a function owns its loop, so it is ended from within these
    checkpointed: Callable[[Any, int], None] = lambda state, step: None
    began: float = field(default_factory=time.monotonic)
    earlier: float = 0  # seconds of training up to the checkpoint that it resumed from
    latest: Mark | None = None

    def report(self, metrics: Mapping[str, SupportsFloat], step: int | None = None) -> None:
        super().report(metrics, step)
        self.reported()

    def checkpoint(self, state: Any, step: int) -> None:
        self.checkpointed(state, int(step))

    def restore(self) -> Checkpoint | None:
        if not self.latest:
            return None
        try:
            self.earlier = self.earlier or self.store.checkpoint(self.latest).elapsed
            return self.store.restore(self.latest, self)
        except DamagedError as error:
            self.store.drop(self.latest, kept=True)
            self.store.drop(self.latest)
            self.warnings.append(f"{error} Training goes on from an earlier step.")
            self.news.fault = "checkpoint"
            raise Leave from None

    @cached_property
    def watch(self) -> Watch | None:
        return Watch(self.task.stop, self.task.spec) if self.task.stop else None

    @property
    def elapsed(self) -> float:
        return self.earlier + time.monotonic() - self.began

    def overtime(self, step: int) -> Halt | None:
        limit = self.task.stop and self.task.stop.seconds
        return Halt(step, "Its time was spent.") if limit and self.elapsed >= limit else None

    def missing(self, last: int) -> list[int]:
        """The steps whose weights are wanted, and not in the store."""
        return self.store.history.missing(self.task.spec, wanted(self.task.history, last))

    def save(self, state: Any, step: int, anchor: bool = False) -> None:
        """An `anchor` stays, for replays to start from. So does a checkpoint that other trials start from."""
        mark = self.task.spec.mark(step)
        kept, previous = anchor or mark in self.task.keeps, self.latest
        if self.task.replay and not kept:
            return
        if previous == mark:
            self.store.drop(mark)
        self.store.save(mark, self, state, kept, self.elapsed)
        if previous and previous != mark:
            self.store.drop(previous)
        self.latest = mark
        self.news.saved[self.id] = [*(m for m in self.task.keeps if m.step < step), mark]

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

    def stop(self, halt: Halt, stops: Stops, seconds: float, overshot: bool) -> None:
        shown = replace(self, curves=cut(self.curves, halt.step)) if overshot else self
        stops.record(self.task.spec, shown, halt.step, halt.reason, seconds)

    def finish(self, seconds: float) -> None:
        self.store.finish(self.task.spec, self, seconds)
        if self.latest:
            self.store.drop(self.latest)
