"""A small network that learns a sine. Write your own model, batch and loss in place of these."""

import torch
from torch import Tensor, nn

import sweeper


class Config(sweeper.nn.Config):  # it has `seed`, and the optimizer's settings under `train`
    width: int = 32


def model(config: Config) -> nn.Module:
    return nn.Sequential(nn.Linear(1, config.width), nn.Tanh(), nn.Linear(config.width, 1))


def batch(config: Config) -> Tensor:
    return 6 * torch.rand(config.train.batch, 1) - 3  # sweeper seeds torch for each step


def loss(model: nn.Module, batch: Tensor) -> Tensor:
    return nn.functional.mse_loss(model(batch), batch.sin())


def evaluate(model: nn.Module) -> dict[str, Tensor]:
    x = torch.linspace(-3, 3, 200).to(next(model.parameters()))
    return {"test_loss": loss(model, x[:, None])}
