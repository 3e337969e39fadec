"""One trained model as a plain `nn.Module`, whose activations can be read and replaced by name.

Shapes: B sequences, T tokens, D width, H heads.
"""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor, nn

from trainables.transformer.blocks import ACTIVATIONS, EVERY, causal
from trainables.transformer.config import Model
from trainables.transformer.parameters import Interface
from trainables.transformer.transfer import WEIGHTS

Hook = Callable[[str, Tensor], Tensor]  # hears each activation by name, and returns the one to go on with
Replacements = Mapping[str, Tensor | float | Callable[[Tensor], Tensor]]
BLOCK_ACTIVATIONS = (
    "queries",
    "keys",
    "values",
    "pattern",
    "heads",
    "attention",
    "middle",
    "hidden",
    "mlp",
    "output",
)


class Block(nn.Module):
    def __init__(self, model: Model, name: str) -> None:
        super().__init__()
        self.model, self.name, width = model, name, model.width
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.project = nn.Linear(width, 3 * width, model.qkv_bias), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: Tensor, hook: Hook | None = None) -> Tensor:
        def hooked(site: str, value: Tensor) -> Tensor:
            return hook(f"{self.name}.{site}", value) if hook else value

        dropout = self.model.dropout if self.training else 0
        q, k, v = self.qkv(self.norm1(x)).unflatten(2, (3, self.model.heads, -1)).permute(2, 0, 3, 1, 4)
        q, k, v = hooked("queries", q), hooked("keys", k), hooked("values", v)  # each (B, H, T, D / H)
        if hook:
            scores = q @ k.mT / q.shape[3] ** 0.5 + causal(x.shape[1], q.dtype, q.device)
            attended = F.dropout(hooked("pattern", scores.softmax(-1)), dropout) @ v
        else:  # faster, as it never forms the pattern
            attended = F.scaled_dot_product_attention(q, k, v, is_causal=True, dropout_p=dropout)
        attention = hooked("attention", self.project(hooked("heads", attended).transpose(1, 2).flatten(2)))
        x = hooked("middle", x + F.dropout(attention, dropout))
        hidden = hooked("hidden", ACTIVATIONS[self.model.activation](self.up(self.norm2(x))))
        return hooked("output", x + F.dropout(hooked("mlp", self.down(hidden)), dropout))


class GPT(nn.Module):
    """Tokens (B, T, features) or ids (B, T), to predictions (B, T, outputs)."""

    def __init__(self, model: Model, interface: Interface) -> None:
        super().__init__()
        self.input = (nn.Embedding if interface.ids else nn.Linear)(interface.inputs, model.width)
        self.positions = nn.Parameter(torch.zeros(interface.length, model.width))
        self.blocks = nn.Sequential(*(Block(model, f"blocks.{i}") for i in range(model.layers)))
        self.norm = nn.LayerNorm(model.width)
        self.head = nn.Linear(model.width, interface.outputs or interface.inputs, bool(interface.outputs))
        if not interface.outputs:
            self.head.weight = self.input.weight

    def forward(self, tokens: Tensor, read: slice = EVERY, replace: Replacements | None = None) -> Tensor:
        """`replace` gives activations by name: a value that broadcasts, or a function of the model's own."""
        x = self._residual_stream(tokens, self._replacement_hook(replace) if replace else None)
        predictions: Tensor = self.head(self.norm(x[:, read]))
        return predictions

    def activations(self, tokens: Tensor, replace: Replacements | None = None) -> dict[str, Tensor]:
        """Every activation by name, in the order computed and after any replacement."""
        recorded, apply_replacements = {}, self._replacement_hook(replace or {})

        def record(name: str, value: Tensor) -> Tensor:
            recorded[name] = apply_replacements(name, value)
            return recorded[name]

        self._residual_stream(tokens, record)
        return recorded

    def _residual_stream(self, tokens: Tensor, hook: Hook | None) -> Tensor:
        x: Tensor = self.input(tokens.to(self.positions.dtype) if tokens.is_floating_point() else tokens)
        x = x + self.positions[: tokens.shape[1]]
        x = hook("embeddings", x) if hook else x
        for block in self.blocks:
            x = block(x, hook)
        return x

    def _replacement_hook(self, replace: Replacements) -> Hook:
        layers = range(len(self.blocks))
        names = {"embeddings", *(f"blocks.{i}.{site}" for i in layers for site in BLOCK_ACTIVATIONS)}
        if unknown := replace.keys() - names:
            raise ValueError(
                f"There is no activation {min(unknown)}. They are embeddings and blocks.N.NAME,"
                f" with N from 0 to {layers[-1]} and NAME one of {', '.join(BLOCK_ACTIVATIONS)}."
            )

        def hook(name: str, value: Tensor) -> Tensor:
            if name not in replace:
                return value
            replacement = replace[name]
            new = (
                replacement(value.clone()) if callable(replacement) else replacement
            )  # a copy, which it may edit in place
            return torch.as_tensor(new, dtype=value.dtype, device=value.device).expand_as(value)

        return hook


def from_weights(model: Model, weights: dict[str, Tensor]) -> GPT:
    """`weights` are one member's, as `Layout.named_views` gives them."""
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
