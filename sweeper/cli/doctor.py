"""Whether everything that a sweep relies on answers, and how to mend what does not."""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from importlib.metadata import entry_points
from pathlib import Path
from typing import NamedTuple

import joblib

from sweeper.cluster import service, session
from sweeper.contract.errors import InputError
from sweeper.contract.secrets import scrub
from sweeper.planning import gpus, slots
from sweeper.store.store import Store
from sweeper.tracking import location


class Finding(NamedTuple):
    part: str
    passed: bool
    message: str


def examine(address: str | None) -> Iterator[Finding]:
    """Run every check. A package adds one of its own, as for its kernels, with an entry point in `sweeper.checks`."""
    checks: list[tuple[str, Callable[[], str], str]] = [
        ("devices", _devices, ""),
        *((point.name, point.load(), "") for point in entry_points(group="sweeper.checks")),
        (
            "store",
            _store,
            "Check SWEEPER_STORE, and for S3 the AWS_ variables of docs/clusters.md.",
        ),
        (
            "MLflow",
            _mlflow,
            "Check MLFLOW_TRACKING_URI, MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD.",
        ),
        ("cluster", lambda: _cluster(address), "Check --address, and that the head is running."),
    ]
    for part, check, fix in checks:
        try:
            yield Finding(part, True, check())
        except Exception as error:
            reason = str(error).strip().partition("\n")[0][:300]
            yield Finding(part, False, scrub(f"{reason.rstrip('.')}. {fix}".strip()))


def _devices() -> str:
    cores, (present, unusable) = joblib.cpu_count(), gpus.usable()
    if unusable:
        raise InputError(" ".join(unusable))
    if not present:
        return f"{cores} cores and no GPU: {cores} slots."
    has = ", ".join(f"{number} × {name}" for name, number in Counter(gpu.name for gpu in present).items())
    return f"{cores} cores and {has}. By default, stacks share a device as far as its memory allows."


def _store() -> str:
    location = Store().location
    if "://" not in location and not Path(location).exists():
        above = next(folder for folder in Path(location).parents if folder.exists())
        if not (above.is_dir() and os.access(above, os.W_OK)):
            raise InputError(f"{location} can't be made, as {above} is no folder that can be written.")
        return f"{location} will be made by the first run."
    store = Store(create=True)
    if not store.creates_once():
        raise InputError(
            f"{store.location} lets an object be created twice. Use a store with conditional writes."
        )
    return f"{store.location} can be written, and holds {len(store.finished()):,} trials."


def _mlflow() -> str:
    uri = location.tracking_uri()
    if uri.startswith("sqlite:///") and not Path(uri.removeprefix("sqlite:///")).exists():
        return f"{uri} will be made by the first run."
    from sweeper.tracking.view import check_connection

    check_connection(uri)
    return f"{scrub(uri)} answers."


def _cluster(address: str | None) -> str:
    if not address:
        return "None is named with --address, so sweeps start a private Ray on this machine."
    if "://" in address:
        with service.client(address) as jobs:
            return f"{scrub(address)} takes jobs, and knows of {len(jobs.list_jobs()):,}."
    with session.existing(address, 1):
        return f"It has {slots.describe_nodes(session.nodes().values())}."
