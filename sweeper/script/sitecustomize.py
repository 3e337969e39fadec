"""Python runs this as it starts in a trial. Imports get the hashed text, and a script's MLflow calls are heard."""

import atexit
import inspect
import os
import shutil
import sys
from collections.abc import Callable
from functools import wraps
from importlib.machinery import PathFinder, SourceFileLoader
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from sweeper_code import TextFinder, TextLoader
from sweeper_script import hashed, send, send_lack_of_memory

NOT_THE_USERS = {*sys.stdlib_module_names, "sweeper", "wandb"}

_prefixes: dict[str, str] = {}  # by MLflow run
_exec_module = SourceFileLoader.exec_module


def exec_module(self: SourceFileLoader, module: ModuleType) -> None:
    """Run a module as ever. Listen to it if it is MLflow's client, and warn if it is the user's and not hashed."""
    is_library = "-packages" in self.path or module.__name__.partition(".")[0] in NOT_THE_USERS
    if not (is_library or isinstance(self, TextLoader)):
        _warn_if_unhashed(Path(self.path).resolve())
    _exec_module(self, module)
    if module.__name__ == "mlflow.tracking.client":
        for listener in (create_run, log_metric, log_batch, log_artifact, log_artifacts):
            _overhear(module.MlflowClient, listener)


def _warn_if_unhashed(path: Path) -> None:
    sources = hashed()
    is_hashed = str(path) in sources["texts"] or any(map(path.is_relative_to, sources["inputs"]))
    if path.is_relative_to(sources["folder"]) and not is_hashed:
        name = path.relative_to(sources["folder"])
        send({}, None, f"An edit to {name} would go unnoticed. List it under `inputs:`.")


def _overhear(client: type, listener: Callable[[dict[str, Any]], None]) -> None:
    """The call goes on as ever, and `listener` gets its arguments by name, and what it `returned`."""
    method = getattr(client, listener.__name__)
    signature = inspect.signature(method)

    @wraps(method)
    def overheard(*arguments: Any, **options: Any) -> Any:
        returned = method(*arguments, **options)
        listener(signature.bind(*arguments, **options).arguments | {"returned": returned})
        return returned

    setattr(client, listener.__name__, overheard)


def create_run(call: dict[str, Any]) -> None:
    """The first run is the trial. The metrics of others, such as folds, go under `run-2/` and so on."""
    _prefixes[call["returned"].info.run_id] = f"run-{len(_prefixes) + 1}/" if _prefixes else ""


def log_metric(call: dict[str, Any]) -> None:
    # 0 is MLflow's "no step".
    send(
        {_prefixes.get(call["run_id"], "") + call["key"]: float(call["value"])},
        int(call.get("step") or 0) or None,
    )


def log_batch(call: dict[str, Any]) -> None:
    for step in sorted({metric.step for metric in call.get("metrics", ())}):
        send(
            {
                _prefixes.get(call["run_id"], "") + m.key: float(m.value)
                for m in call["metrics"]
                if m.step == step
            },
            int(step) or None,
        )


def log_artifact(call: dict[str, Any]) -> None:
    _copy(Path(call["local_path"]), Path(call.get("artifact_path") or "", Path(call["local_path"]).name))


def log_artifacts(call: dict[str, Any]) -> None:
    _copy(Path(call["local_dir"]), Path(call.get("artifact_path") or ""))


def _copy(source: Path, place: Path) -> None:
    target = Path(os.environ["SWEEPER_OUTPUTS"], place.relative_to(place.anchor))
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, target, dirs_exist_ok=True)
    else:
        shutil.copyfile(source, target)


sys.meta_path.insert(0, TextFinder(hashed()["texts"]))
if "SWEEPER_REPORTS" in os.environ:  # a function's child processes have nowhere to report to
    SourceFileLoader.exec_module = exec_module  # type: ignore[method-assign,assignment]
    atexit.register(send_lack_of_memory)

# The environment's own sitecustomize, which this one hides
_spec = PathFinder.find_spec(
    __name__, [folder for folder in sys.path if Path(folder) != Path(__file__).parent]
)
if _spec and _spec.loader:
    _spec.loader.exec_module(module_from_spec(_spec))
