"""Ids: hashes of canonical JSON."""

import hashlib
import json
from collections.abc import Mapping
from functools import partial
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from sweeper.contract.config import Hashing

LENGTH = 20  # hex digits: a billion trials collide with a chance under one in a million


def digest(value: Any, context: Hashing | None = None) -> str:
    """Hash a value's canonical JSON. Configs count with every field, and `context` collects their inputs."""
    return hashlib.sha256(_canonical(value, context or Hashing()).encode()).hexdigest()[:LENGTH]


def trial_id(
    name: str, code: str, config: Any, needs: Mapping[str, str], context: Hashing | None = None, **more: Any
) -> str:
    """A trial's id: the digest of its trainable, code, config and needs, and of whatever in `more` is not empty."""
    parts = {"trainable": name, "code": code, "config": config, "needs": needs}
    return digest(parts | {key: value for key, value in more.items() if value}, context)


def _canonical(value: Any, context: Hashing) -> str:
    plain = partial(_plain, context=context)
    return json.dumps(value, sort_keys=True, separators=(",", ":"), default=plain, check_circular=False)


def _plain(item: Any, context: Hashing) -> Any:
    """Plain data for an item that `json` can't encode."""
    if isinstance(item, BaseModel):
        return item.__pydantic_serializer__.to_python(item, context=context)
    if isinstance(item, set | frozenset):
        return sorted(_canonical(member, context) for member in item)
    return to_jsonable_python(item)
