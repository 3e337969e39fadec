"""The functions that a user writes around a plain `nn.Module`, and the seeding of what they draw."""

import hashlib
import inspect
import random
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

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


class ModelSize(NamedTuple):
    parameters: int
    buffer_bytes: int


class ModuleFile:
    """A user's file that has `model`, `batch` and `loss`. It calls each function with the arguments it takes."""

    def __init__(self, module: ModuleType) -> None:
        self.module = module
        self.continues = getattr(module, "continues", False) is True
        self._parameters: dict[str, dict[str, inspect.Parameter]] = {}  # of each function that the file has
        for name in ARGUMENTS:
            function = getattr(module, name, None)
            if callable(function):
                self._parameters[name] = _named_parameters(function)
        self._model_sizes: dict[str, ModelSize | None] = {}

    def has(self, name: str) -> bool:
        """Whether the file has this function."""
        return name in self._parameters

    def _takes(self, name: str, argument: str) -> bool:
        """Whether the file has this function, and it takes this argument."""
        return argument in self._parameters.get(name, {})

    def call(self, name: str, **arguments: Any) -> Any:
        """Call the file's function with those of `arguments` that it takes. Return None if there is none."""
        if not self.has(name):
            return None
        accepted = {key: arguments[key] for key in self._parameters[name] if key in arguments}
        return getattr(self.module, name)(**accepted)

    def fault(self) -> str | None:
        """Return what is wrong with the file, worded to follow its name, or None."""
        for name in REQUIRED:
            if not self.has(name) or isinstance(getattr(self.module, name), torch.nn.Module):
                signature = f"{name}({', '.join(ARGUMENTS[name])})"
                return f"has no function `{signature}`, which a module needs to train."
        for name, parameters in self._parameters.items():
            for key, parameter in parameters.items():
                if key not in ARGUMENTS[name] and parameter.default is parameter.empty:
                    advice = suggest(key, ARGUMENTS[name])
                    return f"has a `{name}` that takes `{key}`, which it is not given. {advice}"
                if key == "data" and not self.has("data"):
                    return f"has a `{name}` that takes `data`, and no function `data(config)` to make it."
            if "model" in ARGUMENTS[name] and "model" not in parameters:
                return f"has a `{name}` that does not take `model`."
        config = getattr(self.module, "Config", None)
        if not (isinstance(config, type) and issubclass(config, Config)):
            return "needs a `Config` that is a subclass of sweeper.nn.Config, which has `seed` and `train`."
        return None

    def load(self, config: dict[str, Any], outputs: Path) -> torch.nn.Module:
        """Return a stored trial's module, for a file that has no `load` of its own."""
        uses_needs_through_data = self._takes("model", "data") and self._takes("data", "needs")
        if self._takes("model", "needs") or uses_needs_through_data:
            raise InputError(
                f"The model of {self.module.__name__} rests on needs. Write a `load(config, outputs)`."
            )
        module = self._build(self.module.Config.model_validate(config))
        module.load_state_dict(load_file(outputs / WEIGHTS))
        return module.eval()

    def model_size(self, config: Config) -> ModelSize | None:
        """Return the size of the config's model, or None if planning can't build it."""
        common, _ = split(config)
        key = repr(common)
        if key not in self._model_sizes:
            self._model_sizes[key] = self._measure_model(config)
        return self._model_sizes[key]

    def _measure_model(self, config: Config) -> ModelSize | None:
        if self._takes("model", "data") or self._takes("model", "needs"):  # planning reads neither
            return None
        try:
            module = self._build(config)
            parameters = sum(weight.numel() for weight in module.parameters())
            buffer_bytes = sum(buffer.nbytes for buffer in module.buffers())
        except Exception:  # training will raise it again, and report it in full
            return None
        return ModelSize(parameters, buffer_bytes)

    def _build(self, config: Config) -> torch.nn.Module:
        """Build the model outside a worker, leaving the random generators of the user's process as they were."""
        python_state = random.getstate()
        numpy_state = np.random.get_state()
        gpus = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
        try:
            with torch.random.fork_rng(gpus):
                reseed(config.seed_of("pool"), "data")
                data = self.call("data", config=config) if self._takes("model", "data") else None
                reseed(config.seed_of("init"), "model")
                module: torch.nn.Module = self.call("model", config=config, data=data)
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)
        return module.to(Loop.weights_dtype(config))


source_of = cache(ModuleFile)


def _named_parameters(function: Any) -> dict[str, inspect.Parameter]:
    """Return a function's parameters, without `*args` and `**kwargs`."""
    variadic = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
    parameters = inspect.signature(function).parameters
    return {name: parameter for name, parameter in parameters.items() if parameter.kind not in variadic}


def reseed(seed: int, purpose: str, step: int = 0) -> None:
    """Seed torch, numpy and `random` as they are before the function named `purpose` is called."""
    key = draw_key(seed, purpose, step)
    torch.default_generator.manual_seed(key)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed(key)
    np.random.seed(key ^ 0x5BD1E995)  # the same algorithm as torch's, so it needs another key
    random.seed(key)


def draw_key(seed: int, purpose: str, step: int) -> int:
    """Return the generators' seed for one call. It has 32 bits, which is all that a CPU's generator reads."""
    # The stride is odd, so each step of a run gets a key of its own.
    return (_base_key(seed, purpose) + step * 0x9E3779B1) % 2**32


@cache
def _base_key(seed: int, purpose: str) -> int:
    return int.from_bytes(hashlib.sha256(f"{seed}/{purpose}".encode()).digest()[:4])
