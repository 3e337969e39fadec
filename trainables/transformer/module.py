"""One trained model as a plain `nn.Module`, for analysis."""

from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor, nn

from trainables.transformer.blocks import ACTIVATIONS
from trainables.transformer.config import Model
from trainables.transformer.parameters import Interface
from trainables.transformer.transfer import WEIGHTS


class Block(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model, width = model, model.width
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.project = nn.Linear(width, 3 * width, model.qkv_bias), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        dropout = self.model.dropout if self.training else 0
        q, k, v = self.qkv(self.norm1(x)).unflatten(2, (3, self.model.heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True, dropout_p=dropout)
        x = x + F.dropout(self.project(mixed.transpose(1, 2).flatten(2)), dropout)
        return x + F.dropout(self.down(ACTIVATIONS[self.model.activation](self.up(self.norm2(x)))), dropout)


class GPT(nn.Module):
    """Tokens (B, T, features) or ids (B, T), to predictions (B, T, outputs)."""

    def __init__(self, model: Model, interface: Interface) -> None:
        super().__init__()
        self.input = (nn.Embedding if interface.ids else nn.Linear)(interface.inputs, model.width)
        self.positions = nn.Parameter(torch.zeros(interface.length, model.width))
        self.blocks = nn.Sequential(*(Block(model) for _ in range(model.layers)))
        self.norm = nn.LayerNorm(model.width)
        self.head = nn.Linear(model.width, interface.outputs or interface.inputs, bool(interface.outputs))
        if not interface.outputs:
            self.head.weight = self.input.weight

    def forward(self, tokens: Tensor, read: slice = slice(None)) -> Tensor:
        x = self.blocks(self.input(tokens) + self.positions[: tokens.shape[1]])
        predictions: Tensor = self.head(self.norm(x[:, read]))
        return predictions


def from_weights(model: Model, weights: dict[str, Tensor]) -> GPT:
    """`weights` are one member's, as `Layout.named` gives them."""
    ids, head = "embeddings.tokens" in weights, weights.get("head.bias")
    inputs = len(weights["embeddings.tokens" if ids else "embeddings.input.weight"])
    positions = weights["embeddings.positions"]
    module = GPT(model, Interface(inputs, len(positions), None if head is None else len(head), ids))
    state = {}
    for name, weight in weights.items():
        own = name.removeprefix("embeddings.").replace("tokens", "input.weight")
        state[own.replace("gain", "weight").replace("shift", "bias")] = (
            weight.T if name.endswith("weight") else weight
        )
    state.setdefault("head.weight", state["input.weight"])
    module.to(positions.dtype).load_state_dict({name: state[name] for name in module.state_dict()})
    return module.eval()


def load(config: dict[str, Any], outputs: Path) -> GPT:
    return from_weights(Model.model_validate(config["model"]), load_file(outputs / WEIGHTS))
