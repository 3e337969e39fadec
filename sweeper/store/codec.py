"""Curves and checkpoint states as safetensors. Nothing is pickled, so reading a store runs no code."""

import json
import sys
from array import array
from collections.abc import Mapping
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
import safetensors.numpy

from sweeper.contract.trial import Curve

COLUMNS = {"steps": "q", "values": "d", "times": "q"}
STRUCTURE = "structure.json"


def encode_curves(curves: Mapping[str, Curve]) -> bytes:
    arrays = {}
    for name, curve in curves.items():
        for column in COLUMNS:
            arrays[f"{name}:{column}"] = np.array(getattr(curve, column))
    return safetensors.numpy.save(arrays)


def decode_curves(data: bytes) -> dict[str, Curve]:
    columns = {key: view["data"] for key, view in safetensors.deserialize(data)}
    names = sorted({key.rpartition(":")[0] for key in columns})
    curves = {}
    for name in names:
        arrays = {column: array(code, columns[f"{name}:{column}"]) for column, code in COLUMNS.items()}
        curves[name] = Curve(**arrays)
    return curves


def encode_state(state: Any) -> bytes:
    """Encode a checkpoint's state as safetensors.

    Tensors go under their paths, and the rest into JSON in which each container names its type.
    """
    torch = sys.modules.get("torch")  # a trainable that does without torch never waits for its import
    tensors: dict[str, Any] = {}

    def pack(value: Any, path: str) -> Any:
        if isinstance(value, np.ndarray) or (torch and isinstance(value, torch.Tensor)):
            name = f"{path}#{len(tensors)}" if path in tensors else path
            tensors[name] = value
            return {"array" if isinstance(value, np.ndarray) else "tensor": name}
        if isinstance(value, Mapping):
            return {"dict": [[pack(key, path), pack(item, f"{path}/{key}")] for key, item in value.items()]}
        if isinstance(value, list | tuple):
            kind = "list" if isinstance(value, list) else "tuple"
            return {kind: [pack(item, f"{path}/{index}") for index, item in enumerate(value)]}
        if isinstance(value, np.generic):
            return pack(value.item(), path)
        if isinstance(value, str | int | float | None):
            return value
        raise TypeError(
            f"A checkpoint holds tensors, arrays and plain data, but {path} is a {type(value).__name__}."
            " For a model or an optimizer, save its state_dict()."
        )

    tensors[STRUCTURE] = np.frombuffer(json.dumps(pack(state, "state")).encode(), np.uint8)
    if not torch:
        return safetensors.numpy.save({name: array.copy(order="C") for name, array in tensors.items()})
    from safetensors.torch import save

    on_cpu = {}
    for name, value in tensors.items():
        tensor = torch.from_numpy(value.copy()) if isinstance(value, np.ndarray) else value.detach()
        on_cpu[name] = tensor.to("cpu", copy=True, memory_format=torch.contiguous_format)
    return save(on_cpu)


def decode_state(data: bytes) -> Any:
    structure = bytes(dict(safetensors.deserialize(data))[STRUCTURE]["data"])

    @cache
    def loaded(library: str) -> dict[str, Any]:
        return dict(import_module(f"safetensors.{library}").load(data))

    def unpack(packed: Any) -> Any:
        match packed:
            case {"tensor": name}:
                return loaded("torch")[name]
            case {"array": name}:  # NumPy lacks some of the types that tensors beside it may have
                return loaded("torch")[name].numpy() if b'{"tensor":' in structure else loaded("numpy")[name]
            case {"dict": pairs}:
                return {unpack(key): unpack(item) for key, item in pairs}
            case {"list": items}:
                return [unpack(item) for item in items]
            case {"tuple": items}:
                return tuple(map(unpack, items))
        return packed

    return unpack(json.loads(structure))
