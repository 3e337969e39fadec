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

# A hook takes an activation's name and value, and returns the activation to go on with.
Hook = Callable[[str, Tensor], Tensor]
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
        self.model = model
        self.name = name
        width = model.width
        self.norm1 = nn.LayerNorm(width)
        self.norm2 = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width, bias=model.qkv_bias)
        self.project = nn.Linear(width, width)
        self.up = nn.Linear(width, 4 * width)
        self.down = nn.Linear(4 * width, width)

    def forward(self, x: Tensor, hook: Hook | None = None) -> Tensor:
        def hooked(site: str, value: Tensor) -> Tensor:
            return hook(f"{self.name}.{site}", value) if hook else value

        dropout = self.model.dropout if self.training else 0
        q, k, v = self.qkv(self.norm1(x)).unflatten(2, (3, self.model.heads, -1)).permute(2, 0, 3, 1, 4)
        q = hooked("queries", q)  # (B, H, T, D / H), as are k and v
        k = hooked("keys", k)
        v = hooked("values", v)
        if hook:
            scores = q @ k.mT / q.shape[3] ** 0.5 + causal(x.shape[1], q.dtype, q.device)
            pattern = hooked("pattern", scores.softmax(-1))
            attended = F.dropout(pattern, dropout) @ v
        else:  # faster, as it never forms the pattern
            attended = F.scaled_dot_product_attention(q, k, v, is_causal=True, dropout_p=dropout)
        heads = hooked("heads", attended)
        attention = hooked("attention", self.project(heads.transpose(1, 2).flatten(2)))
        x = hooked("middle", x + F.dropout(attention, dropout))
        hidden = hooked("hidden", ACTIVATIONS[self.model.activation](self.up(self.norm2(x))))
        mlp = hooked("mlp", self.down(hidden))
        return hooked("output", x + F.dropout(mlp, dropout))


class GPT(nn.Module):
    """Maps tokens (B, T, features) or ids (B, T) to predictions (B, T, outputs)."""

    def __init__(self, model: Model, interface: Interface) -> None:
        super().__init__()
        input_layer = nn.Embedding if interface.ids else nn.Linear
        self.input = input_layer(interface.inputs, model.width)
        self.positions = nn.Parameter(torch.zeros(interface.length, model.width))
        self.blocks = nn.Sequential(*(Block(model, f"blocks.{i}") for i in range(model.layers)))
        self.norm = nn.LayerNorm(model.width)
        self.head = nn.Linear(model.width, interface.outputs or interface.inputs, bool(interface.outputs))
        if not interface.outputs:
            self.head.weight = self.input.weight

    def forward(self, tokens: Tensor, read: slice = EVERY, replace: Replacements | None = None) -> Tensor:
        """Return the predictions at the positions `read`.

        `replace` maps an activation's name to a value that broadcasts, or to a function of the activation.
        """
        hook = self._replacement_hook(replace) if replace else None
        x = self._residual_stream(tokens, hook)
        predictions: Tensor = self.head(self.norm(x[:, read]))
        return predictions

    def activations(self, tokens: Tensor, replace: Replacements | None = None) -> dict[str, Tensor]:
        """Return every activation by name, in the order computed and after any replacement."""
        recorded = {}
        apply_replacements = self._replacement_hook(replace or {})

        def record(name: str, value: Tensor) -> Tensor:
            recorded[name] = apply_replacements(name, value)
            return recorded[name]

        self._residual_stream(tokens, record)
        return recorded

    def _residual_stream(self, tokens: Tensor, hook: Hook | None) -> Tensor:
        if tokens.is_floating_point():
            tokens = tokens.to(self.positions.dtype)
        x: Tensor = self.input(tokens)
        x = x + self.positions[: tokens.shape[1]]
        if hook:
            x = hook("embeddings", x)
        for block in self.blocks:
            x = block(x, hook)
        return x

    def _replacement_hook(self, replace: Replacements) -> Hook:
        layers = range(len(self.blocks))
        names = {"embeddings", *(f"blocks.{i}.{site}" for i in layers for site in BLOCK_ACTIVATIONS)}
        unknown = replace.keys() - names
        if unknown:
            raise ValueError(
                f"There is no activation {min(unknown)}. They are embeddings and blocks.N.NAME,"
                f" with N from 0 to {layers[-1]} and NAME one of {', '.join(BLOCK_ACTIVATIONS)}."
            )

        def hook(name: str, value: Tensor) -> Tensor:
            if name not in replace:
                return value
            replacement = replace[name]
            if callable(replacement):
                replacement = replacement(value.clone())  # a copy, which it may edit in place
            return torch.as_tensor(replacement, dtype=value.dtype, device=value.device).expand_as(value)

        return hook


def from_weights(model: Model, weights: dict[str, Tensor]) -> GPT:
    """Build a `GPT` from one member's weights, as `Layout.named_views` gives them."""
    ids = "embeddings.tokens" in weights
    inputs = len(weights["embeddings.tokens" if ids else "embeddings.input.weight"])
    outputs = len(weights["head.bias"]) if "head.bias" in weights else None
    positions = weights["embeddings.positions"]
    module = GPT(model, Interface(inputs, len(positions), outputs, ids))
    state = {}
    for name, weight in weights.items():
        is_matrix = name.endswith("weight")  # (in, out) in a stack, and (out, in) in `nn.Linear`
        state[_state_dict_key(name)] = weight.T if is_matrix else weight
    state.setdefault("head.weight", state["input.weight"])
    module.to(positions.dtype).load_state_dict({name: state[name] for name in module.state_dict()})
    return module.eval()


def _state_dict_key(name: str) -> str:
    """Return the name that `GPT` has for one of the layout's parameters."""
    name = name.removeprefix("embeddings.").replace("tokens", "input.weight")
    return name.replace("gain", "weight").replace("shift", "bias")


def load(config: dict[str, Any], outputs: Path) -> GPT:
    return from_weights(Model.model_validate(config["model"]), load_file(outputs / WEIGHTS))
