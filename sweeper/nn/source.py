"""The functions that a user writes around a plain `nn.Module`, and the seeding of what they draw."""

import hashlib
import inspect
import random
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file

from sweeper.contract.errors import InputError, suggest
from sweeper.nn.config import Config
from sweeper.nn.config_view import split
from sweeper.nn.loop import Loop

ARGUMENTS = {  # each function takes, by name, whichever of these it wants
    "data": ("config", "needs"),
    "model": ("config", "data", "needs"),
    "groups": ("model", "config"),
    "batch": ("config", "data", "step"),
    "loss": ("model", "batch", "config", "step"),
    "evaluate": ("model", "data", "config", "step"),
}
REQUIRED = ("model", "batch", "loss")
WEIGHTS = "weights.safetensors"


class Source:
    def __init__(self, module: ModuleType) -> None:
        self.module = module
        self.continues = getattr(module, "continues", False) is True
        found = {name: getattr(module, name, None) for name in ARGUMENTS}
        self.parameters_of = {
            name: _parameters(function) for name, function in found.items() if callable(function)
        }
        self._counts: dict[str, tuple[int, int] | None] = {}

    def call(self, name: str, **offered: Any) -> Any:
        """None if the file has no such function."""
        if name not in self.parameters_of:
            return None
        return getattr(self.module, name)(
            **{key: offered[key] for key in self.parameters_of[name] if key in offered}
        )

    def fault(self) -> str | None:
        """What is wrong with the file, to follow its name."""
        for name in REQUIRED:
            if name not in self.parameters_of or isinstance(getattr(self.module, name), torch.nn.Module):
                return (
                    f"has no function `{name}({', '.join(ARGUMENTS[name])})`, which a module needs to train."
                )
        for name, parameters in self.parameters_of.items():
            for key, parameter in parameters.items():
                if key not in ARGUMENTS[name] and parameter.default is parameter.empty:
                    advice = suggest(key, ARGUMENTS[name])
                    return f"has a `{name}` that takes `{key}`, which it is not given. {advice}"
                if key == "data" and key not in self.parameters_of:
                    return f"has a `{name}` that takes `data`, and no function `data(config)` to make it."
            if "model" in ARGUMENTS[name] and "model" not in parameters:
                return f"has a `{name}` that does not take `model`."
        config = getattr(self.module, "Config", None)
        if not (isinstance(config, type) and issubclass(config, Config)):
            return "needs a `Config` that is a subclass of sweeper.nn.Config, which has `seed` and `train`."
        return None

    def load(self, config: dict[str, Any], outputs: Path) -> torch.nn.Module:
        """A stored trial's module, for a file that has no `load` of its own."""
        if "needs" in self.parameters_of["model"] or (
            "data" in self.parameters_of["model"] and "needs" in self.parameters_of["data"]
        ):
            raise InputError(
                f"The model of {self.module.__name__} rests on needs. Write a `load(config, outputs)`."
            )
        module = self._build(self.module.Config.model_validate(config))
        module.load_state_dict(load_file(outputs / WEIGHTS))
        return module.eval()

    def count(self, config: Config) -> tuple[int, int] | None:
        """Parameters, and bytes of buffers. Planning reads no data, so it can't know a model that does."""
        if (key := repr(split(config)[0])) not in self._counts:
            self._counts[key] = None
            if not {"data", "needs"} & self.parameters_of["model"].keys():
                with suppress(Exception):  # training will raise it again, and report it in full
                    module = self._build(config)
                    parameters = sum(weight.numel() for weight in module.parameters())
                    self._counts[key] = parameters, sum(buffer.nbytes for buffer in module.buffers())
        return self._counts[key]

    def _build(self, config: Config) -> torch.nn.Module:
        """In the user's own process, whose generators are left as they were."""
        python, numpy = random.getstate(), np.random.get_state()
        try:
            with torch.random.fork_rng([torch.cuda.current_device()] if torch.cuda.is_initialized() else []):
                reseed(config.seed_of("pool"), "data")
                data = self.call("data", config=config) if "data" in self.parameters_of["model"] else None
                reseed(config.seed_of("init"), "model")
                module: torch.nn.Module = self.call("model", config=config, data=data)
        finally:
            random.setstate(python)
            np.random.set_state(numpy)
        return module.to(Loop.weights_dtype(config))


source_of = cache(Source)


def _parameters(function: Any) -> dict[str, inspect.Parameter]:
    parameters = inspect.signature(function).parameters
    return {key: p for key, p in parameters.items() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}


def reseed(seed: int, purpose: str, step: int = 0) -> None:
    """Seed torch, numpy and `random` as they are before the function named `purpose` is called."""
    key = draw_key(seed, purpose, step)
    torch.default_generator.manual_seed(key)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed(key)
    np.random.seed(key ^ 0x5BD1E995)  # the same algorithm as torch's, so it needs another key
    random.seed(key)


def draw_key(seed: int, purpose: str, step: int) -> int:
    """A CPU's generator reads only 32 bits. An odd stride gives each step of a run a key of its own."""
    return (_key(seed, purpose) + step * 0x9E3779B1) % 2**32


@cache
def _key(seed: int, purpose: str) -> int:
    return int.from_bytes(hashlib.sha256(f"{seed}/{purpose}".encode()).digest()[:4])
