"""A trial that another starts from."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from sweeper.contract.config import Config


@dataclass(frozen=True)
class Need:
    """A trainable's `needs(config)` returns these by name, and finds their outputs in `trial.needs`."""

    trainable: str
    """A module, or a .py file relative to the search space."""

    config: Config | Mapping[str, Any] = field(default_factory=dict)

    trial: str | None = None
    """The id of a stored trial of that trainable, in place of a config."""

    check: Callable[[dict[str, Any]], None] | None = None
    """Called at planning with the need's whole config, as plain data. It raises `FieldError` to refuse it."""

    step: int | None = None
    """Take its weights as they were after so many steps, in place of its final outputs."""
