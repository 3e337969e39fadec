"""One model made of torch's own layers, which share no code with the stacked transformer."""

import torch
import torch.nn.functional as F
from torch import nn

ACTIVATIONS = {"relu": F.relu, "gelu": F.gelu, "gelu_tanh": nn.GELU("tanh")}
NAMES = {
    "self_attn.in_proj_": "qkv.",
    "self_attn.out_proj": "project",
    "linear1": "up",
    "linear2": "down",
}


class Reference(nn.Module):
    def __init__(self, model, named):
        """`named` are one member's weights."""
        super().__init__()
        width, (inputs, outputs) = (
            model.width,
            (len(named["embeddings.input.weight"]), len(named["head.bias"])),
        )
        self.embeddings = nn.ModuleDict({"input": nn.Linear(inputs, width)})
        self.embeddings.positions = nn.Parameter(torch.empty(named["embeddings.positions"].shape))
        activation = ACTIVATIONS[model.activation]
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(
                width, model.heads, 4 * width, 0, activation, batch_first=True, norm_first=True
            )
            for _ in range(model.layers)
        )
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, outputs)
        self.double()
        for name, parameter in self.as_named().items():
            if name in named:
                parameter.data.copy_(named[name].t() if name.endswith("weight") else named[name])
            else:
                parameter.requires_grad_(False).zero_()

    def as_named(self):
        named = {}
        for name, parameter in self.named_parameters():
            for theirs, ours in NAMES.items():
                name = name.replace(theirs, ours)
            if "norm" in name:
                name = name.replace("weight", "gain").replace("bias", "shift")
            named[name] = parameter
        return named

    def forward(self, tokens):
        x = self.embeddings["input"](tokens) + self.embeddings.positions
        for block in self.blocks:
            x = block(x, nn.Transformer.generate_square_subsequent_mask(x.shape[1], dtype=x.dtype))
        return self.head(self.norm(x))
