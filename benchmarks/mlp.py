"""The small MLP of `python -m benchmarks module`: a student that learns a random teacher's outputs."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import sweeper

INPUTS, TRAIN, TEST, NOISE = 8, 4096, 256, 0.1
Pairs = tuple[Tensor, Tensor]


class Config(sweeper.nn.Config):
    layers: int = 2  # hidden
    width: int = 32


def data() -> dict[str, Pairs]:
    x = torch.randn(TRAIN + TEST, INPUTS)
    y = (x @ torch.randn(INPUTS, 8) / INPUTS**0.5).tanh() @ torch.randn(8, 1) / 8**0.5
    y += NOISE * torch.randn_like(y)
    return {"train": (x[:TRAIN], y[:TRAIN]), "test": (x[TRAIN:], y[TRAIN:])}


def model(config: Config) -> nn.Module:
    sizes = [INPUTS, *[config.width] * config.layers]
    hidden = (part for pair in pairwise(sizes) for part in (nn.Linear(*pair), nn.ReLU()))
    return nn.Sequential(*hidden, nn.Linear(config.width, 1))


def batch(config: Config, data: dict[str, Pairs]) -> Pairs:
    (x, y), rows = data["train"], torch.randint(TRAIN, (config.train.batch,))
    return x[rows], y[rows]


def loss(model: nn.Module, batch: Pairs) -> Tensor:
    return F.mse_loss(model(batch[0]), batch[1])


def evaluate(model: nn.Module, data: dict[str, Pairs]) -> dict[str, Tensor]:
    return {"test_loss": loss(model, data["test"])}
