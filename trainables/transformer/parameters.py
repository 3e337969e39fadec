"""A model's parameters: their names, their shapes, and their initial values."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor

from sweeper.nn import FlatLayout
from trainables.streams import Stream, normal, uniform
from trainables.transformer.config import Model

Shapes = dict[str, tuple[int, ...]]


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
        self.model = model
        self.interface = interface
        width = model.width
        block = _block_shapes(model)
        shapes: Shapes = {}
        if interface.ids:
            shapes["embeddings.tokens"] = (interface.inputs, width)
        else:
            shapes |= _linear("embeddings.input", interface.inputs, width)
        shapes["embeddings.positions"] = (interface.length, width)
        for name, shape in block.items():
            shapes[f"blocks.{name}"] = (model.layers, *shape)
        shapes |= _norm("norm", width)
        if interface.outputs:
            shapes |= _linear("head", width, interface.outputs)
        # The counts of parameters leave out the extra heads, which are not part of the model.
        self.count = sum(map(math.prod, shapes.values()))
        self.block_count = model.layers * sum(map(math.prod, block.values()))
        for name, outputs in interface.extra_heads.items():
            shapes |= _linear(name, width, outputs)
        super().__init__(shapes)

    def named_views(self, row: Tensor) -> dict[str, Tensor]:
        """Return one member's parameters as views, layer by layer: `blocks.0.qkv.weight` and so on."""
        named: dict[str, Tensor] = {}
        for name, view in self.views(row).items():
            if name.startswith("blocks."):
                for i, layer_view in enumerate(view):
                    named[f"blocks.{i}.{name.removeprefix('blocks.')}"] = layer_view
            else:
                named[name] = view
        return named

    def initial(self, model: Model, seed: int, generation: int) -> Tensor:
        """Return a member's initial row in float64, by its own `model`. Each parameter has its own stream."""
        row = torch.zeros(self.size, dtype=torch.float64)
        stds = {
            "embeddings.positions": model.position_std,
            "embeddings.input.weight": model.input_std or model.weight_std,
            "embeddings.tokens": model.input_std or model.weight_std,
        }
        for name, view in self.named_views(row).items():
            bits = Stream(f"init/{name}", [seed], [generation]).bits(0, view.numel()).view(view.shape)
            if name.startswith("embeddings.input") and model.input_std is None:  # as `nn.Linear` does
                view.copy_((2 * uniform(bits) - 1) / self.interface.inputs**0.5)
            elif name.endswith("gain"):
                view.fill_(1)
            elif name.endswith(("weight", "positions", "tokens")):
                view.copy_(normal(bits) * stds.get(name, model.weight_std))
        return row

    def flops(self) -> int:
        """Return the usual count of FLOPs to train on one sequence: all positions, forward and backward."""
        model = self.model
        interface = self.interface
        input_features = 0 if interface.ids else interface.inputs
        output_features = interface.outputs or interface.inputs
        per_block = 12 * model.width + 2 * interface.length
        multiplications_per_token = model.width * (
            input_features + model.layers * per_block + output_features
        )
        return 6 * multiplications_per_token * interface.length


def _block_shapes(model: Model) -> Shapes:
    """Return the shapes of one block's parameters."""
    width = model.width
    shapes = {
        **_norm("norm1", width),
        **_linear("qkv", width, 3 * width),
        **_linear("project", width, width),
        **_norm("norm2", width),
        **_linear("up", width, 4 * width),
        **_linear("down", 4 * width, width),
    }
    if not model.qkv_bias:
        del shapes["qkv.bias"]
    return shapes


def _linear(name: str, inputs: int, outputs: int) -> Shapes:
    return {f"{name}.weight": (inputs, outputs), f"{name}.bias": (outputs,)}


def _norm(name: str, width: int) -> Shapes:
    return {f"{name}.gain": (width,), f"{name}.shift": (width,)}
