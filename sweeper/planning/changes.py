"""Why trials that a sweep has stored are no longer those of its points."""

from collections import Counter
from collections.abc import Container, Iterator, Mapping

from sweeper.contract.dotted import flatten
from sweeper.store.records import Spec, Sweep


def outdated(before: Sweep, now: Sweep, finished: Container[str]) -> Counter[str]:
    """Count the points whose finished trial has been replaced by an unfinished one, by the reason for it."""
    earlier = {repr(point.params): point.trial for point in before.points if point.trial in finished}
    counts: Counter[str] = Counter()
    for point in now.points:
        if point.trial in finished:
            continue
        old = earlier.get(repr(point.params))
        if old and old != point.trial:
            reasons = dict.fromkeys(_reasons(before.trials[old], now.trials[point.trial], before, now))
            counts["; ".join(reasons) or "its data changed"] += 1
    return counts


def _reasons(old: Spec, new: Spec, before: Sweep, now: Sweep) -> Iterator[str]:
    """Yield a phrase for each difference between two trials, and between their needs."""
    if old.trainable != new.trainable:
        yield f"the trainable was {old.trainable}"
        return
    if old.code != new.code:
        edited = _differing(before.code.get(old.code, {}), now.code.get(new.code, {}))
        if "version" in old.code + new.code:
            yield f"{new.trainable} was at {old.code if 'version' in old.code else 'no version'}"
        else:
            yield f"{', '.join(edited)} changed" if edited else "the command changed"
    was = dict(flatten(old.config))
    is_now = dict(flatten(new.config))
    for name in _differing(was, is_now):
        yield f"{name} was {was[name]!r}" if name in was else f"{name} is new"
    yield from (f"{name} changed" for name in _differing(old.data, new.data))
    yield from (f"its {name} is taken at other steps" for name in _differing(old.taken, new.taken))
    for name in _differing(old.needs, new.needs):
        if old.needs.get(name) in before.trials and name in new.needs:
            yield from _reasons(before.trials[old.needs[name]], now.trials[new.needs[name]], before, now)
        else:
            yield f"its need {name} changed"


def _differing(one: Mapping[str, object], other: Mapping[str, object]) -> list[str]:
    """The keys that only one of two mappings has, or whose values differ."""
    return [name for name in {**one, **other} if repr(one.get(name, ...)) != repr(other.get(name, ...))]
