"""The regression experiment in stock PyTorch, as an expert would write it."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from sweeper.nn.graph import capture
from trainables.regression import Config, Stack
from trainables.transformer.module import from_weights
from trainables.transformer.parameters import Layout

Step = Callable[[], Tensor]


def trainer(config: Config, device: str, way: str) -> Step:
    """One model's step. `way` is `eager`, `compiled`, or `graph`: compiled blocks in one CUDA graph."""
    task, train, graphed = config.task, config.train, way == "graph"
    layout = Layout(config.model, Stack.interface(config))
    net = (
        from_weights(config.model, layout.named(layout.initial(config.model, 0, 0).float()))
        .to(device)
        .train()
    )
    pool = F.normalize(torch.randn(int(task.pool), task.dim, device=device))
    optimizer = torch.optim.AdamW(net.parameters(), train.lr, fused=True, capturable=graphed)
    if way == "compiled":
        net.compile(mode="reduce-overhead" if device == "cuda" else None, dynamic=False)
    for block in net.blocks if graphed else ():
        block.compile(dynamic=False)

    def step() -> Tensor:
        w = pool[torch.rand(len(pool), device=device).argsort()[: train.batch]]
        x = torch.randn(train.batch, task.pairs, task.dim, device=device)
        y = (x * w[:, None]).sum(-1)
        tokens = torch.stack([x, F.pad(y[..., None], (0, task.dim - 1))], 2).flatten(1, 2)[:, :-1]
        with torch.autocast(device, torch.bfloat16, train.precision == "bf16", cache_enabled=not graphed):
            loss = F.mse_loss(net(tokens, slice(0, None, 2))[..., 0].float(), y)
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
