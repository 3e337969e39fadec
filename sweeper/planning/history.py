"""Which steps must be trained, or trained again, for the weights that a sweep keeps."""

from collections.abc import Container, Iterable, Iterator, Sequence
from typing import NamedTuple

from sweeper.contract.steps import Steps
from sweeper.store.records import CheckpointId, Result, Spec
from sweeper.store.store import Store

ANCHORS = 8  # whole checkpoints in a run that keeps weights, so that a replay is short


class Stretch(NamedTuple):
    resume: CheckpointId | None
    until: int | None  # None is the trial's end
    among: tuple[CheckpointId, ...] = ()  # all of the trial's checkpoints

    @property
    def start(self) -> int:
        return self.resume.step if self.resume else 0


def wanted(keep: Iterable[Steps], last: int) -> list[int]:
    return sorted({step for steps in keep for step in steps.within(last)})


def route(
    store: Store,
    spec: Spec,
    keep: Iterable[Steps],
    result: Result | None,
    usable: Container[int] | None = None,
) -> list[Stretch]:
    """What is left to train of a trial, given its `result` if it has finished. It starts only at `usable` steps."""
    among = tuple(store.checkpoints.along(spec))
    checkpoints = [mark for mark in among if usable is None or mark.step in usable]
    known = spec.steps or (result.step if result else checkpoints[-1].step if checkpoints else 0)
    missing = store.history.missing(spec, wanted(keep, known))
    return [stretch._replace(among=among) for stretch in stretches(checkpoints, missing, bool(result))]


def stretches(
    checkpoints: Sequence[CheckpointId], missing: Sequence[int], finished: bool
) -> Iterator[Stretch]:
    """Each missing step is reached from the nearest earlier checkpoint. Both are in order."""
    starts: list[CheckpointId | None] = [None, *checkpoints]
    for resume, following in zip(starts, [*checkpoints, None], strict=True):
        low = resume.step if resume else 0
        inside = [step for step in missing if low <= step and (following is None or step < following.step)]
        if following is None and not finished:
            yield Stretch(resume, None)
        elif inside:
            yield Stretch(resume, inside[-1])


def anchors(kept: Sequence[int], steps: int) -> set[int]:
    """The first kept step in each part of a run, but for the first part, which is reached from the start."""
    firsts = {step * ANCHORS // steps: step for step in reversed(kept) if step < steps}
    return {step for part, step in firsts.items() if part}
