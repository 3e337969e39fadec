"""The regression experiment in stock PyTorch, as an expert would write it."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from trainables.regression import Config
from trainables.transformer.graph import capture

Step = Callable[[], Tensor]


class Block(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.heads, self.dropout = heads, dropout
        self.norm1, self.norm2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.project = nn.Linear(width, 3 * width, bias=False), nn.Linear(width, width)
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(self.norm1(x)).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True, dropout_p=self.dropout)
        x = x + F.dropout(self.project(mixed.transpose(1, 2).flatten(2)), self.dropout)
        return x + F.dropout(self.down(F.relu(self.up(self.norm2(x)))), self.dropout)


class Net(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        model = config.model
        self.blocks = nn.Sequential(
            *(Block(model.width, model.heads, model.dropout) for _ in range(model.layers))
        )
        self.norm, self.head = nn.LayerNorm(model.width), nn.Linear(model.width, 1)
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                nn.init.normal_(layer.weight, std=model.weight_std)
                if layer.bias is not None:
                    nn.init.zeros_(layer.bias)
        self.input = nn.Linear(config.task.dim, model.width)
        self.positions = nn.Parameter(torch.randn(2 * config.task.pairs, model.width) * model.position_std)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.blocks(self.input(tokens).float() + self.positions)
        guesses: Tensor = self.head(self.norm(x[:, ::2]))
        return guesses[..., 0].float()


def trainer(config: Config, device: str, way: str) -> Step:
    """One model's step. `way` is `eager`, `compiled`, or `graph`: compiled blocks in one CUDA graph."""
    task, train, graphed = config.task, config.train, way == "graph"
    net = Net(config).to(device)
    pool = F.normalize(torch.randn(task.pool, task.dim, device=device))
    optimizer = torch.optim.AdamW(net.parameters(), train.lr, fused=True, capturable=graphed)
    if way == "compiled":
        net.compile(mode="reduce-overhead" if device == "cuda" else None, dynamic=False)
    for block in net.blocks if graphed else ():
        block.compile(dynamic=False)

    def step() -> Tensor:
        w = pool[torch.rand(task.pool, device=device).argsort()[: train.batch]]
        x = torch.randn(train.batch, task.pairs, task.dim, device=device)
        y = (x * w[:, None]).sum(-1)
        tokens = torch.stack([x, F.pad(y[..., None], (0, task.dim - 1))], 2).flatten(1, 2)
        with torch.autocast(device, torch.bfloat16, train.precision == "bf16", cache_enabled=not graphed):
            loss = F.mse_loss(net(tokens), y)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.detach()

    return capture(step, []) if graphed else step


def on_streams(steps: list[Step]) -> Step:
    """Several graphs at once, which fill the GPU as one can't."""
    streams = [torch.cuda.Stream() for _ in steps]

    def together() -> Tensor:
        for stream, step in zip(streams, steps, strict=True):
            with torch.cuda.stream(stream):
                loss = step()
        return loss

    return together
