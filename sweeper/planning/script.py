"""A `command:`, and the user's files that it runs."""

import os
import re
import shutil
from dataclasses import dataclass, field
from pathlib import Path

from sweeper.contract.inputs import File
from sweeper.planning.identity import digest
from sweeper.planning.snapshot import Snapshot, take
from sweeper.space.command import with_variables
from sweeper.space.load import SearchSpace

PYTHON = re.compile(r"python[\d.]*")
DEFAULTS = "config-defaults.yaml"  # wandb.init reads it
PROGRAMS = (".py", ".sh", ".R", ".jl", ".js")
SETTINGS = (".yaml", ".yml", ".toml", ".ini", ".cfg", ".gin", ".jsonnet")


@dataclass
class Script:
    command: list[str]
    folder: Path  # where it runs
    snapshots: list[Snapshot] = field(default_factory=list)  # its Python files, which run as they were hashed
    files: dict[str, File] = field(default_factory=dict)  # other programs and settings that it names
    missing: str | None = None

    @property
    def code(self) -> str:
        return digest([self.command, [snapshot.digest for snapshot in self.snapshots]])


def find(space: SearchSpace) -> Script:
    """Find a command's files. It runs in the search space's folder, or as a W&B agent would, in the current one."""
    if space.from_wandb:
        script = _within(Path.cwd(), space)
        if not script.missing and (script.snapshots or script.files):
            return script
    return _within(space.file.parent.resolve(), space)


def _within(folder: Path, space: SearchSpace) -> Script:
    script = Script(with_variables(space.sections.command or ()), folder)
    if (folder / DEFAULTS).is_file():
        script.files[DEFAULTS] = File.model_validate(folder / DEFAULTS)
    program = script.command[0]
    executable = folder / program if os.sep in program else program
    if program not in ("python", "python3") and not shutil.which(executable):
        script.missing = f"runs {program}, and there is no such program. A Python file goes after python."
    try:
        for before, word in zip(["", *script.command], script.command, strict=False):
            _add(script, word, before)
    except (SyntaxError, UnicodeDecodeError) as error:
        raise space.error_at("command", f"names Python that can't be read: {error}.", quiet=True) from None
    return script


def _add(script: Script, word: str, before: str) -> None:
    """Add the file that a word of the command names, if it names one. `before` is the previous word."""
    name = word.rpartition("=")[2]
    path = Path(os.path.abspath(script.folder / name))  # noqa: PTH100 (a link to a program is not followed)
    is_file = os.path.isfile(path)  # noqa: PTH113 (which is false for a word too long to be a path)
    if before == "-m" and all(part.isidentifier() for part in word.split(".")):
        script.snapshots.append(take(f"{word}.__main__", script.folder))
    elif is_file and path.suffix == ".py":
        above = [folder for folder in path.parents if folder.is_relative_to(script.folder)]
        script.snapshots.append(take("__main__", path.resolve().parent, path, above))
    elif is_file and (path.suffix in PROGRAMS + SETTINGS or (not before and name.startswith("./"))):
        script.files[name] = File.model_validate(path)
    elif name == word and path.suffix in PROGRAMS and not before.startswith("--") and " " not in word:
        script.missing = script.missing or f"runs {word}, and there is no file {path}."
