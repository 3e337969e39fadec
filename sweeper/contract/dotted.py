"""Nested mappings as dotted keys."""

from collections.abc import Iterator, Mapping
from typing import Any


def flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each leaf under its dotted key: `{"train": {"lr": 0.1}}` gives `("train.lr", 0.1)`.

    An empty dict is a leaf. A key is written as text, and a dot in it is not escaped, so two leaves may
    have the same dotted key.
    """
    for key, value in values.items():
        if isinstance(value, dict) and value:
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
