"""Sweeps of many small models. This module is the whole public interface."""

from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, SupportsFloat, overload

from sweeper.contract import reporting
from sweeper.contract.config import Config, FieldError, Unhashed
from sweeper.contract.errors import FastPathError, InputError, RunError
from sweeper.contract.inputs import File, Input
from sweeper.contract.need import Need
from sweeper.contract.plateau import Plateau
from sweeper.contract.stack import Prefix, Stack
from sweeper.contract.steps import Steps
from sweeper.contract.trial import Checkpoint, Trial

if TYPE_CHECKING:
    from sweeper import nn
    from sweeper.api import (
        load,
        logs,
        outputs,
        plan,
        results,
        run,
        schema,
        status,
        stop,
        submit,
        sweeps,
        tune_trainable,
    )

__all__ = [
    "Checkpoint",
    "Config",
    "FastPathError",
    "FieldError",
    "File",
    "Input",
    "InputError",
    "Need",
    "Plateau",
    "Prefix",
    "RunError",
    "Stack",
    "Steps",
    "Trial",
    "Unhashed",
    "load",
    "logs",
    "nn",
    "outputs",
    "plan",
    "report",
    "results",
    "run",
    "schema",
    "status",
    "stop",
    "submit",
    "sweeps",
    "tune_trainable",
]


@overload
def report(sweep: str, /) -> Path: ...
@overload
def report(
    metrics: Mapping[str, SupportsFloat] = ..., /, step: int | None = None, **more: SupportsFloat
) -> None: ...
def report(metrics_or_name: Any = (), /, step: int | None = None, **more: Any) -> Path | None:
    """Add metrics to the running trial's curves. Or, given a sweep's name, write its report's page."""
    if isinstance(metrics_or_name, str):
        return Path(import_module("sweeper.api").report(metrics_or_name))
    reporting.report(dict(metrics_or_name, **more), step)
    return None


def __getattr__(name: str) -> Any:
    """The verbs load the engine, which a trainable that wants only the contract need not wait for."""
    if name == "nn":  # it loads torch
        return import_module("sweeper.nn")
    if name in __all__:
        return getattr(import_module("sweeper.api"), name)
    raise AttributeError(f"module 'sweeper' has no attribute {name!r}")
