"""Stands in for `wandb` in a script that a sweep runs: no account, and no network."""

import glob
import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from sweeper_script import send

__version__ = "0.22.0"  # scripts compare it
DEFAULTS = "config-defaults.yaml"
SUMMARIES = {"min": min, "max": max}
NEEDS_THE_SERVICE = ("Api", "agent", "sweep", "restore", "use_artifact", "use_model")


class Inert:
    """A stand-in for what only the service would show, such as an image.

    It takes any call, and does nothing.
    """

    def __init__(self, *_: Any, **__: Any) -> None: ...

    def __call__(self, *_: Any, **__: Any) -> "Inert":
        return self

    def __getattr__(self, name: str) -> Any:
        return __getattr__(name)


class Config(dict[str, Any]):
    """`wandb.config`. The sweep's values win over all that the script gives, as they do in W&B."""

    def __init__(self, swept: Mapping[str, Any]) -> None:
        super().__init__(swept)
        vars(self)["_swept"] = set(swept)

    def __getattr__(self, name: str) -> Any:
        if name in self:
            return self[name]
        raise AttributeError(f"wandb.config has no {name}")

    def __setitem__(self, name: str, value: Any) -> None:
        if name not in vars(self).get("_swept", ()):
            super().__setitem__(name, value)

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value

    def update(self, data: Any = (), /, allow_val_change: Any = None, **more: Any) -> None:
        """Set several values, from a mapping, argparse's namespace or a dataclass."""
        fields = data if isinstance(data, Mapping) else getattr(data, "__dict__", data)
        for name, value in dict(fields, **more).items():
            self[name] = value

    def setdefaults(self, defaults: Mapping[str, Any]) -> None:
        self.update({**defaults, **self})

    def as_dict(self) -> dict[str, Any]:
        return dict(self)


class Summary(dict[str, Any]):
    """`wandb.summary`. A number that is set in it is reported at the latest step."""

    def __setitem__(self, name: str, value: Any) -> None:
        super().__setitem__(name, value)
        send(dict(_flat_metrics({name: value})), max(0, _run.step - 1))

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value

    def update(self, data: Any = (), /, **more: Any) -> None:
        for name, value in dict(data, **more).items():
            self[name] = value


class Run(Inert):
    def __init__(self) -> None:
        self.config = Config(json.loads(Path(os.environ["SWEEPER_CONFIG"]).read_bytes()))
        self.summary = Summary()
        self._summary_patterns: list[tuple[str, str]] = []  # a pattern of metrics' names, and min or max
        self._extremes: dict[str, float] = {}
        self.id = self.name = self.sweep_id = os.environ["SWEEPER_TRIAL"]
        self.dir = os.environ["SWEEPER_OUTPUTS"]
        self.step = 0
        self.resumed = False
        self.tags = ()

    def log(
        self, data: Mapping[str, Any], step: int | None = None, commit: bool | None = None, **_: Any
    ) -> None:
        """Report the numbers in `data`.

        As in W&B, a step that goes back is dropped, and one that is given stays open.
        """
        if step is not None and step < self.step:
            return
        if step is not None:
            self.step = int(step)
        dict.update(self.summary, data)
        metrics = dict(_flat_metrics(data))
        for name in list(metrics):
            for pattern, kind in self._summary_patterns:
                if fnmatchcase(name, pattern):
                    key = f"{name}.{kind}"
                    so_far = self._extremes.get(key, metrics[name])
                    self._extremes[key] = SUMMARIES[kind](so_far, metrics[name])
                    metrics[key] = self._extremes[key]
        send(metrics, self.step)
        if commit is None:
            commit = step is None
        if commit:
            self.step += 1

    def define_metric(self, name: str, *_: Any, summary: str | None = None, **__: Any) -> None:
        """Report a summary as a metric of its own, such as `loss.min`, which is how a sweep file names it."""
        self._summary_patterns += [(name, kind) for kind in (summary or "").split(",") if kind in SUMMARIES]

    def save(self, glob_str: Any = "", *_: Any, **__: Any) -> None:
        for path in glob.glob(os.fspath(glob_str)):  # noqa: PTH207 (a pattern may be absolute)
            Artifact().add_file(path)

    def log_artifact(self, artifact: Any, *_: Any, **__: Any) -> Inert:
        if isinstance(artifact, str | os.PathLike):
            Artifact().add_file(artifact)
        return Inert()

    def __enter__(self) -> "Run":
        return self

    def __exit__(self, *_: object) -> None: ...


class Artifact(Inert):
    """`wandb.Artifact`. Its files go into the trial's outputs."""

    def add_file(self, local_path: Any, *_: Any, **__: Any) -> None:
        source = Path(local_path).resolve()
        if source.is_relative_to(Path(_run.dir).resolve()):
            return
        if source.is_dir():
            shutil.copytree(source, Path(_run.dir, source.name), dirs_exist_ok=True)
        else:
            shutil.copy(source, _run.dir)

    add_dir = add_file


def _flat_metrics(data: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, float]]:
    """Yield the numbers in nested data, under dotted names.

    It does its own flattening, since the script's Python may not have sweeper installed.
    """
    for name, value in data.items():
        if isinstance(value, Mapping):
            yield from _flat_metrics(value, f"{prefix}{name}.")
        elif hasattr(type(value), "__float__"):
            with suppress(TypeError, ValueError, RuntimeError):  # an array is no metric
                yield f"{prefix}{name}", float(value.item() if hasattr(value, "item") else value)


def _read_config_file(path: str) -> dict[str, Any]:
    """Read a YAML file of config values. W&B's own form has each value under `value`."""
    from yaml import safe_load

    entries = (safe_load(Path(path).read_bytes()) or {}).items()
    return {
        name: entry["value"] if isinstance(entry, dict) and "value" in entry else entry
        for name, entry in entries
    }


def init(*_: Any, config: Any = None, **__: Any) -> Run:
    global run
    run = _run
    if Path(DEFAULTS).is_file():
        run.config.update(_read_config_file(DEFAULTS))
    if config:
        run.config.update(_read_config_file(config) if isinstance(config, str) else config)
    return run


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    if name in NEEDS_THE_SERVICE:
        raise NotImplementedError(f"wandb's {name} needs the W&B service, and sweeper runs without it.")
    return Inert()


_run = Run()
run: Run | None = None
config = _run.config
summary = _run.summary
log = _run.log
define_metric = _run.define_metric
save = _run.save
log_artifact = _run.log_artifact
