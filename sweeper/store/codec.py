"""Curves and checkpoint states as safetensors. Nothing is pickled, so reading a store runs no code."""

import json
from array import array
from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors.numpy

from sweeper.contract.trial import Curve

COLUMNS = {"steps": "q", "values": "d", "times": "q"}
STRUCTURE = "structure.json"


def encode_curves(curves: Mapping[str, Curve]) -> bytes:
    arrays = {f"{name}:{part}": np.array(getattr(c, part)) for name, c in curves.items() for part in COLUMNS}
    return safetensors.numpy.save(arrays)


def decode_curves(data: bytes) -> dict[str, Curve]:
    arrays = safetensors.numpy.load(data)
    curves: dict[str, Curve] = {}
    for key in sorted(arrays):
        name, _, part = key.rpartition(":")
        setattr(curves.setdefault(name, Curve()), part, array(COLUMNS[part], arrays[key].tobytes()))
    return curves


def encode_state(state: Any) -> bytes:
    """Tensors go under their paths, and the rest into JSON in which each container names its type."""
    import torch
    from safetensors.torch import save

    tensors: dict[str, torch.Tensor] = {}

    def pack(value: Any, path: str) -> Any:
        if isinstance(value, torch.Tensor | np.ndarray):
            kind = "tensor" if isinstance(value, torch.Tensor) else "array"
            tensor = value.detach() if isinstance(value, torch.Tensor) else torch.from_numpy(value.copy())
            name = f"{path}#{len(tensors)}" if path in tensors else path
            tensors[name] = tensor.to("cpu", copy=True, memory_format=torch.contiguous_format)
            return {kind: name}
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

    structure = json.dumps(pack(state, "state")).encode()
    return save(tensors | {STRUCTURE: torch.frombuffer(bytearray(structure), dtype=torch.uint8)})


def decode_state(data: bytes) -> Any:
    from safetensors.torch import load

    tensors = load(data)

    def unpack(packed: Any) -> Any:
        match packed:
            case {"tensor": name}:
                return tensors[name]
            case {"array": name}:
                return tensors[name].numpy()
            case {"dict": pairs}:
                return {unpack(key): unpack(item) for key, item in pairs}
            case {"list": items}:
                return [unpack(item) for item in items]
            case {"tuple": items}:
                return tuple(map(unpack, items))
        return packed

    return unpack(json.loads(tensors[STRUCTURE].numpy().tobytes()))
