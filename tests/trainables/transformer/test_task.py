import math

import pytest
import torch
import torch.nn.functional as F
from scipy import stats
from torch.fx.experimental.proxy_tensor import make_fx

import sweeper
from sweeper.planning.trainable import load
from tests.support import curves, make_stack, values
from tests.trainables.transformer.reference import Reference
from trainables.transformer import Draws

SUMS = """
from typing import Annotated

import torch

import sweeper
from trainables import transformer


class Sums(sweeper.Config):
    scale: Annotated[float, sweeper.nn.Varies] = 1
    shift: float = 0


class Train(transformer.Train):
    ramp: int = 1


class Config(transformer.Config):
    task: Sums = Sums()
    train: Train = Train()
    length: int = 5


@transformer.trainable
class Task(transformer.Task):
    read = slice(1, None)

    def __init__(self, config, draw):
        super().__init__(config, draw)
        self.w = draw.normal(3) * config.task.scale

    @classmethod
    def interface(cls, config):
        return transformer.Interface(3, config.length, 1)

    def sample(self, draw, count, step):
        x = draw.normal(count, self.config.length, 3)
        return x, (x @ self.w).cumsum(1)[:, 1:] + self.config.task.shift

    def loss(self, predictions, targets):
        return (predictions[..., 0] - targets).square()

    def measure(self, model, tokens, targets):
        return {"own_loss": self.loss(model(tokens, self.read), targets).mean()}
"""
SMALL = {
    "model": {"layers": 2, "heads": 2, "width": 8, "weight_std": 0.2},
    "train": {
        "steps": 12,
        "batch": 4,
        "lr": 1e-2,
        "eval_every": 5,
        "test_sequences": 20,
        "precision": "float64",
    },
}
VARIED = [{}, {"task.scale": 3, "train.lr": 3e-2}, {"seed": 1}]
CONTINUES = {"    read =": "    continues = True\n    read ="}
IDS = {"Interface(3, config.length, 1)": "Interface(3, config.length, 1, ids=True)"}


def sums(project, edits=(), name="sums.py"):
    text = SUMS
    for old, new in dict(edits).items():
        assert old in text
        text = text.replace(old, new)
    return project.write(name, text)


def stack_of(project, settings, edits=()):
    module = load(sums(project, edits).name, project.folder, "test").module
    return make_stack(module, settings, project.folder, SMALL)


def space(project, body="", edits=()):
    sums(project, edits, "tasks/sums.py")
    return project.write("s.yaml", f"trainable: tasks/sums.py\nconfig: {SMALL}\n{body}")


def test_each_member_trains_on_its_own_task_as_torchs_own_layers_would(project):
    stack = stack_of(project, VARIED)
    torch.testing.assert_close(stack.tasks[1].w, 3 * stack.tasks[0].w)
    seen = [[] for _ in VARIED]
    for task, batches in zip(stack.tasks, seen, strict=True):
        task.sample = lambda *given, s=task.sample, b=batches: b.append(s(*given)) or b[-1]
    models = [Reference(stack.config.model, stack.layout.named_views(row)) for row in stack.model.flat]
    losses = torch.stack([stack.train_step() for _ in range(12)], 1)
    for config, model, batches, own in zip(stack.configs, models, seen, losses, strict=True):
        optimizer = torch.optim.AdamW(model.parameters(), config.train.lr, weight_decay=0)
        for (x, y), ours in zip(batches, own, strict=True):
            loss = F.mse_loss(model(x)[:, 1:, 0], y)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            assert ours.item() == pytest.approx(loss.item(), rel=1e-8)
    first, paired, other = (torch.stack([x for x, _ in batches]) for batches in seen)
    assert torch.equal(first, paired)
    assert len(torch.cat([first.flatten(), other.flatten()]).unique()) == 2 * first.numel()


def test_a_curve_is_the_same_alone_and_among_others_and_measure_sees_the_model_that_trains(project):
    together, alone = stack_of(project, VARIED), stack_of(project, VARIED[1:2])
    together.advance(0, 12)
    alone.advance(0, 7)
    alone.advance(7, 12)
    assert values(together.trials[1]) == pytest.approx(values(alone.trials[0]), rel=1e-9)
    found = curves(together.trials[2])
    assert dict(found["own_loss"]) == pytest.approx(dict(found["test_loss"]), rel=1e-9)


def test_a_step_reads_no_value_in_python_so_that_a_gpu_can_replay_it(project):
    stack = stack_of(project, VARIED)
    traced = make_fx(lambda step: stack.loss(step, stack.model.hidden))(torch.tensor(0))
    assert torch.equal(traced(torch.tensor(4)), stack.loss(torch.tensor(4), stack.model.hidden))


@pytest.mark.parametrize(
    ("field", "shapes"),
    [
        ("task.scale", 1),
        ("train.lr", 1),
        ("seed", 1),
        ("model.weight_std", 1),
        ("transfer.depth", 1),
        ("task.shift", 2),
        ("train.ramp", 2),
    ],
)
def test_a_field_splits_stacks_unless_it_is_marked(project, field, shapes):
    plan = project.plan(space(project, f"sweep: {{{field}: [1, 2]}}"))
    assert len({trial.shape for trial in plan.trials.values()}) == shapes


@pytest.mark.parametrize(("edits", "steps"), [({}, 15), (CONTINUES, 3)])
def test_a_longer_run_continues_only_if_the_task_says_that_it_may(project, edits, steps):
    file = space(project, edits=edits)
    project.train(file)
    assert project.train(file, "train.steps=15").steps == steps


def test_a_task_that_continues_can_not_read_the_runs_length(project):
    ramp = {"+ self.config.task.shift": "/ self.config.train.steps"}
    stack_of(project, [{}], ramp)
    with pytest.raises(AttributeError, match="steps"):
        stack_of(project, [{}], ramp | CONTINUES)


def test_a_recipient_has_its_donors_frozen_layers_and_both_load(project):
    project.train(space(project, "sweep: {transfer.depth: [0, 2]}"), "transfer.freeze=true")
    donor, recipient = (sweeper.load(id, trainable="tasks/sums.py") for id in sweeper.results("s").trial)
    assert torch.equal(donor.blocks[0].up.weight, recipient.blocks[0].up.weight)
    assert not torch.equal(donor.blocks[1].up.weight, recipient.blocks[1].up.weight)
    with pytest.raises(sweeper.InputError, match="the donor's length is 6"):
        project.plan("s.yaml", "transfer.donor.length=6")


@pytest.mark.parametrize(
    ("edits", "message"),
    [
        ({"x = draw.normal(": "x = torch.ones(1).double() * torch.randn("}, "two different batches"),
        ({"draw.normal(3)": "torch.randn(3).double()"}, "two different batches"),
        ({"self.config.length, 3)": "4, 3)"}, r"shape \(4, 4, 3\).*reals of shape \(4, 5, 3\)"),
        (IDS | {"return x,": "return draw.integers(4, count, 5),"}, "ids from 0 to 3.*allows 0 to 2"),
        ({"self.w =": "self.read = slice(int(config.task.scale))\n        self.w ="}, "read differs"),
    ],
)
def test_a_task_that_would_give_wrong_results_is_refused(project, edits, message):
    with pytest.raises(ValueError, match=message):
        stack_of(project, VARIED, edits)


@pytest.mark.parametrize(
    ("edits", "message"),
    [
        ({"def loss": "def cost"}, "Task lacks loss"),
        ({"Config(transformer.Config)": "Config(sweeper.Config)"}, "subclass of trainables"),
    ],
)
def test_a_mistake_in_the_class_is_found_at_planning(project, edits, message):
    with pytest.raises(sweeper.InputError, match=message):
        project.plan(space(project, edits=edits))


def test_draws_follow_their_laws_and_no_call_repeats_another():
    draw = Draws(0, torch.float64)
    first, second = draw.normal(2000), draw.normal(2000)
    orders = draw.permutations(1200, 3).unique(dim=0, return_counts=True)[1]
    assert len(orders) == math.factorial(3)
    tests = [
        stats.kstest(first, "norm"),
        stats.pearsonr(first, second),
        stats.kstest(draw.uniform(2000), "uniform"),
        stats.chisquare(draw.integers(7, 2100).bincount(minlength=7).numpy()),
        stats.chisquare(orders.numpy()),
    ]
    assert min(test.pvalue for test in tests) > 0.001


def test_a_loss_that_edits_its_targets_finds_the_test_set_as_it_was(project):
    def test_losses(loss):
        stack = stack_of(
            project, [{}], {"(predictions[..., 0] - targets).square()": loss, "def measure": "def unused"}
        )
        stack.advance(0, 12)
        return values(stack.trials[0])

    edited = test_losses("(predictions[..., 0] - targets.div_(2)).square()")
    assert edited == test_losses("(predictions[..., 0] - targets / 2).square()")
