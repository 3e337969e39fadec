"""Which steps must be trained, or trained again, for the weights that a sweep keeps."""

from collections.abc import Container, Iterable, Iterator, Sequence
from typing import NamedTuple

from sweeper.contract.steps import Steps
from sweeper.store.records import CheckpointId, Result, Spec
from sweeper.store.store import Store

ANCHORS = 8  # whole checkpoints in a run that keeps weights, so that a replay is short


class Segment(NamedTuple):
    """A range of steps to train."""

    resume: CheckpointId | None  # None is the trial's start
    until: int | None  # None is the trial's end
    checkpoints: tuple[CheckpointId, ...] = ()  # all that the store has of the trial

    @property
    def start(self) -> int:
        return self.resume.step if self.resume else 0


def steps_to_keep(keep: Iterable[Steps], last: int) -> list[int]:
    """The steps, in order, at which a run of `last` steps keeps its weights."""
    return sorted({step for steps in keep for step in steps.within(last)})


def segments_left(
    store: Store,
    spec: Spec,
    keep: Iterable[Steps],
    result: Result | None,
    usable: Container[int] | None = None,
) -> list[Segment]:
    """What is left to train of a trial, given its `result` if it has finished. It starts only at `usable` steps."""
    stored = tuple(store.checkpoints.for_trial(spec))
    checkpoints = [checkpoint for checkpoint in stored if usable is None or checkpoint.step in usable]
    if spec.steps:
        last = spec.steps
    elif result:
        last = result.step
    else:
        last = checkpoints[-1].step if checkpoints else 0
    missing = store.history.missing(spec, steps_to_keep(keep, last))
    return [segment._replace(checkpoints=stored) for segment in _segments(checkpoints, missing, bool(result))]


def _segments(
    checkpoints: Sequence[CheckpointId], missing: Sequence[int], finished: bool
) -> Iterator[Segment]:
    """Reach each missing step from the nearest earlier checkpoint. Both are in order."""
    starts: list[CheckpointId | None] = [None, *checkpoints]
    for resume, following in zip(starts, [*checkpoints, None], strict=True):
        low = resume.step if resume else 0
        inside = [step for step in missing if low <= step and (following is None or step < following.step)]
        if following is None and not finished:
            yield Segment(resume, None)
        elif inside:
            yield Segment(resume, inside[-1])


def anchors(kept: Sequence[int], steps: int) -> set[int]:
    """The first kept step in each part of a run, but for the first part, which is reached from the start."""
    firsts = {step * ANCHORS // steps: step for step in reversed(kept) if step < steps}
    return {step for part, step in firsts.items() if part}
