"""A Weights & Biases sweep file, rewritten as a search space whose values keep their lines."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from sweeper.contract.errors import suggest
from sweeper.contract.trial import metric_name
from sweeper.space import distributions
from sweeper.space.axes import MAX_POINTS
from sweeper.space.document import DOT, Node
from sweeper.space.sections import Sections, as_name

METHODS = {"grid": "grid", "random": "random", "bayes": "tpe"}
GOALS = {"minimize": "min", "maximize": "max"}
DEFAULT_COMMAND = ["${env}", "${interpreter}", "${program}", "${args}"]
BOUNDS = {"min": None, "max": None}
NORMAL = {"mu": 0, "sigma": 1}
FIELDS: dict[str, dict[str, Any]] = {  # of each distribution, with their defaults
    "constant": {"value": None},
    "categorical": {"values": None},
    "categorical_w_probabilities": {"values": None, "probabilities": None},
    **dict.fromkeys(("int_uniform", "uniform", "log_uniform", "log_uniform_values"), BOUNDS),
    **dict.fromkeys(("inv_log_uniform", "inv_log_uniform_values"), BOUNDS),
    **dict.fromkeys(("q_uniform", "q_log_uniform", "q_log_uniform_values"), BOUNDS | {"q": 1.0}),
    **dict.fromkeys(("normal", "log_normal"), NORMAL),
    **dict.fromkeys(("q_normal", "q_log_normal"), NORMAL | {"q": 1.0}),
    "beta": {"a": 1, "b": 1},
    "q_beta": {"a": 1, "b": 1, "q": 1.0},
}


def is_wandb(top: dict[str, Node]) -> bool:
    return "parameters" in top or ("method" in top and "trainable" not in top)


@dataclass
class Translation:
    """A W&B file as a search space's top-level entries, with what the user should be told about it."""

    top: dict[str, Node] = field(default_factory=dict)
    ignored: list[str] = field(default_factory=list)  # keys
    notes: list[str] = field(default_factory=list)

    def put(self, key: str, value: Any, at: Node) -> None:
        """Set an entry, on the line of the node `at`."""
        self.top[key] = Node.of(value, at.where)

    def take(self, node: Node, what: str, *keys: str) -> dict[str, Any]:
        """Return these keys of a mapping as plain data, and record its other keys as ignored."""
        entries = node.entries(what)
        self.ignored += [f"{what}.{key}" for key in entries if key not in keys]
        return {key: entries[key].plain() for key in keys if key in entries}


def translate(root: Node) -> Translation:
    top = dict(root.entries("a sweep"))
    translation = Translation()
    for key in ("method", "parameters"):
        if key not in top:
            raise root.error(f"a W&B sweep file needs `{key}`.")
    method = top.pop("method")
    if str(method.value) not in METHODS:
        raise method.error(f"the method {method.plain()} can't be run. {suggest(str(method.value), METHODS)}")
    translation.put("search.method", METHODS[method.value], method)
    if method.value != "grid":
        translation.put("search.repeats", [], method)
    if "run_cap" in top or method.value != "grid":
        translation.top["search.trials"] = top.pop("run_cap", Node("endless", method.where))
    parameters = top.pop("parameters")
    groups: dict[str, dict[str, Node]] = {"config": {}, "sweep": {}}
    value_count = 0
    for section, name, node in _parameters(parameters, "", method.value == "grid"):
        groups[section][name] = node
        if isinstance(node.value, list):
            value_count += len(node.value)
        if value_count > MAX_POINTS:
            raise node.error(f"the parameters may list {MAX_POINTS:,} values in all.")
    translation.top |= {section: Node(entries, parameters.where) for section, entries in groups.items()}
    _translate_command(translation, top.pop("command", Node(None, root.where)), top.pop("program", None))
    if "metric" in top:
        _translate_metric(translation, top.pop("metric"))
    if "early_terminate" in top:
        _translate_hyperband(translation, top.pop("early_terminate"))
    if "name" in top:
        title = top.pop("name")
        if sweep_name := as_name(str(title.value or "")):
            translation.put("name", sweep_name, title)
    for key, node in top.items():  # sweeper's own sections may be added to the file
        if key in Sections.model_fields or key == "scales":
            translation.top[key] = node
        else:
            translation.ignored.append(key)
    if translation.ignored:
        translation.notes.append(f"These keys of the W&B file are ignored: {', '.join(translation.ignored)}.")
    return translation


def _translate_command(translation: Translation, command: Node, program: Node | None) -> None:
    words = command.plain() or DEFAULT_COMMAND
    if not isinstance(words, list):
        raise command.error("command should be a list, with an item for each argument.")
    if "${program}" in words and not (program and program.value):
        raise command.error("a W&B sweep file needs `program`, or a `command` without ${program}.")
    macros = {"${interpreter}": "python", "${program}": program and program.value}
    words = [macros.get(str(word), word) for word in words if word != "${env}"]
    if not any(str(word).startswith("${args") for word in words):
        words.append("${no_args}")  # W&B passes the config only where a macro asks for it
    source = program if program and not command.value else command
    translation.put("command", words, source)


def _translate_metric(translation: Translation, node: Node) -> None:
    metric = translation.take(node, "metric", "name", "goal", "target")
    goal = str(metric.get("goal", "minimize"))
    if "name" not in metric:
        raise node.error("metric needs a name.")
    if goal not in GOALS:
        raise node.error(f"metric.goal is {goal}. {suggest(goal, GOALS)}")
    translation.put("search.metric", metric_name(str(metric["name"])), node)
    translation.put("search.goal", GOALS[goal], node)
    if "target" in metric:
        translation.put("search.target", metric["target"], node)


def _translate_hyperband(translation: Translation, node: Node) -> None:
    options = translation.take(node, "early_terminate", "type", "min_iter", "max_iter", "s", "eta", "strict")
    numbers = {key: _number(options[key]) for key in ("min_iter", "max_iter", "s", "eta") if key in options}
    eta = numbers.get("eta", 3)
    if options.get("type") != "hyperband":
        raise node.error("early_terminate needs `type: hyperband`.")
    if not all(distributions.is_number(n) and n >= 1 for n in numbers.values()) or not 1 < eta < 1000:
        raise node.error("early_terminate takes numbers of 1 or more, and an eta between 1 and 1000.")
    if "max_iter" in numbers and "s" in numbers:
        rungs = [int(numbers["max_iter"] / eta**k) for k in range(1, min(int(numbers["s"]), 100) + 1)]
    elif "min_iter" in numbers:
        rungs = [int(min(numbers["min_iter"] * eta**k, 2**40)) for k in range(100)]
    else:
        raise node.error("early_terminate needs min_iter, or max_iter with s.")
    rungs = sorted({rung for rung in rungs if 1 <= rung < 2**40})
    if not rungs:
        raise node.error("early_terminate has no iteration of 1 or more to stop at. Lower s or eta.")
    if "search.metric" not in translation.top:
        raise node.error("early_terminate needs `metric`.")
    factor = max(2, round(eta))
    if factor != eta:
        translation.notes.append(
            f"Halving keeps one trial in {factor}, as its factor is whole, and not one in {eta}."
        )
    # W&B's cutoff is one place further down than Optuna's.
    rule = {"at": rungs, "factor": factor, "counts": "reports", "spare": 1}
    translation.put("stop.halving", rule | {"best_so_far": options.get("strict") is False}, node)


def _parameters(group: Node, prefix: str, grid: bool) -> Iterator[tuple[str, str, Node]]:
    """Yield each parameter's section, dotted name and node. They are sorted by name, as a W&B grid's are."""
    for key, node in sorted(group.entries("parameters").items()):
        name = prefix + key.replace(".", DOT)
        spec = node.plain()
        if not isinstance(spec, dict):
            raise node.error(f"{key} should hold `value`, `values`, `min` and `max`, or a `distribution`.")
        if list(spec) == ["parameters"]:
            yield from _parameters(node.value["parameters"], f"{name}.", grid)
            continue
        kind, fields = _distribution(key, spec, node)
        if kind == "constant":
            yield "config", name, Node.of({"value": _escaped(fields["value"])}, node.where)
            continue
        is_listed = grid or kind == "categorical"
        axis = _grid_axis(kind, fields, node) if is_listed else _sampled_axis(kind, fields, node)
        if axis is None:
            raise node.error(f"{key} is {kind}, which a grid can't list. Give it values, or use random.")
        yield "sweep", name, Node.of(axis, node.where)


def _distribution(key: str, spec: dict[str, Any], node: Node) -> tuple[str, dict[str, Any]]:
    """The name of a parameter's distribution, and its checked fields with their defaults filled in."""
    non_numeric = ("value", "values", "probabilities", "distribution")
    spec = {name: value if name in non_numeric else _number(value) for name, value in spec.items()}
    kind = str(spec.pop("distribution", None) or _infer_distribution(spec) or "")
    if kind == "categorical" and "probabilities" in spec:
        kind = "categorical_w_probabilities"
    if not kind:
        raise node.error(f"{key} has no distribution. Give it `value`, `values`, `min` and `max`, or a name.")
    if kind not in FIELDS:
        raise node.error(f"{key} has no distribution {kind}. {suggest(kind, FIELDS)}")
    fields = {name: default for name, default in FIELDS[kind].items() if default is not None} | spec
    if fields.keys() != FIELDS[kind].keys():
        raise node.error(
            f"{key} is {kind}, which takes {', '.join(FIELDS[kind])}, and not {', '.join(spec)}."
        )
    for name, value in fields.items():
        if name in ("values", "probabilities"):
            if not (isinstance(value, list) and value and len(value) == len(fields["values"])):
                expected = "a list" if name == "values" else "a list as long as values"
                raise node.error(f"{key}.{name} should be {expected}.")
        elif name != "value" and not distributions.is_number(value):
            raise node.error(f"{key}.{name} is {value}, which should be a number.")
    if "min" in fields and not fields["min"] < fields["max"]:
        raise node.error(f"{key}.min is {fields['min']}, which should be under its max, {fields['max']}.")
    return kind, fields


def _infer_distribution(spec: dict[str, Any]) -> str | None:
    if spec.keys() == BOUNDS.keys():
        return "int_uniform" if all(type(bound) is int for bound in spec.values()) else "uniform"
    if "value" in spec:
        return "constant"
    if "values" in spec:
        return "categorical"
    return None


def _grid_axis(kind: str, fields: dict[str, Any], node: Node) -> Any:
    """A distribution as an axis that lists its values. None if they can't be listed."""
    if kind == "int_uniform":
        return {"range": [fields["min"], fields["max"] + 1]}
    if kind == "q_uniform" and fields["q"] > 0:
        low, q = fields["min"], fields["q"]
        count = (fields["max"] - low) / q
        if count > MAX_POINTS:
            raise node.error(
                f"this has more than {MAX_POINTS:,} values, the most points that a sweep may have."
            )
        if isinstance(low, int) and isinstance(q, int):
            return {"range": [low, math.ceil(fields["max"]), q]}
        return [float(f"{low + i * q:.12g}") for i in range(math.ceil(count))]  # as numpy.arange
    if kind != "categorical":
        return None
    distinct = {}
    for value in fields["values"]:
        is_integer = isinstance(value, float) and value.is_integer()  # 1.0 repeats 1
        distinct[repr(int(value) if is_integer else value)] = value
    return [{"value": _escaped(value)} for value in distinct.values()]


def _sampled_axis(kind: str, fields: dict[str, Any], node: Node) -> dict[str, Any]:
    """A distribution as a sampled axis."""
    if kind == "categorical_w_probabilities":
        values = map(_escaped, fields["values"])
        weights = map(_number, fields["probabilities"])
        return {"weighted": list(zip(values, weights, strict=True))}
    unquantized = kind.removeprefix("q_")
    args = [fields[name] for name in FIELDS[kind] if name != "q"]
    if unquantized in ("log_uniform", "inv_log_uniform"):  # their bounds are exponents
        if max(map(abs, args)) > 690:
            raise node.error(f"{kind} takes exponents of e. For real bounds, use {kind}_values.")
        args = sorted(math.exp(-bound if unquantized.startswith("inv") else bound) for bound in args)
    keyword = (
        "int" if unquantized == "int_uniform" else unquantized.removeprefix("inv_").removesuffix("_values")
    )
    axis = {keyword: args}
    if "q" in fields:
        axis["q"] = fields["q"]
    return axis


def _number(value: Any) -> Any:
    """Text that spells a number as that number.

    Files quote `1e-4`, since W&B's own reader takes it for text.
    """
    with suppress(ValueError):
        return float(value) if isinstance(value, str) else value
    return value


def _escaped(value: Any) -> Any:
    """A value with the dots in its keys escaped, since in W&B a dot nests nothing."""
    if isinstance(value, dict):
        return {key.replace(".", DOT): _escaped(item) for key, item in value.items()}
    return value
