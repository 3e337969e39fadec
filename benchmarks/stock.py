"""The transformer's training in stock PyTorch, as an expert would write it."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from sweeper.nn.graph import capture
from trainables import regression
from trainables.regression.experiment import XS
from trainables.transformer import Config, Interface
from trainables.transformer.module import GPT, from_weights
from trainables.transformer.parameters import Layout

Step = Callable[[], Tensor]
Way = Literal["eager", "compiled", "graph"]  # the last is compiled blocks in one CUDA graph


class Batch(NamedTuple):
    tokens: Tensor
    targets: Tensor  # numbers or classes
    read: slice


def model(config: Config, interface: Interface, device: str, generation: int = 0) -> GPT:
    """With the weights that sweeper starts from."""
    layout = Layout(config.model, interface)
    weights = layout.initial(config.model, config.seed, generation).float()
    return from_weights(config.model, layout.named_views(weights)).to(device).train()


def loss(config: Config, net: GPT, batch: Batch) -> Tensor:
    device, low = batch.tokens.device.type, config.train.precision == "bf16"
    with torch.autocast(device, torch.bfloat16, low, cache_enabled=False):  # a graph can't hold its cache
        outputs = net(batch.tokens, batch.read).float()
    if batch.targets.is_floating_point():
        return F.mse_loss(outputs[..., 0], batch.targets)
    return F.cross_entropy(outputs.flatten(0, 1), batch.targets.flatten())


def trainer(config: Config, net: GPT, batches: Callable[[], Batch], way: Way) -> Step:
    """One model's step. Making a graph takes the first."""
    train, graphed = config.train, way == "graph"
    trained = [parameter for parameter in net.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(
        trained, train.lr, train.betas, train.eps, train.weight_decay, fused=True, capturable=graphed
    )
    if way == "compiled":
        net.compile(mode="reduce-overhead" if trained[0].is_cuda else None, dynamic=False)
    for block in net.blocks if graphed else ():
        block.compile(dynamic=False)

    def step() -> Tensor:
        value = loss(config, net, batches())
        optimizer.zero_grad()
        value.backward()
        optimizer.step()
        return value.detach()

    return capture(step, []) if graphed else step


def regression_batch(w: Tensor, pairs: int) -> Batch:
    """A sequence for each of the tasks w (B, dim)."""
    x = torch.randn(len(w), pairs, w.shape[1], device=w.device)
    y = (x * w[:, None]).sum(-1)
    return Batch(torch.stack([x, F.pad(y[..., None], (0, w.shape[1] - 1))], 2).flatten(1, 2)[:, :-1], y, XS)


def regression_batches(config: regression.Config, device: str) -> Callable[[], Batch]:
    task, size = config.task, config.train.batch
    pool = F.normalize(torch.randn(int(task.pool), task.dim, device=device))
    return lambda: regression_batch(pool[torch.rand(len(pool), device=device).argsort()[:size]], task.pairs)


class Replay:
    """Batches that are on the device already, in turn. The count is a tensor, so a graph can advance it."""

    def __init__(self, tokens: Tensor, targets: Tensor, read: slice) -> None:
        self._tokens, self._targets, self._read = tokens, targets, read
        self.taken = torch.zeros(1, dtype=torch.int64, device=tokens.device)

    def __call__(self) -> Batch:
        place = self.taken % len(self._tokens)
        self.taken += 1
        return Batch(self._tokens[place][0], self._targets[place][0], self._read)


def on_streams(steps: Sequence[Step]) -> Step:
    """Several graphs at once, which fill the GPU as one can't."""
    streams = [torch.cuda.Stream() for _ in steps]

    def together() -> Tensor:
        for stream, step in zip(streams, steps, strict=True):
            with torch.cuda.stream(stream):
                value = step()
        return value

    return together
