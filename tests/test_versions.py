"""These tests fail when results change while the trial ids that they are stored under do not.

A built-in trainable's id holds its `version` in place of its code. A user's trial id holds
`sweeper.nn.Loop.revision` in place of the code of the loop and the transformer. If a change is meant, raise the
number that stands for the changed code, and record the new results under it. Never edit a recorded result.
"""

import math
import sys
from types import ModuleType

import pytest
from safetensors.torch import load_file, save_file

import sweeper
from sweeper.nn import Loop
from sweeper.nn.module import stack_of
from sweeper.nn.source import ModuleFile
from tests.support import TINY_REGRESSION, make_stack, values
from tests.trainables.language.tiny import save_checkpoint, save_treebank
from trainables import construction, hidden_factor, pythia, regression, sst_icl, tokenizer, word_selection
from trainables.streams import Stream, normal

RECORDED = {
    ("regression", 1): 353.899934878,
    ("hidden_factor", 2): 31.1089372851,
    ("word_selection", 2): 15.7192206501,
    ("sst_icl", 2): 13.8171108307,
    ("construction", 1): 12.7849777499,
    ("tokenizer", 1): 1501.97799775,
    ("pythia", 1): 21.3212116891,
}
RECORDED_BY_REVISION = {
    1: {
        "module together": [394.654398553, 395.935576162, 400.171496922, 383.86775178],
        "module by seed": [395.361089104, 396.479611569, 400.623940356, 384.346110712],
        "module apart": [396.479611569, 400.623940356],
        "task gelu": [470.751023802, 462.304109568, 462.027057561, 464.810103521, 463.155930615],
        "task gelu_tanh": [439.601650324, 448.095006277, 459.308505721, 463.837043729, 451.994425296],
        "task relu": [436.005386458, 448.667158312, 459.307360813, 463.841015671, 448.080999543],
    },
}
SMALL = {
    "model": {"layers": 2, "heads": 2, "width": 16, "dropout": 0.1},
    "train": {"steps": 20, "batch": 4, "lr": 1e-2, "test_sequences": 16, "precision": "float64"},
}
IMAGES = SMALL | {
    "task": {"pairs": 5, "fixed_share": 0.3, "fixed_steps": 5, "weights_loss": 0.1, "context_loss": 0.1},
    "probe": {"images": 64, "sequences": 32},
}


def checksum(numbers):
    """A sum with uneven weights, so that it depends on the order too."""
    return sum(number * (2 + math.sin(index)) for index, number in enumerate(numbers))


def check(module, trial, tolerance=1e-8):
    name = module.__name__.rpartition(".")[2]
    assert checksum(values(trial)) == pytest.approx(RECORDED[name, module.version], rel=tolerance)


def trained(module, config, folder, needs=None):
    stack = make_stack(module, [{}], folder, config, needs)
    stack.advance(0, stack.steps(stack.configs[0]))
    stack.finish()
    return stack.trials[0]


def test_regression_with_transfer(tmp_path):
    config = TINY_REGRESSION | {"train.precision": "float64", "task.noise": 0.3}
    donor = {"donor": trained(regression, config, tmp_path).outputs}
    check(
        regression, trained(regression, config | {"transfer": {"depth": 2, "freeze": True}}, tmp_path, donor)
    )


def test_hidden_factor_and_construction(tmp_path):
    tokens = normal(Stream("made up", [0]).bits(0, 480_000 * 16)).view(-1, 16).float()
    save_file({"tokens": tokens}, tmp_path / "tokens.safetensors")
    model = trained(hidden_factor, IMAGES, tmp_path, {"tokens": tmp_path})
    built = sweeper.Trial(tmp_path, {"trained": model.outputs})
    construction.train(construction.Config.model_validate(IMAGES), built)
    check(hidden_factor, model)
    check(construction, built)


def test_word_selection(tmp_path):
    check(
        word_selection, trained(word_selection, SMALL | {"task": {"words": 9, "weights_loss": 0.1}}, tmp_path)
    )


def test_sst_icl(tmp_path):
    task = {
        "trees": str(save_treebank(tmp_path / "trees")),
        "tokenizer": str(save_checkpoint(tmp_path / "lm", 0)),
    }
    check(sst_icl, trained(sst_icl, SMALL | {"task": task | {"longest": 4, "vocabulary": 9}}, tmp_path))


def test_pythia(tmp_path):
    folder, trial = save_checkpoint(tmp_path / "lm", 0), sweeper.Trial(tmp_path)
    pythia.train(
        pythia.Config.model_validate({"model": str(folder), "task": {"words": 20, "sequences": 20}}), trial
    )
    check(pythia, trial, tolerance=1e-5)  # float32


def test_tokenizer(tmp_path):
    config = {"images": "rendered", "network": "mlp", "steps": 50, "batch": 16, "lr": 1e-4}
    trial = trained(tokenizer, config, tmp_path)
    trial.report({"spread": tokenizer.load_tokens(trial.outputs).std()})
    check(tokenizer, trial, tolerance=1e-4)  # 50 steps in float32


# A user's files. They are written out here, so that no edit to another test can move the recorded results.
USER_MODULE = """
import random

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

import sweeper


class Config(sweeper.nn.Config):
    dropout: float = 0


def normal(*shape):
    return torch.randn(shape, dtype=torch.float64)


def data():
    return normal(40, 6), torch.randint(3, (40,))


def model(config):
    layers = nn.Linear(6, 8, bias=False), nn.BatchNorm1d(8), nn.Tanh(), nn.Dropout(config.dropout)
    module = nn.Sequential(*layers, nn.Linear(8, 3)).double()
    for weight in module.parameters():
        weight.data = normal(*weight.shape) / 2
    return module


def groups(model, config):
    return [{"params": model[:-1].parameters()}, {"params": model[-1].parameters(), "lr": config.train.lr / 2}]


def batch(config, data):
    rows = torch.randperm(40)[: config.train.batch]
    return data[0][rows] + (np.random.rand() - random.random()) / 10, data[1][rows]


def loss(model, batch, step):
    logits = model(batch[0])
    return F.cross_entropy(logits, batch[1]) + logits.square().mean() / (10 + step)


def evaluate(model, data):
    return {"test_loss": F.cross_entropy(model(data[0] + normal(40, 6) / 10), data[1])}
"""
USER_TASK = """
import torch.nn.functional as F

from trainables import transformer


class Config(transformer.Config):
    ids: bool = True


@transformer.trainable
class Task(transformer.Task):
    read = slice(2, None)

    def __init__(self, config, draw):
        super().__init__(config, draw)
        self.labels = draw.permutations(5)

    @classmethod
    def interface(cls, config):
        return transformer.Interface(5, 6, None if config.ids else 5, ids=config.ids)

    def sample(self, draw, count, step):
        ids = draw.integers(5, count, 6)
        features = F.one_hot(ids, 5) * draw.uniform(count, 6, 1) + draw.normal(count, 6, 5) / 10
        return ids if self.config.ids else features, self.labels[ids[:, :-2]]

    def loss(self, predictions, targets):
        return F.cross_entropy(predictions.mT, targets)

    def measure(self, model, tokens, targets):
        return {"module_loss": self.loss(model(tokens, self.read), targets)}
"""
USER_TRAIN = {"steps": 20, "batch": 8, "lr": 0.02, "precision": "float64", "log_every": 3, "eval_every": 8}
SGD = {"optimizer": "sgd", "momentum": 0.8, "weight_decay": 0.05}
MEMBERS = [
    {},
    {"train": {"schedule": "cosine", "warmup": 4, "weight_decay": 0.3, "clip": 0.3, "betas": [0.8, 0.95]}},
    {"seed": 1, "train": SGD | {"schedule": "linear", "final_fraction": 0.2, "clip": 0.5}},
    {
        "seed": 1,
        "train": SGD | {"warmup": 6, "decay": "matrices"},
        "seeds": {"init": 2, "pool": 3, "eval": 4},
    },
]


def import_user_file(source, monkeypatch):
    module = ModuleType("mine")
    monkeypatch.setitem(sys.modules, "mine", module)
    exec(source, vars(module))
    return module


def train_members(module, members, folder, config, needs=None):
    """Train the members in one stack, and return their trials."""
    stack = make_stack(module, members, folder, config, needs)
    assert stack.revision == Loop.revision
    stack.advance(0, USER_TRAIN["steps"])
    stack.finish()
    return stack.trials


def check_revision(name, trials):
    """Compare a checksum of each trial's curves, their steps and its final weights with the recorded one."""
    checksums = []
    for trial in trials:
        steps = [step for metric in sorted(trial.curves) for step in trial.curves[metric].steps]
        weights = load_file(trial.outputs / "weights.safetensors")
        numbers = [number for key in sorted(weights) for number in weights[key].flatten().tolist()]
        checksums.append(checksum([*values(trial), *steps, *numbers]))
    recorded = RECORDED_BY_REVISION.get(Loop.revision, {}).get(name)
    assert recorded, f"Record {name!r}: {checksums} under revision {Loop.revision}."
    advice = "Users' results have changed. If that is meant, raise sweeper.nn.Loop.revision."
    assert checksums == pytest.approx(recorded, rel=0, abs=1e-7), advice


@pytest.mark.parametrize(
    ("mode", "dropout", "members"),
    [("together", 0, MEMBERS), ("by seed", 0.2, MEMBERS), ("apart", 0.2, MEMBERS[1:3])],
)
def test_a_users_module_gives_the_results_of_the_loops_revision(
    mode, dropout, members, tmp_path, monkeypatch
):
    module = import_user_file(USER_MODULE, monkeypatch)
    module.Stack = stack_of(ModuleFile(module))
    trials = train_members(module, members, tmp_path, {"train": USER_TRAIN, "dropout": dropout})
    assert trials[0].info["stacked"] == mode
    check_revision(f"module {mode}", trials)


@pytest.mark.parametrize(("activation", "ids"), [("gelu", True), ("gelu_tanh", False), ("relu", False)])
def test_a_users_task_gives_the_results_of_the_loops_revision(activation, ids, tmp_path, monkeypatch):
    module = import_user_file(USER_TASK, monkeypatch)
    config = {
        "model": {"layers": 2, "heads": 2, "width": 8, "dropout": 0.1, "activation": activation},
        "train": USER_TRAIN | {"test_sequences": 20},
        "ids": ids,
    }
    trials = train_members(module, MEMBERS, tmp_path, config)
    recipient = {"transfer": {"depth": 2, "freeze": True}}
    recipients = train_members(module, [recipient], tmp_path, config, {"donor": trials[0].outputs})
    check_revision(f"task {activation}", [*trials, *recipients])
