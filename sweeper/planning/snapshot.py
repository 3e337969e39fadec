"""A user's source files, read once. What is hashed is what is stored, and what the driver and the workers import."""

import ast
import hashlib
import importlib.util
import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import ModuleType

from sweeper.script.sweeper_code import TextFinder, TextLoader

LIBRARY = ("sweeper", "trainables")  # what ids know by version


@dataclass(frozen=True)
class Snapshot:
    """A module, and the user's modules that its import statements reach. All are by module name."""

    root: Path
    file: Path | None  # the module's own, if it was named by its path
    paths: Mapping[str, Path]
    texts: Mapping[str, str]  # a job leaves them out, and its worker reads them from the store
    digests: Mapping[
        str, str
    ]  # of each text alone: moving a file, or changing its line ends, changes nothing
    libraries: tuple[str, ...]  # the other modules that they import

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(repr(self.digests).encode()).hexdigest()

    def install(self) -> None:
        """Make imports find these texts, and no longer the disk's or those of a snapshot that disagrees."""
        if self in _installed:
            return
        # A module that is imported already stays only if it came from a snapshot that agrees with this one.
        compatible = [other for other in _installed if self._agrees_with(other)]
        still_valid = {name for other in compatible for name in other.paths}
        for snapshot in (self, *_installed):
            for name in snapshot.paths.keys() - still_valid:
                sys.modules.pop(name, None)
        _installed[:] = [*compatible, self]

        modules = {name: str(path) for name, path in installed_modules().items()}
        texts = {modules[name]: text for snapshot in _installed for name, text in snapshot.texts.items()}
        others = [finder for finder in sys.meta_path if not isinstance(finder, TextFinder)]
        sys.meta_path[:] = [TextFinder(texts, modules), *others]

    def _agrees_with(self, other: "Snapshot") -> bool:
        shared = self.paths.keys() & other.paths.keys()
        return self.root == other.root and all(
            (self.paths[name], self.texts[name]) == (other.paths[name], other.texts[name]) for name in shared
        )


_installed: list[Snapshot] = []


def take(module: str, root: Path, file: Path | None = None, more_roots: Sequence[Path] = ()) -> Snapshot:
    """Read a module, and follow its imports to the user's others: in `root`, `more_roots` or on Python's path."""
    user_roots = [folder for folder in (root, *more_roots, *_user_folders()) if not _is_library(folder)]
    paths: dict[str, Path] = {}
    texts: dict[str, str] = {}
    libraries: dict[str, None] = {}
    names = _with_parents(module)
    for name in names:  # it grows, each package before what is in it
        if name in paths:
            continue
        top, parent = name.partition(".")[0], name.rpartition(".")[0]
        is_sweepers = top in LIBRARY and not module.startswith(f"{top}.")
        is_inside_library = bool(parent) and parent not in paths
        path = None
        if file and name == module:
            path = file
        elif not (is_sweepers or is_inside_library):
            # If the module's own package is installed, its neighbours are not the user's.
            path = _find(name, [root] if top == module.partition(".")[0] else user_roots)
        if path:
            paths[name] = path
            texts[name] = importlib.util.decode_source(path.read_bytes()) if path.is_file() else ""
            names.extend(imported_names(name, path, ast.parse(texts[name], path)))
        elif top not in paths:
            libraries[name] = None
    return Snapshot(root, file, paths, texts, text_digests(texts), tuple(libraries))


def text_digests(texts: Mapping[str, str]) -> dict[str, str]:
    return {name: hashlib.sha256(text.encode()).hexdigest() for name, text in sorted(texts.items()) if text}


def installed_modules() -> dict[str, Path]:
    """The user's modules that this process imports from a snapshot, each with its path."""
    return {name: path for snapshot in _installed for name, path in snapshot.paths.items()}


def unhashed_modules(names: Iterable[str], root: Path) -> list[Path]:
    """The files of those imported modules that are the user's, below `root`, and that no snapshot has."""
    files = []
    for name in names:
        module = sys.modules.get(name)
        spec = vars(module).get("__spec__") if type(module) is ModuleType else None
        if not (spec and spec.origin and spec.origin.startswith(f"{root}{os.sep}")):
            continue
        is_ours = isinstance(spec.loader, TextLoader) or name.partition(".")[0] in (*LIBRARY, "__main__")
        if not is_ours and not _is_library(Path(spec.origin)):
            files.append(Path(spec.origin))
    return files


def _user_folders() -> list[Path]:
    """The current folder and Python's path, but for the folder that sweeper itself is in."""
    folders = dict.fromkeys(Path(entry).resolve() for entry in ("", *sys.path))
    return [folder for folder in folders if folder != Path(__file__).resolve().parents[2]]


def _is_library(folder: Path) -> bool:
    standard = folder.is_relative_to(Path(sysconfig.get_path("stdlib")).resolve())
    return standard or not {"site-packages", "dist-packages"}.isdisjoint(folder.parts)


def _find(name: str, roots: Sequence[Path]) -> Path | None:
    """A module's file in the first root that has it. A folder without `__init__.py` gets an empty one."""
    is_standard = name.partition(".")[0] in sys.stdlib_module_names
    for root in roots:
        base = root.joinpath(*name.split("."))
        for path in (base / "__init__.py", base.with_name(f"{base.name}.py")):
            if path.is_file() and not is_standard:
                return path
        # As in Python, a folder without __init__.py is a package only if nothing else has its name.
        if base.is_dir() and ("." in name or _is_free(name)):
            return base / "__init__.py"
    return None


def _is_free(name: str) -> bool:
    spec = importlib.util.find_spec(name)
    return spec is None or spec.origin is None or isinstance(spec.loader, TextLoader)


def imported_names(name: str, path: Path, tree: ast.AST) -> Iterator[str]:
    """Every name that the import statements in a module's tree, or in part of it, could load."""
    package = name if path.name == "__init__.py" else name.rpartition(".")[0]
    for node in ast.walk(tree):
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
