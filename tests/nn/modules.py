"""Modules as users write them, and the loop that would train each without sweeper."""

import tempfile
from pathlib import Path
from types import ModuleType
from typing import Annotated

import torch
import torch.nn.functional as F
from torch import nn

import sweeper
from sweeper.nn import reseed
from sweeper.nn.module import stack_of
from sweeper.nn.source import ModuleFile

STEPS = 20


class Config(sweeper.nn.Config):
    train: sweeper.nn.Train = sweeper.nn.Train(
        steps=STEPS, batch=6, lr=0.01, precision="float64", log_every=1, eval_every=7
    )
    width: int = 8
    noise: Annotated[float, sweeper.nn.Varies] = 0
    penalty: Annotated[float, sweeper.nn.Varies] = 0


def mlp(config):
    return nn.Sequential(nn.Flatten(), nn.Linear(16, config.width), nn.Tanh(), nn.Linear(config.width, 3))


def cnn(config):
    layers = nn.Conv2d(1, 4, 3, padding=1, bias=False), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2)
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(16, 3))


def dropping(config):
    return nn.Sequential(*cnn(config)[:-1], nn.Dropout(0.3), nn.Linear(16, 3))


class Transformer(nn.Module):
    """With a frozen layer, tied weights, and both of torch's ways to attend."""

    def __init__(self, config):
        super().__init__()
        self.config, self.embed = config, nn.Linear(4, 8).requires_grad_(False)
        self.block = nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True)
        self.query, self.key, self.head = nn.Linear(8, 8), nn.Linear(8, 8, bias=False), nn.Linear(8, 3)
        self.key.weight = self.query.weight

    def forward(self, x):
        x = self.block(self.embed(x[:, 0]))[:, None]
        x = F.scaled_dot_product_attention(self.query(x), self.key(x), x, is_causal=True)
        return self.head(x[:, 0, -1]) * (1 + self.config.penalty)


def data():
    return torch.randn(40, 1, 4, 4, dtype=torch.float64), torch.randint(3, (40,))


def batch(config, data):
    x, y = (part[torch.randperm(40)[: config.train.batch]] for part in data)
    return {"x": x + config.noise * torch.randn_like(x), "y": y}


def loss(model, batch, config, step):
    logits = model(batch["x"])
    return F.cross_entropy(logits, batch["y"]) + config.penalty * logits.square().mean() / (1 + step)


def evaluate(model, data):
    return {"test_loss": F.cross_entropy(model(data[0]), data[1]).item()}


def file(**changes):
    module = ModuleType("mine")
    vars(module).update(Config=Config, model=mlp, data=data, batch=batch, loss=loss, evaluate=evaluate)
    vars(module).update(changes)
    return module


def stack(module, settings, folder, device="cpu"):
    configs = [module.Config.model_validate(sweeper.Config.nest(own)) for own in settings]
    trials = [sweeper.Trial(Path(tempfile.mkdtemp(dir=folder)), device=device) for _ in configs]
    return stack_of(ModuleFile(module))(configs, trials)


def trained(module, settings, folder, device="cpu"):
    made = stack(module, settings, folder, device)
    made.advance(0, STEPS)
    made.finish()
    return made


def plainly(module, config):
    """The losses and the final model."""
    train, losses = config.train, []
    reseed(config.seed_of("pool"), "data")
    examples = module.data()
    reseed(config.seed_of("init"), "model")
    model = module.model(config).double()
    groups = module.groups(model, config) if hasattr(module, "groups") else model.parameters()
    if train.optimizer == "sgd":
        optimizer = torch.optim.SGD(groups, train.lr, train.momentum, weight_decay=train.weight_decay)
    else:
        optimizer = torch.optim.AdamW(groups, train.lr, train.betas, train.eps, train.weight_decay)
    constant = train.schedule == "constant"
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda n: 1 if constant else 1 - n / train.steps)
    for step in range(train.steps):
        reseed(config.seed_of("batches"), "batch", step)
        drawn = module.batch(config, examples)
        reseed(config.seed_of("batches"), "loss", step)
        value = module.loss(model, drawn, config, step)
        optimizer.zero_grad()
        value.backward()
        if train.clip:
            nn.utils.clip_grad_norm_(model.parameters(), train.clip)
        optimizer.step()
        schedule.step()
        losses.append(value.item())
    return losses, model.eval(), examples
