"""A user's source files, read once. What is hashed is what the driver and the workers import."""

import ast
import hashlib
import importlib.abc
import importlib.util
import linecache
import os
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

LIBRARY = ("sweeper", "trainables")  # what ids know by version


@dataclass(frozen=True)
class Source:
    path: Path
    text: str
    is_package: bool


class Snapshot(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """A module, and the user's modules that its import statements reach, in `root` or on Python's path."""

    def __init__(self, module: str, root: Path, file: Path | None = None, more: Sequence[Path] = ()) -> None:
        self.sources: dict[str, Source] = {}
        self.root, self.file = root, file
        roots = [root, *more, *_user_folders()]
        waiting = _with_parents(module)
        for name in waiting:  # it grows, each package before what is in it
            top, parent = name.partition(".")[0], name.rpartition(".")[0]
            if (
                name in self.sources
                or (top in LIBRARY and not module.startswith(f"{top}."))
                or (parent and parent not in self.sources)
            ):
                continue
            own = top == module.partition(".")[0]  # if it is installed, its neighbours are not the user's
            places = [root] if own else [place for place in roots if not _is_library(place)]
            found = (_find(name, place) for place in places)
            if source := _read(file) if file and name == module else next(filter(None, found), None):
                self.sources[name] = source
                waiting.extend(_imports(name, source))

    def digests(self) -> dict[str, str]:
        """Of each module's code alone: moving it, or saving it with other line ends, changes nothing."""
        texts = {name: source.text for name, source in sorted(self.sources.items()) if source.text}
        return {name: hashlib.sha256(text.encode()).hexdigest() for name, text in texts.items()}

    def digest(self) -> str:
        return hashlib.sha256(repr(self.digests()).encode()).hexdigest()

    def install(self) -> None:
        """Make imports find these sources, and no longer the disk's or those of a snapshot that disagrees."""
        earlier = [finder for finder in sys.meta_path if isinstance(finder, Snapshot)]
        if any(finder.sources == self.sources for finder in earlier):
            return
        rivals = [finder for finder in earlier if not self._agrees_with(finder)]
        imported = {name for finder in earlier if finder not in rivals for name in finder.sources}
        for name in {name for finder in (self, *rivals) for name in finder.sources} - imported:
            sys.modules.pop(name, None)
        sys.meta_path[:] = [self, *(finder for finder in sys.meta_path if finder not in rivals)]
        for source in self.sources.values():  # so that tracebacks quote what ran
            file = str(source.path)
            linecache.cache[file] = (len(source.text), None, source.text.splitlines(keepends=True), file)

    def _agrees_with(self, other: "Snapshot") -> bool:
        shared = self.sources.keys() & other.sources.keys()
        return self.root == other.root and all(self.sources[name] == other.sources[name] for name in shared)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: Any = None
    ) -> ModuleSpec | None:
        if source := self.sources.get(name):
            folders = [str(source.path.parent)] if source.is_package else None
            return importlib.util.spec_from_file_location(
                name, source.path, loader=self, submodule_search_locations=folders
            )
        return None

    def exec_module(self, module: ModuleType) -> None:
        source = self.sources[module.__name__]
        exec(compile(source.text, source.path, "exec", dont_inherit=True), vars(module))


@cache
def overlooked(root: Path, _imported: int) -> list[Path]:
    """The user's modules below `root` that this process has imported, and that no snapshot has."""
    modules = (
        module
        for name, module in sys.modules.copy().items()
        if name.partition(".")[0] not in (*LIBRARY, "__main__")
    )
    specs = (vars(module).get("__spec__") for module in modules if type(module) is ModuleType)
    files = (spec.origin for spec in specs if spec and not isinstance(spec.loader, Snapshot) and spec.origin)
    return [
        Path(file) for file in files if file.startswith(f"{root}{os.sep}") and not _is_library(Path(file))
    ]


def _user_folders() -> list[Path]:
    """The current folder and Python's path, but for the folder that sweeper itself is in."""
    folders = dict.fromkeys(Path(entry).resolve() for entry in ("", *sys.path))
    return [folder for folder in folders if folder != Path(__file__).resolve().parents[2]]


def _is_library(folder: Path) -> bool:
    standard = folder.is_relative_to(Path(sysconfig.get_path("stdlib")).resolve())
    return standard or not {"site-packages", "dist-packages"}.isdisjoint(folder.parts)


def _read(path: Path) -> Source:
    return Source(path, importlib.util.decode_source(path.read_bytes()), path.name == "__init__.py")


def _find(name: str, root: Path) -> Source | None:
    base = root.joinpath(*name.split("."))
    for path in (base / "__init__.py", base.with_name(f"{base.name}.py")):
        if path.is_file() and name.partition(".")[0] not in sys.stdlib_module_names:
            return _read(path)
    # As in Python, a folder without __init__.py is a package only if nothing else has its name.
    if base.is_dir() and ("." in name or _is_free(name)):
        return Source(base / "__init__.py", "", is_package=True)
    return None


def _is_free(name: str) -> bool:
    found = importlib.util.find_spec(name)
    return found is None or found.origin is None or isinstance(found.loader, Snapshot)


def _imports(name: str, source: Source) -> Iterator[str]:
    package = name if source.is_package else name.rpartition(".")[0]
    for node in ast.walk(ast.parse(source.text, source.path)):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from _with_parents(alias.name)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                yield from _with_parents(f"{module}.{alias.name}")


def _with_parents(name: str) -> list[str]:
    parts = name.split(".")
    return [".".join(parts[: count + 1]) for count in range(len(parts))]
