"""Finding a trainable, and asking it about a config."""

import importlib
import importlib.util
import inspect
import sys
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from sweeper.contract.config import Config
from sweeper.contract.errors import InputError
from sweeper.contract.stack import Stack
from sweeper.planning.preloading import Preloading, preloading
from sweeper.planning.script import Script
from sweeper.planning.snapshot import LIBRARY, Snapshot, installed_modules, take
from sweeper.store.codec import decode_state
from sweeper.store.contents import STATE

if TYPE_CHECKING:
    from sweeper.nn.source import ModuleFile

NO_MODULE = ModuleType("command")


@dataclass(frozen=True, eq=False)
class Trainable:
    """A module that has `train`, `Stack` or `loss`. docs/trainables.md lists what else it may have."""

    name: str
    code: str  # what stands for its code in an id
    snapshot: Snapshot | None = None
    script: Script | None = None  # of a `command:`, which has no module

    @property
    def module(self) -> ModuleType:
        """Its module, which is imported again only if another snapshot has taken its name meanwhile."""
        return NO_MODULE if self.script else _import(self.name, self.snapshot)

    @property
    def key(self) -> str:
        """What tells it from other trainables, and from its own earlier code."""
        return f"{self.name} {self.code}"

    @property
    def source(self) -> "ModuleFile | None":
        return _parts(self.module)[0]

    @property
    def stack(self) -> type[Stack[Any]] | None:
        return _parts(self.module)[1]

    @property
    def model(self) -> type[BaseModel] | None:
        return getattr(self.module, "Config", None)

    @property
    def snapshots(self) -> list[Snapshot]:
        if self.script:
            return self.script.snapshots
        return [self.snapshot] if self.snapshot else []

    def with_texts(self, texts_of: Callable[[Snapshot], Mapping[str, str]]) -> "Trainable":
        """The same trainable with these texts in its snapshots."""
        snapshots = [replace(snapshot, texts=texts_of(snapshot)) for snapshot in self.snapshots]
        if self.script:
            return replace(self, script=replace(self.script, snapshots=snapshots))
        return replace(self, snapshot=snapshots[0] if snapshots else None)

    def file_digests(self) -> dict[str, str]:
        """The digest of each of the user's files, under a name that `plan` can show when it changes."""
        digests = {}
        for snapshot in self.snapshots:
            for name, digest in snapshot.digests.items():
                digests[name if "." in name else snapshot.paths[name].name] = digest
        return digests

    @cached_property
    def preloading(self) -> Preloading:
        """The libraries that a job's process is known to import, and whether they may be imported ahead."""
        if self.script:
            return Preloading()
        if not self.snapshot and self.name.partition(".")[0] in LIBRARY:
            return Preloading(early=(self.name,))
        users = preloading(self.snapshot or take(self.name, _root(self.module)), self.name)
        if users.late is None or not self.stack:
            return users
        return users._replace(late=(*users.late, *(base.__module__ for base in self.stack.__mro__[1:])))

    def ask(self, question: str, config: Any, default: Any) -> Any:
        """The answer of one of the module's optional functions."""
        function = getattr(self.module, question, None)
        return function(config) if callable(function) else default

    @property
    def versioned_file(self) -> Path | None:
        """Its file, if only its name and a version tell it from other files."""
        return self.snapshot.file if self.snapshot and self.code.startswith("version") else None


@lru_cache
def _parts(module: ModuleType) -> tuple["ModuleFile | None", type[Stack[Any]] | None]:
    """Its functions, if it is a plain `nn.Module` with a loss, and its `Stack`. Only the first imports torch."""
    names = {name for name, value in vars(module).items() if callable(value)}
    if names & {"model", "batch", "loss"} and not names & {"train", "Stack"}:
        from sweeper.nn.module import stack_of
        from sweeper.nn.source import source_of

        return source_of(module), stack_of(source_of(module))
    stack = getattr(module, "Stack", None)
    if isinstance(stack, type) and issubclass(stack, Stack) and stack is not Stack:
        return None, stack
    return None, None


def load(reference: str, folder: Path, where: str) -> Trainable:
    """Import a trainable, and check it. `reference` is a module's name, or a .py file in or below `folder`."""
    try:
        name, snapshot = _locate(reference, folder, where)
        module = _import(name, snapshot)
        version = getattr(module, "version", None)
        version = version if isinstance(version, int | str) else None
        if snapshot:  # again, as importing it may have added a folder to Python's path
            snapshot = take(name, snapshot.root, snapshot.file)
        elif version is None:
            snapshot = take(name, _root(module))
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"{where}: {reference} can't be imported. {describe_error(error)}") from None
    code = snapshot.digest if snapshot and version is None else f"version {version}"
    trainable = Trainable(name, code, snapshot)
    if fault := _fault(trainable):
        raise InputError(f"{where}: {reference} {fault}")
    revision = trainable.stack.revision if snapshot and trainable.stack else 0
    return replace(trainable, code=f"{code} on {revision}") if revision else trainable


def _fault(trainable: Trainable) -> str | None:
    """Return what is wrong with a trainable, to follow its name in a message."""
    if trainable.source:
        return trainable.source.fault()
    stack, model, train = trainable.stack, trainable.model, getattr(trainable.module, "train", None)
    if stack and stack.__abstractmethods__:
        return f"has a Stack that lacks {', '.join(sorted(stack.__abstractmethods__))}."
    if not stack:
        try:
            inspect.signature(train).bind("config", "trial")  # type: ignore[arg-type]
        except (TypeError, ValueError):
            return "has no `train(config, trial)` and no subclass `Stack`."
    if model is not None and not (isinstance(model, type) and issubclass(model, Config)):
        return "has a Config that is not a subclass of sweeper.Config, so a mistyped field would pass."
    return None


def load_weights(trainable: Trainable | None, config: dict[str, Any], folder: Path) -> Any:
    """A model, by the trainable's `load`. Without one, the state that was kept there."""
    loader = getattr(trainable.module, "load", None) if trainable else None
    if not loader and trainable and trainable.source:
        loader = trainable.source.load
    if callable(loader):
        return loader(config, folder)
    if (folder / STATE).exists():
        return decode_state((folder / STATE).read_bytes())
    raise InputError(f"{trainable.name if trainable else 'Its trainable'} has no `load(config, outputs)`.")


def import_file(reference: str, folder: Path) -> tuple[ModuleType, Snapshot | None]:
    """A user's file that is no trainable, read as one is."""
    name, snapshot = _locate(reference, folder, reference)
    return _import(name, snapshot), snapshot


def describe_error(error: BaseException) -> str:
    """An exception in one line, with the last place in a user's code that it passed."""
    what = f"{type(error).__name__}: {error}".removesuffix(": ")
    frames = traceback.extract_tb(error.__traceback__)
    user_files = set(map(str, installed_modules().values()))
    places = [f"{frame.filename}:{frame.lineno}" for frame in frames if frame.filename in user_files]
    return f"{what} ({places[-1]})" if places else what


def _locate(reference: str, folder: Path, where: str) -> tuple[str, Snapshot | None]:
    if reference.endswith(".py"):
        file = (folder / Path(reference).expanduser()).resolve()
        if not file.is_file():
            raise InputError(f"{where}: there is no file {file}. The path is relative to the search space.")
        name = file.stem.replace(".", "_")
        if name in sys.stdlib_module_names or name == "sweeper":
            raise InputError(f"{where}: {file.name} would hide the module {name}. Rename it.")
        return name, take(name, file.parent, file)
    if not all(part.isidentifier() for part in reference.split(".")):
        raise InputError(f"{where}: the trainable {reference} is neither a module's name nor a .py file.")
    if reference.partition(".")[0] in LIBRARY:  # also in a checkout, where it lies beside the search space
        file = Path(*reference.split(".")).with_suffix(".py")
        if (folder / file).is_file() and not (Path(__file__).parents[2] / file).is_file():
            raise InputError(f"{where}: {file.parts[0]} is one of sweeper's own packages. Write {file}.")
        return reference, None
    beside = take(reference, folder.resolve())
    return reference, beside if reference in beside.paths else None


def _import(name: str, snapshot: Snapshot | None) -> ModuleType:
    if snapshot:
        snapshot.install()
    return sys.modules.get(name) or importlib.import_module(name)


def _root(module: ModuleType) -> Path:
    """The folder on `sys.path` that the module was found in."""
    return Path(str(module.__file__)).parents[module.__name__.count(".") + hasattr(module, "__path__")]
