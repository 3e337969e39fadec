"""Grokking on modular addition (Power et al., 2022): a network fits its training set long before the rest.

The paper trains a transformer, modulo 97. A small MLP on a smaller table shows the same on a laptop.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

import sweeper

headline = ("train_accuracy", "test_accuracy")


class Config(sweeper.nn.Config):
    modulus: int = Field(29, ge=2, description="p: the task is a + b mod p.")
    train_share: float = Field(0.7, gt=0, lt=1, description="Of the p² sums. The rest are the test set.")
    width: int = Field(128, ge=1, description="Hidden units.")


class Sums(NamedTuple):
    terms: Tensor  # (n, 2p): a and b, each one-hot
    answers: Tensor  # (n,)


def data(config: Config) -> dict[str, Sums]:
    p = config.modulus
    pairs = torch.cartesian_prod(torch.arange(p), torch.arange(p))[torch.randperm(p * p)]
    train, test = pairs.tensor_split([round(config.train_share * p * p)])
    return {
        name: Sums(F.one_hot(part, p).flatten(1).float(), part.sum(1) % p)
        for name, part in (("train", train), ("test", test))
    }


def model(config: Config) -> nn.Module:
    p, width = config.modulus, config.width
    return nn.Sequential(nn.Linear(2 * p, width, bias=False), nn.ReLU(), nn.Linear(width, p, bias=False))


def batch(config: Config, data: dict[str, Sums]) -> Sums:
    terms, answers = data["train"]
    rows = torch.randperm(len(answers))[: config.train.batch]
    return Sums(terms[rows], answers[rows])


def loss(model: nn.Module, batch: Sums) -> Tensor:
    return F.cross_entropy(model(batch.terms), batch.answers)


def evaluate(model: nn.Module, data: dict[str, Sums]) -> dict[str, Tensor]:
    metrics = {"test_loss": loss(model, data["test"])}
    for name, (terms, answers) in data.items():
        metrics[f"{name}_accuracy"] = (model(terms).argmax(1) == answers).float().mean()
    return metrics
