"""A model's parameters: their names, their place in one flat row, and their first values."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor

from sweeper.nn import FlatLayout
from trainables.streams import Stream, normal, uniform
from trainables.transformer.config import Model


@dataclass(frozen=True)
class Interface:
    """What a task asks of the model."""

    inputs: int  # features of a token, or else the size of the vocabulary
    length: int  # tokens in a sequence
    outputs: int | None  # numbers predicted at a position; None ties the head to the token embeddings
    ids: bool = False  # whether tokens are ids, and not features
    extra_heads: Mapping[str, int] = field(default_factory=dict)  # their outputs, for extra losses


class Layout(FlatLayout):
    """The names and shapes of a transformer's parameters.

    Matrices are (in, out). Those of the blocks have a leading layer axis.
    """

    def __init__(self, model: Model, interface: Interface) -> None:
        self.model, self.interface = model, interface
        d = model.width
        block = _norm("norm1", d) | _linear("qkv", d, 3 * d) | _linear("project", d, d)
        block |= _norm("norm2", d) | _linear("up", d, 4 * d) | _linear("down", 4 * d, d)
        if not model.qkv_bias:
            del block["qkv.bias"]
        table = {"embeddings.tokens": (interface.inputs, d)}
        shapes: dict[str, tuple[int, ...]] = {
            **(table if interface.ids else _linear("embeddings.input", interface.inputs, d)),
            "embeddings.positions": (interface.length, d),
            **{f"blocks.{name}": (model.layers, *shape) for name, shape in block.items()},
            **_norm("norm", d),
            **(_linear("head", d, interface.outputs) if interface.outputs else {}),
        }
        self.count = sum(map(math.prod, shapes.values()))  # the extra heads are not the model's
        self.block_count = model.layers * sum(map(math.prod, block.values()))
        for name, outputs in interface.extra_heads.items():
            shapes |= _linear(name, d, outputs)
        super().__init__(shapes)

    def named_views(self, row: Tensor) -> dict[str, Tensor]:
        """One member's parameters as views, layer by layer: `blocks.0.qkv.weight` and so on."""
        named: dict[str, Tensor] = {}
        for name, view in self.views(row).items():
            if name.startswith("blocks."):
                named |= {name.replace(".", f".{i}.", 1): layer for i, layer in enumerate(view)}
            else:
                named[name] = view
        return named

    def initial(self, model: Model, seed: int, generation: int) -> Tensor:
        """One member's fresh row, in float64, by its own `model`. Each parameter has its own stream."""
        row = torch.zeros(self.size, dtype=torch.float64)
        stds = {"embeddings.positions": model.position_std, "embeddings.input.weight": model.input_std}
        stds["embeddings.tokens"] = model.input_std or model.weight_std
        for name, view in self.named_views(row).items():
            bits = Stream(f"init/{name}", [seed], [generation]).bits(0, view.numel()).view(view.shape)
            if name.startswith("embeddings.input") and model.input_std is None:
                view.copy_((2 * uniform(bits) - 1) / self.interface.inputs**0.5)
            elif name.endswith("gain"):
                view.fill_(1)
            elif name.endswith(("weight", "positions", "tokens")):
                view.copy_(normal(bits) * (stds.get(name, model.weight_std) or 0))
        return row

    def flops(self) -> int:
        """Of training on one sequence, counted as is usual: all positions, forward and back."""
        model, interface = self.model, self.interface
        ends = (0 if interface.ids else interface.inputs) + (interface.outputs or interface.inputs)
        per_token = model.width * (model.layers * (12 * model.width + 2 * interface.length) + ends)
        return 6 * per_token * interface.length


def _linear(name: str, inputs: int, outputs: int) -> dict[str, tuple[int, ...]]:
    return {f"{name}.weight": (inputs, outputs), f"{name}.bias": (outputs,)}


def _norm(name: str, width: int) -> dict[str, tuple[int, ...]]:
    return {f"{name}.gain": (width,), f"{name}.shift": (width,)}
