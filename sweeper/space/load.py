"""A search space: its file, then its scale, then each `--set`."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

from sweeper.contract.errors import InputError, suggest
from sweeper.space import axes, document, wandb
from sweeper.space.axes import Settings, Space
from sweeper.space.document import Node
from sweeper.space.layers import Layers
from sweeper.space.points import searched
from sweeper.space.sections import NAME_RULE, Sections
from sweeper.space.validation import blame, nested, validate
from sweeper.store.settings import NAME

Overrides = Sequence[str] | Mapping[str, Any]
Changes = list[tuple[str, Node]]
# A file's top-level entries, its scales, and its translation if it is a W&B file
Contents = tuple[dict[str, Node], dict[str, Node], wandb.Translation | None]


@dataclass(frozen=True)
class SearchSpace:
    file: Path
    name: str
    sections: Sections
    space: Space
    written: Settings  # the sections, for messages about them
    declared: dict[str, set[str]]  # every axis that any layer or source had, with its arms' names
    sources: dict[str, "SearchSpace"]  # of its `needs:`
    notes: list[str]  # to be said once
    from_wandb: bool

    @property
    def files(self) -> list[Path]:
        """The search space's file, and the files of the search spaces that it needs."""
        return [self.file, *(file for source in self.sources.values() for file in source.files)]

    def error_at(self, field: str, rule: str, quiet: bool = False) -> InputError:
        """An error at a section's key."""
        return blame(field, rule, self.written, self.file, quiet=quiet)


def load(file: str | Path, scale: str | None = None, overrides: Overrides = ()) -> SearchSpace:
    return _load(find(file), scale, _parse_overrides(overrides), ())


def from_mapping(values: Mapping[str, Any], path: Path) -> SearchSpace:
    """Load a search space that is given in Python, as if it were the file at `path`."""
    top = Node.of(values, path.name).entries("a search space")
    return _build(path, (top, {}, None), None, [], ())


def _load(path: Path, scale: str | None, changes: Changes, dependents: tuple[Path, ...]) -> SearchSpace:
    """Load one file. `dependents` are the files that need it, directly or not."""
    return _build(path, _read(path), scale, changes, dependents)


def _build(
    path: Path, contents: Contents, scale: str | None, changes: Changes, dependents: tuple[Path, ...]
) -> SearchSpace:
    top, scales, translation = contents
    layers = Layers(sections={"name": Node(path.stem, str(path))})
    layers.add(top)
    if scale is not None:
        if scale not in scales:
            raise InputError(f"{path}: there is no scale {scale}. {suggest(scale, scales)}")
        if not NAME.fullmatch(scale):
            raise scales[scale].error(f"the scale {scale} {NAME_RULE}")
        layers.add(scales[scale].entries(f"the scale {scale}"))
    section_changes = [(key, node) for key, node in changes if key.partition(".")[0] in Sections.model_fields]
    field_changes = [change for change in changes if change not in section_changes]
    for key, node in section_changes:
        layers.override(key, node)
    sections = validate(Sections, nested(layers.sections), layers.sections, path)
    name = sections.name if scale is None else f"{sections.name}@{scale}"
    space = SearchSpace(
        file=path,
        name=name,
        sections=sections,
        space=layers.space,
        written=layers.sections,
        declared=layers.declared,
        sources={},
        notes=translation.notes if translation else [],
        from_wandb=translation is not None,
    )
    for need in sections.needs:
        space.sources[need] = _load_source(space, need, scale, field_changes, (*dependents, path.resolve()))
    inherited = {axis: arms for source in space.sources.values() for axis, arms in source.declared.items()}
    own_fields = {*layers.space.fields(), *layers.declared}
    for key, node in field_changes:
        if key in own_fields or key not in inherited:
            layers.override(key, node)
    # An inherited axis is known by its own name, and by that name under its need's.
    prefixed: dict[str, set[str]] = {}
    for need, source in space.sources.items():
        prefixed |= {f"{need}.{axis}": arms for axis, arms in source.declared.items()}
    step_axes: dict[str, set[str]] = {f"{need}.step": set() for need in space.sources}
    layers.declared.update(inherited | prefixed | step_axes | layers.declared)
    _check_search(space)
    axes.check_disjoint(list(layers.space.axes.values()))
    return space


def _read(path: Path) -> Contents:
    top = dict(document.read(path).entries("a search space"))
    translation = None
    if wandb.is_wandb(top):
        translation = wandb.translate(document.read(path, as_wandb=True))
        top = translation.top
    scales = top.pop("scales").entries("scales") if "scales" in top else {}
    return top, scales, translation


def _load_source(
    space: SearchSpace, need: str, scale: str | None, changes: Changes, dependents: tuple[Path, ...]
) -> SearchSpace:
    """Load the search space that a need is taken from. A `--set` of one of its axes narrows it too."""
    source = space.sections.needs[need]
    field = f"needs.{need}.from"
    beside = space.file.parent / Path(source.file).expanduser()
    if not beside.is_file() and source.file.removesuffix(".yaml") not in shipped():
        raise space.error_at(field, f"is no shipped search space, and there is no file {beside.resolve()}.")
    path = beside if beside.is_file() else shipped()[source.file.removesuffix(".yaml")]
    if path.resolve() in dependents:
        raise space.error_at(field, "needs this search space in turn.")
    if source.scale:
        scale = source.scale
    else:
        _, source_scales, _ = _read(path)
        if scale not in source_scales:
            scale = None
    prefix = f"needs.{need}.set."
    need_changes = [
        (key.removeprefix(prefix), Node.of(setting.value, setting.where))
        for key, setting in space.written.items()
        if key.startswith(prefix)
    ]
    loaded = _load(path, scale, need_changes, dependents)
    axis_changes = [(key, node) for key, node in changes if key in loaded.declared]
    return _load(path, scale, need_changes + axis_changes, dependents) if axis_changes else loaded


def _check_search(space: SearchSpace) -> None:
    """Refuse axes that the search's method can't take, and a sweep with too many points."""
    search = space.sections.search
    if search.method == "grid":
        _check_grid(space)
        count = space.space.count()
        if isinstance(search.trials, int):
            count = min(count, search.trials)
    else:
        repeated = {name: axis for name, axis in space.space.axes.items() if name in search.repeats}
        _check_repeats(space, repeated.values())
        count = Space(axes=repeated).count()
        if search.trials != "endless":
            count *= search.max_points
    if count > axes.MAX_POINTS:
        many = f"{count:,}" if count < 1e18 else "countless"
        raise InputError(f"{space.file}: the axes make {many} points. A sweep may have {axes.MAX_POINTS:,}.")


def _check_grid(space: SearchSpace) -> None:
    if sampled := _first_sampled(space.space):
        raise sampled.node.error(
            f"{sampled.name} is sampled, but a grid takes a list, range or geometric."
            " Add search: {method: random, trials: 20}."
        )


def _check_repeats(space: SearchSpace, repeated: Iterable[axes.Axis]) -> None:
    """Refuse a name in `search.repeats` that is no axis, or whose axis has a sampled one in an arm."""
    if "search.repeats" in space.written:
        for name in space.sections.search.repeats:
            if name not in space.declared:
                rule = f"names {name}, and that is no axis. {suggest(name, space.declared)}"
                raise space.error_at("search.repeats", rule, quiet=True)
    for axis in repeated:
        for arm in axis.arms.values():
            if inner := _first_sampled(arm):
                raise inner.node.error(f"{inner.name} is sampled, so {axis.name} can't be among the repeats.")


def _first_sampled(space: Space) -> axes.Axis | None:
    return next((axis for _, axis in searched(space, ()) if axis.sampled), None)


def shipped() -> dict[str, Path]:
    """The search spaces that come with sweeper, by name."""
    return {item.stem: item for item in Path(str(files("search_spaces"))).rglob("*.yaml")}


def is_shipped(path: Path) -> bool:
    return path in shipped().values()


def find(file: str | Path) -> Path:
    """The file of a search space that is given by its path, or by the name of a shipped one."""
    path = Path(file).expanduser()
    if path.is_file():
        return path
    if shipped_path := shipped().get(str(file).removesuffix(".yaml")):
        return shipped_path
    raise InputError(f"{file} is neither a file nor a shipped search space. {suggest(path.stem, shipped())}")


def _parse_overrides(overrides: Overrides) -> Changes:
    if isinstance(overrides, Mapping):
        return [(document.escaped(key), Node.of(value, f"--set {key}")) for key, value in overrides.items()]
    parsed = []
    for text in overrides:
        key, _, value = (part.strip() for part in text.partition("="))
        if not key or not value:
            raise InputError(f"--set {text}: write KEY=VALUE, as in --set train.steps=500.")
        parsed.append((document.escaped(key), document.parse(value, f"--set {text}", numbered=False)))
    return parsed
