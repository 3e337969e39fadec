"""A user's file with a plain module, through the engine."""

import subprocess
import sys

import pytest
import torch

import sweeper

LINE = """
from typing import Annotated

import torch

import sweeper


class Config(sweeper.nn.Config):
    train: sweeper.nn.Train = sweeper.nn.Train(steps=10, lr=0.1, optimizer="sgd")
    target: Annotated[float, sweeper.nn.Varies] = 1
    scale: float = 1


def model():
    line = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.zeros_(line.weight)
    return line


def batch():
    return torch.ones(1)


def loss(model, batch, config):
    return (model(batch) - config.target * config.scale).square().sum()
"""


def space(project, code=LINE):
    project.write("line.py", code)
    return project.write("s.yaml", "trainable: line.py\nsweep: {target: [1, 3], scale: [1, 2]}")


def test_undeclared_fields_split_stacks_and_a_loaded_module_is_the_closed_forms(project):
    plan = project.train(space(project), "resources.cpu=1").plan
    shapes = {(trial.config.scale, trial.shape) for trial in plan.trials.values()}
    assert len(shapes) == len({shape for _, shape in shapes}) == 2
    before = torch.get_rng_state()
    for trial in plan.trials.values():
        weight = sweeper.load(trial.id, trainable="line.py").weight.item()
        assert weight == pytest.approx(trial.config.target * trial.config.scale * (1 - 0.8**10))
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(("line", "steps"), [("", 15), ("continues = True", 5)])
def test_a_longer_run_goes_on_only_if_the_file_says_so(project, line, steps):
    project.train(file := space(project, LINE + line))
    assert project.train(file, "train.steps=15").steps == 4 * steps


def test_a_file_that_continues_cannot_read_the_number_of_steps(project):
    log = project.train(
        space(project, LINE.replace("* config.scale", "/ config.train.steps") + "continues = True")
    )
    assert set(log.statuses.values()) == {"failed"}
    assert all("Remove `continues`" in log.plan.store.failure(id).error for id in log.statuses)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("def batch(", "def batches(", r"no function `batch\(config, data, step\)`"),
        ("loss(model, batch,", "loss(model, batches,", "takes `batches`.* Did you mean batch?"),
        ("def batch()", "def batch(data)", "no function `data"),
        ("loss(model, ", "loss(", "does not take `model`"),
        ("(sweeper.nn.Config)", "(sweeper.Config)", "subclass of sweeper.nn.Config"),
    ],
)
def test_a_wrong_signature_is_found_before_training(project, old, new, message):
    with pytest.raises(sweeper.InputError, match=message):
        project.plan(space(project, LINE.replace(old, new)))


def test_torch_is_imported_only_for_sweeper_nn():
    code = "import sys, sweeper, sweeper.cli.commands, sweeper.api; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
