"""A JSON Schema of search spaces, for editors."""

from typing import Any

from pydantic import BaseModel

from sweeper.space.distributions import USAGE
from sweeper.space.sections import Sections

NUMBERS = {"type": "array", "items": {"type": "number"}}
FORMS = {
    "value": {"description": "One value, even if it is a list."},
    "range": {"description": "As Python's range.", "anyOf": [{"type": "integer"}, NUMBERS]},
    "geometric": NUMBERS | {"description": "[first, last, count]", "minItems": 3, "maxItems": 3},
    "arms": {"description": "Named alternatives, each with fields and axes of its own.", "type": "object"},
    **{kind: {"description": f"Sampled: {takes}."} for kind, takes in USAGE.items()},
    "q": {"description": "Beside a distribution: values are rounded to multiples of this."},
}
SHORT_FORMS: dict[str, Any] = {  # what validators take beside a field's own type
    "Steps": {"type": ["integer", "array"]},
    "File": {"type": "string"},
}


def schema(config: type[BaseModel] | None = None) -> dict[str, Any]:
    """The JSON Schema of a search space. Given a trainable's `config`, it describes those fields too."""
    root = Sections.model_json_schema()
    fields: dict[str, Any] = config.model_json_schema() if config else {"type": "object"}
    for name, definition in fields.pop("$defs", {}).items():
        root["$defs"][f"config.{name}"] = _prefix_refs(definition)
    root["$defs"]["config"] = _prefix_refs(fields)
    root["$defs"]["axis"] = {"properties": FORMS, "additionalProperties": {"$ref": "#/$defs/axis"}}
    root["properties"] |= {
        "config": {
            "$ref": "#/$defs/config",
            "description": "Fixed values. Dotted and nested keys mean the same.",
        },
        "sweep": {
            "type": "object",
            "description": "Axes, crossed.",
            "additionalProperties": {"$ref": "#/$defs/axis"},
        },
        "scales": {
            "type": "object",
            "description": "What --scale lays over the rest.",
            "additionalProperties": {"$ref": "#"},
        },
    }
    root["properties"]["inputs"] |= {"type": ["object", "array", "string"]}
    root["properties"]["command"] = {
        "type": ["array", "string"],
        "description": root["properties"]["command"]["description"],
    }
    loose: dict[str, Any] = _loosen(root)
    for name, definition in loose["$defs"].items():
        if short_form := SHORT_FORMS.get(name.removeprefix("config.")):
            loose["$defs"][name] = {"anyOf": [definition, short_form]}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **loose,
        "title": "A sweeper search space",
    }


def _prefix_refs(part: Any) -> Any:
    """Point each `$ref` at a trainable's definitions, which have a prefix so that none hides a section's."""
    if isinstance(part, dict):
        return {
            k: v.replace("$defs/", "$defs/config.") if k == "$ref" else _prefix_refs(v)
            for k, v in part.items()
        }
    return list(map(_prefix_refs, part)) if isinstance(part, list) else part


def _loosen(part: Any) -> Any:
    """Loosen a schema to accept what a file may write.

    Keys may be dotted, any may come from another layer, and one name may stand for a list of it.
    """
    if isinstance(part, list):
        return [_loosen(item) for item in part]
    if not isinstance(part, dict):
        return part
    loose = {key: _loosen(value) for key, value in part.items()}
    if isinstance(loose.get("required"), list):  # and not a field of that name
        del loose["required"]
    if loose.get("additionalProperties") is False:
        loose["patternProperties"] = {r"\.": {}}
    item = loose.get("items")
    if loose.get("type") == "array" and isinstance(item, dict) and item.get("type") in ("string", None):
        return {"anyOf": [loose, item], "description": loose.get("description", "")}
    return loose
