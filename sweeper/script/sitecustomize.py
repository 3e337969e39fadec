"""Python runs this as a script starts. Its imports then get the hashed text, and its MLflow calls are heard."""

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
from types import CodeType, ModuleType
from typing import Any

from sweeper_script import hashed, send, send_lack_of_memory

_prefixes: dict[str, str] = {}  # by MLflow run
_get_code, _exec_module = SourceFileLoader.get_code, SourceFileLoader.exec_module


def get_code(self: SourceFileLoader, name: str) -> CodeType | None:
    if "-packages" not in self.path and name.partition(".")[0] not in (
        *sys.stdlib_module_names,
        "sweeper",
        "wandb",
    ):
        path, known = Path(self.path).resolve(), hashed()
        if str(path) in known["texts"]:
            return compile(known["texts"][str(path)], self.path, "exec", dont_inherit=True)
        if path.is_relative_to(known["folder"]) and not any(map(path.is_relative_to, known["inputs"])):
            send(
                {},
                None,
                f"An edit to {path.relative_to(known['folder'])} would go unnoticed. List it under `inputs:`.",
            )
    return _get_code(self, name)


def exec_module(self: SourceFileLoader, module: ModuleType) -> None:
    _exec_module(self, module)
    if module.__name__ == "mlflow.tracking.client":
        for listener in (create_run, log_metric, log_batch, log_artifact, log_artifacts):
            _overhear(module.MlflowClient, listener)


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


def create_run(given: dict[str, Any]) -> None:
    """The first run is the trial. The metrics of others, such as folds, go under `run-2/` and so on."""
    _prefixes[given["returned"].info.run_id] = f"run-{len(_prefixes) + 1}/" if _prefixes else ""


def log_metric(given: dict[str, Any]) -> None:
    # 0 is MLflow's "no step".
    send(
        {_prefixes.get(given["run_id"], "") + given["key"]: float(given["value"])},
        int(given.get("step") or 0) or None,
    )


def log_batch(given: dict[str, Any]) -> None:
    for step in sorted({metric.step for metric in given.get("metrics", ())}):
        send(
            {
                _prefixes.get(given["run_id"], "") + m.key: float(m.value)
                for m in given["metrics"]
                if m.step == step
            },
            int(step) or None,
        )


def log_artifact(given: dict[str, Any]) -> None:
    _copy(Path(given["local_path"]), Path(given.get("artifact_path") or "", Path(given["local_path"]).name))


def log_artifacts(given: dict[str, Any]) -> None:
    _copy(Path(given["local_dir"]), Path(given.get("artifact_path") or ""))


def _copy(source: Path, place: Path) -> None:
    target = Path(os.environ["SWEEPER_OUTPUTS"], place.relative_to(place.anchor))
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, target, dirs_exist_ok=True)
    else:
        shutil.copyfile(source, target)


SourceFileLoader.get_code, SourceFileLoader.exec_module = get_code, exec_module  # type: ignore[method-assign,assignment]
atexit.register(send_lack_of_memory)

# The environment's own sitecustomize, which this one hides
_spec = PathFinder.find_spec(
    __name__, [folder for folder in sys.path if Path(folder) != Path(__file__).parent]
)
if _spec and _spec.loader:
    _spec.loader.exec_module(module_from_spec(_spec))
