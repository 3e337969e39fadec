"""Checking a `report:` section against its sweep, and loading the functions that it names."""

from collections.abc import Callable, Iterable
from typing import Any

from sweeper.contract.dotted import flatten
from sweeper.contract.errors import suggest
from sweeper.planning.snapshot import Snapshot
from sweeper.planning.trainable import describe_error, import_file
from sweeper.space.load import SearchSpace
from sweeper.store.records import Spec


def check_axes(space: SearchSpace, specs: Iterable[Spec]) -> None:
    """Refuse a report that names an unknown axis or arm.

    An axis that `--set` has removed is no mistake: what names it is only left undecided.
    """
    mentions = list(space.sections.report.axes_named())
    known = {"metric", *space.declared}
    if any(axis not in known for _, axis, _ in mentions):
        for spec in specs:
            known.update(spec.facts)
            known.update(name for name, _ in flatten(spec.config))
    for field, axis, values in mentions:
        if axis not in known:
            rule = f"names {axis}, and that is no axis or field. {suggest(axis, space.declared)}"
            raise space.error_at(field, rule, quiet=True)
        arms = space.declared.get(axis)
        if not arms:
            continue
        for value in values:
            if str(value) not in arms:
                rule = f"names {value}, and that is no arm of {axis}. {suggest(str(value), arms)}"
                raise space.error_at(field, rule, quiet=True)


def functions(space: SearchSpace) -> tuple[dict[str, Callable[..., Any]], list[Snapshot | None]]:
    """Import the report's functions.

    It returns them by their value's name, and the snapshots of their sources.
    """
    loaded = {}
    snapshots = []
    for name, value in space.sections.report.values.items():
        if value.function:
            file, _, attribute = value.function.rpartition(":")
            try:
                module, snapshot = import_file(file, space.file.parent)
                loaded[name] = getattr(module, attribute)
                snapshots.append(snapshot)
            except Exception as error:
                rule = f"can't be loaded. {describe_error(error)}"
                raise space.error_at(f"report.values.{name}.function", rule) from None
    return loaded, snapshots
