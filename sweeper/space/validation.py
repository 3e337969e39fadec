"""Validating settings, and saying what is wrong with them in the user's terms."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar, get_args, get_origin

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from sweeper.contract.config import Config, FieldError
from sweeper.contract.errors import InputError, suggest
from sweeper.space.axes import Settings, overlap
from sweeper.space.document import DOT

M = TypeVar("M", bound=BaseModel)


def nested(settings: Settings) -> dict[str, Any]:
    """The settings' values as a nested mapping, with escaped dots made plain again."""
    values = Config.nest({name: node.value for name, node in settings.items()})
    return _with_dots(values) if DOT in "".join(settings) else values


def _with_dots(values: Any) -> Any:
    if isinstance(values, dict):
        return {key.replace(DOT, "."): _with_dots(value) for key, value in values.items()}
    return values


def validate(model: type[M], values: Any, settings: Settings, file: Path) -> M:
    """Validate `values` as a `model`.

    For an error's message, `settings` tell where in `file` each was written.
    """
    typed = [node.value for node in settings.values() if node.where.startswith("--set")]
    try:
        valid = model.model_validate(values, context={"folder": file.parent, "typed": typed})
    except ValidationError as error:
        # An unknown field comes first, as a typing mistake may be the cause of the other errors.
        first = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        raise _explain(first, model, settings, file) from None
    for name, node in settings.items():
        if isinstance(node.value, bool) and type(_get_dotted(valid, name)) in (int, float):
            raise blame(name, "should be a number.", settings, file)
    return valid


def blame(
    field: str, rule: str, settings: Settings, file: Path, value: Any = ..., quiet: bool = False
) -> InputError:
    """An error that reads `file:line: field is value, which rule`, at the field's nearest setting.

    If `quiet`, it leaves the value out.
    """
    name = _nearest(field, settings)
    if name and f".{name}".endswith(f".{field}"):
        field = name
        value = settings[name].value
    where = settings[name].where if name else file
    if quiet or value is ... or isinstance(value, dict | BaseModel):
        return InputError(f"{where}: {field or 'the config'} {rule}")
    return InputError(
        f"{where}: {field} is {json.dumps(value, default=str, ensure_ascii=False)}, which {rule}"
    )


def _nearest(field: str, settings: Settings) -> str | None:
    """The name of the latest setting of the field, or else of one in or beside it.

    A need's fields lie under a prefix.
    """
    while field:
        for name in reversed(settings):
            if overlap(name, field) or f".{field}." in f"{name}.":
                return name
        field = field.rpartition(".")[0]
    return None


def _explain(problem: ErrorDetails, model: type[BaseModel], settings: Settings, file: Path) -> InputError:
    """Reword one of pydantic's errors in the search space's terms."""
    field = ".".join(str(part) for part in problem["loc"] if part != "[key]")
    known = list(field_names(model, field))
    cause = problem.get("ctx", {}).get("error")
    value = problem["input"]
    if problem["type"] == "extra_forbidden":
        name = _nearest(field, settings)
        where = settings[name].where if name else file
        return InputError(f"{where}: unknown field {name or field}. {_suggest_field(field, known)}")
    if problem["type"] == "missing":
        return blame(field, "is missing.", settings, file)
    if isinstance(cause, FieldError):
        return blame(f"{field}.{cause.field}".lstrip("."), cause.rule, settings, file)
    while "." in field and field not in known:  # pydantic adds a union's branch or an item's index
        field = field.rpartition(".")[0]
    rule = problem["msg"].removeprefix("Value error, ").removeprefix("Input ").rstrip(".")
    if problem["type"] == "model_type":
        example = next(name for name in known if name.startswith(f"{field}."))
        rule = f"should hold fields, such as {example}"
    elif not rule.startswith(("is ", "should ", "leaves ", "needs ", "can't ")):
        rule = f"is refused: {rule}"
    if not rule.endswith("?"):
        rule += "."
    return blame(field, rule + _hint(problem["type"], value), settings, file, value)


def _hint(error_type: str, value: Any) -> str:
    """A sentence, after a space, on the likely fix for a value of the wrong type. It may be empty."""
    if error_type in ("tuple_type", "list_type"):
        return " A list that is one value, and not an axis, is written {value: [...]}."
    if error_type == "string_type" and isinstance(value, int | float):
        return " Put it in quotes."
    if error_type.endswith("_parsing") and "," in str(value):
        return " Several values go in brackets, as [1, 2], and a number has no comma."
    if isinstance(value, list):
        return " To try each of these, put it under `sweep:`."
    return ""


def _suggest_field(field: str, known: list[str]) -> str:
    """A sentence that suggests a known field.

    It knows that `learning_rate` is `lr`, and that `lr` is `train.lr`.
    """
    group, _, last = field.rpartition(".")
    initials = "".join(word[:1] for word in last.split("_"))
    alike = [name for name in known if name.rpartition(".")[2] in (last, initials)]
    if alike:
        return f"Did you mean {max(alike, key=lambda name: name.startswith(group))}?"
    return suggest(field, (name for name in known if name.rpartition(".")[0] == group))


def field_names(model: type[BaseModel], near: str, prefix: str = "") -> Iterator[str]:
    """Yield the dotted name of each of a model's fields.

    In a mapping of configs, the key is taken from `near`.
    """
    for name, info in model.model_fields.items():
        path = prefix + (info.alias or name)
        yield path
        if get_origin(info.annotation) is dict and near.startswith(f"{path}."):
            path += "." + near.removeprefix(f"{path}.").partition(".")[0]
            yield path
        for kind in (info.annotation, *get_args(info.annotation)):
            if isinstance(kind, type) and issubclass(kind, BaseModel) and prefix.count(".") < 8:
                yield from field_names(kind, near, f"{path}.")


def _get_dotted(value: Any, field: str) -> Any:
    for part in field.split("."):
        value = getattr(value, part, None)
    return value
