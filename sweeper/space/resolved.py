"""A search space as one file again, with its scale and overrides applied."""

import io
import subprocess
from contextlib import suppress
from typing import Any

from pydantic_core import to_jsonable_python
from ruamel.yaml import YAML

from sweeper.space.axes import Axis, Space
from sweeper.space.document import DOT
from sweeper.space.load import SearchSpace
from sweeper.space.validation import nested


def as_yaml(space: SearchSpace) -> str:
    sections = nested(space.written)
    head = {
        key: sections.pop(key) for key in ("name", "description", "trainable", "command") if key in sections
    }
    config = {name: node.value for name, node in space.space.fixed.items()}
    body = {"config": config, "sweep": {name: _axis(axis) for name, axis in space.space.axes.items()}}
    yaml = YAML(typ="safe", pure=True)
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.default_flow_style = False
    yaml.width = 110
    yaml.allow_unicode = True
    stream = io.StringIO()
    yaml.dump(to_jsonable_python(head | body | sections), stream)
    return stream.getvalue().replace(DOT, "\\.")


def searched_axes(space: SearchSpace) -> dict[str, Any]:
    """The axes that a sampler chooses on, as a search space writes them."""
    search = space.sections.search
    if search.method == "grid":
        return {}
    axes = space.space.axes
    return {name: _axis(axis) for name, axis in axes.items() if axis.sampled or name not in search.repeats}


def commit(space: SearchSpace) -> str | None:
    """The commit of the git repository that tracks the file, with `-dirty` if any tracked file has changed."""

    def git(*arguments: str) -> bytes:
        return subprocess.run(
            ["git", *arguments], cwd=space.file.parent, capture_output=True, check=True, timeout=5
        ).stdout

    with suppress(OSError, subprocess.SubprocessError):
        git("ls-files", "--error-unmatch", "--", space.file.name)  # fails unless the file is tracked
        return git("describe", "--always", "--dirty", "--abbrev=12", "--exclude=*").decode().strip()
    return None


def _value(value: Any) -> Any:
    """A fixed value as an arm writes it, where a bare list would be an axis."""
    return {"value": value} if isinstance(value, list) else value


def _axis(axis: Axis) -> Any:
    if axis.sampled:
        return axis.sampled.written()
    if axis.arms:
        return {"arms": {label: _arm(arm) for label, arm in axis.arms.items()}}
    if isinstance(axis.values, range):
        return {"range": [axis.values.start, axis.values.stop, axis.values.step]}
    return list(axis.values)


def _arm(arm: Space) -> dict[str, Any]:
    fixed = {name: _value(node.value) for name, node in arm.fixed.items()}
    return fixed | {name: _axis(axis) for name, axis in arm.axes.items()}
