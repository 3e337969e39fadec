"""Which libraries may be imported before a user's code runs, without changing what that code does."""

import ast
from collections.abc import Iterator
from typing import NamedTuple

from sweeper.planning.snapshot import Snapshot, imported_names

SETTERS = {"putenv", "unsetenv", "load_dotenv"}
READERS = {"get", "copy", "items", "keys", "values"}  # methods of os.environ


class Preloading(NamedTuple):
    # Imported before the code has done anything, so that importing them ahead is the same.
    early: tuple[str, ...] = ()
    # Imported afterwards, perhaps once it has set a seed. None if it may set a variable that they would read.
    late: tuple[str, ...] | None = ()


def preloading(snapshot: Snapshot, module: str) -> Preloading:
    early: dict[str, None] = {}
    for step in _steps(snapshot, module, set()):
        if step is None:
            break
        early[step] = None
    if any(_may_set_environment(ast.parse(text)) for text in snapshot.texts.values()):
        return Preloading(tuple(early), None)
    return Preloading(tuple(early), tuple(name for name in snapshot.libraries if name not in early))


def _steps(snapshot: Snapshot, module: str, seen: set[str]) -> Iterator[str | None]:
    """Yield what importing a user's module does, in order: a library's name, or None for code that has effects."""
    if module in seen:
        return
    seen.add(module)
    if package := module.rpartition(".")[0]:
        yield from _steps(snapshot, package, seen)
    for statement in ast.parse(snapshot.texts[module]).body:
        if isinstance(statement, ast.Import | ast.ImportFrom):
            for name in imported_names(module, snapshot.paths[module], statement):
                if name in snapshot.paths:
                    yield from _steps(snapshot, name, seen)
                elif name in snapshot.libraries:
                    yield name
        elif _has_effects(statement):
            yield None


def _has_effects(statement: ast.stmt) -> bool:
    """Whether a module's statement may set a seed or a variable as the module is imported."""
    match statement:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            return False
        case ast.If(test=test, orelse=[]) if ast.unparse(test) == "__name__ == '__main__'":
            return False
    return _may_set_environment(statement) or any(isinstance(node, ast.Call) for node in ast.walk(statement))


def _may_set_environment(tree: ast.AST) -> bool:
    """Whether code uses the environment in any way but to read it plainly."""
    read = set()
    for node in ast.walk(tree):  # each node comes before its children
        match node:
            case ast.Subscript(value=value, ctx=ast.Load()):
                read.add(value)
            case ast.Attribute(value=value, attr=method) if method in READERS:
                read.add(value)
            case ast.Compare(comparators=containers):
                read.update(containers)
            case ast.Name(id=name) | ast.Attribute(attr=name) | ast.alias(name=name):
                if name in SETTERS or (name == "environ" and node not in read):
                    return True
    return False
