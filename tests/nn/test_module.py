import random
from typing import Annotated

import pytest
import torch
from safetensors.torch import load_file
from torch import nn

import sweeper
from sweeper.store import codec
from tests.nn import modules
from tests.nn.modules import STEPS, file, plainly, stack, trained
from tests.support import curves, values

VARIED = [
    {"train.weight_decay": 0.3, "penalty": 0.2},
    {"seed": 1, "train.lr": 0.03, "train.clip": 0.3, "train.schedule": "linear"},
    {"noise": 0.5, "seeds.init": 2, "train.optimizer": "sgd", "train.momentum": 0.9},
]


def follows_its_plain_loop(module, made):
    for config, trial in zip(made.configs, made.trials, strict=True):
        losses, model, data = plainly(module, config)
        assert list(trial.curves["train_loss"].values) == pytest.approx(losses, rel=1e-8)
        weights = load_file(trial.outputs / "weights.safetensors")
        torch.testing.assert_close(weights, dict(model.state_dict()), rtol=0, atol=1e-7)
        assert trial.curves["test_loss"].values[-1] == pytest.approx(
            module.evaluate(model, data)["test_loss"]
        )


class Averaging(nn.Linear):
    """It replaces its buffer, where batch norm changes its own in place."""

    def __init__(self, config):
        super().__init__(16, 3)
        self.register_buffer("mean", torch.zeros(3))

    def forward(self, x):
        y = super().forward(x.flatten(1))
        self.mean = 0.9 * self.mean + 0.1 * y.detach().mean(0)
        return y - self.mean


@pytest.mark.parametrize("model", [modules.mlp, modules.cnn, modules.Transformer, Averaging])
def test_a_stacked_module_follows_its_plain_loop_step_for_step(tmp_path, model):
    made = trained(module := file(model=model), VARIED, tmp_path)
    assert [(trial.info["stacked"], trial.warnings) for trial in made.trials] == [("together", [])] * 3
    follows_its_plain_loop(module, made)


def test_groups_are_torchs(tmp_path):
    def groups(model, config):
        return [
            {"params": model[1].parameters(), "lr": 0.002},
            {"params": [model[3].bias], "weight_decay": 2},
        ]

    settings = [{"train.weight_decay": 0.3}, {"train.lr": 0.1, "train.optimizer": "sgd"}]
    follows_its_plain_loop(module := file(groups=groups), trained(module, settings, tmp_path))


def branching(model, batch, config, step):
    loss = modules.loss(model, batch, config, step)
    return loss * 2 if step > 4 and loss > 1 else loss


def skipping(model, batch, config, step):
    return modules.loss(model, batch, config, step) * (2 if random.random() < 0.2 else 1)


def tempered(config):
    return nn.Sequential(modules.mlp(config), nn.LeakyReLU(config.noise))


class Recurrent(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.lstm = nn.LSTM(4, 3, batch_first=True)

    def forward(self, x):
        return self.lstm(x[:, 0])[0][:, -1]


class Padded(nn.Embedding):
    def __init__(self, config):
        super().__init__(2, 3, padding_idx=0)

    def forward(self, x):
        return super().forward((x.flatten(1) > 0).long()).mean(1)


def widened(config):
    return modules.mlp(modules.Config(width=8 + int(10 * config.noise)))


@pytest.mark.parametrize(
    ("changes", "way", "why"),
    [
        ({"model": modules.dropping}, "by seed", "random numbers"),
        ({"loss": skipping}, "by seed", "random numbers"),
        ({"loss": branching}, "apart", "at step 5 `vmap` can't run it"),
        ({"model": tempered}, "apart", "model.1.negative_slope"),
        ({"model": widened}, "apart", "model.1.weight"),
        ({"model": Recurrent}, "apart", "`vmap` can't run it"),
        ({"model": Padded}, "apart", "padding_idx"),
    ],
)
def test_what_cannot_be_stacked_says_why_and_still_follows_its_plain_loop(tmp_path, changes, way, why):
    made = trained(module := file(**changes), VARIED, tmp_path)
    assert made.trials[0].info["stacked"] == way
    assert why in made.trials[0].warnings[0]
    follows_its_plain_loop(module, made)


def test_a_module_that_vmap_would_silently_get_wrong_trains_apart(tmp_path):
    def model(config):
        net = modules.mlp(config)
        net.penalised = [net[1].weight]  # a stack can't put other members' weights here
        return net

    def loss(model, batch, config, step):
        return modules.loss(model, batch, config, step) + model.penalised[0].square().sum()

    made = trained(module := file(model=model, loss=loss), VARIED, tmp_path)
    assert "not what it is alone" in made.trials[0].warnings[0]
    follows_its_plain_loop(module, made)


def test_members_share_a_batch_only_if_they_agree_on_what_it_reads(tmp_path):
    calls = []

    def batch(config, data, step):
        calls.append(step)
        return modules.batch(config if step >= 2 else modules.Config(), data)

    stack(file(batch=batch), [{}, {"train.lr": 1}, {"noise": 1}, {"seed": 1}], tmp_path).advance(0, 4)
    assert [calls.count(step) for step in (1, 2, 3)] == [2, 3, 3]


def strict(model, batch, config, step):
    return -torch.distributions.Categorical(logits=model(batch["x"])).log_prob(batch["y"]).mean()


@pytest.mark.parametrize("changes", [{}, {"loss": strict, "model": tempered}], ids=["stacked", "raising"])
def test_a_diverging_member_changes_no_bit_of_the_others(tmp_path, changes):
    module = file(**{"model": modules.cnn} | changes)
    calm, wild = (
        trained(module, [{}, {"noise": 1, "train.lr": lr, "train.weight_decay": 1}], tmp_path)
        for lr in (0.1, 1e200)
    )
    assert [trial.diverged for trial in wild.trials] == [False, True]
    assert curves(wild.trials[0]) == curves(calm.trials[0])


@pytest.mark.parametrize(
    "changes", [{"model": modules.cnn}, {"model": modules.dropping}, {"loss": branching}]
)
def test_cutting_and_resuming_change_no_bit(tmp_path, changes):
    straight = trained(module := file(**changes), VARIED, tmp_path)
    first, second = (stack(module, VARIED, tmp_path) for _ in range(2))
    first.advance(0, 7)
    first.advance(7, 9)
    for member, trial in enumerate(second.trials):
        second.load(member, codec.decode_state(codec.encode_state(first.state(member))))
        trial.curves = first.trials[member].curves
    second.advance(9, STEPS)
    second.finish()
    assert list(map(curves, second.trials)) == list(map(curves, straight.trials))


def test_measuring_never_changes_training(tmp_path):
    def careless(model, data):
        model.train()(data[0] + torch.randn_like(data[0]))
        model[0].weight.zero_()
        model.eval()
        return {}

    quiet, measured = (
        trained(file(model=modules.dropping, evaluate=evaluate), VARIED, tmp_path)
        for evaluate in (None, careless)
    )
    torch.testing.assert_close(
        *(made.members[0].module.state_dict() for made in (quiet, measured)), rtol=0, atol=0
    )


def test_bf16_is_near_float32_and_not_the_same(tmp_path):
    low, high = (
        trained(file(), [{"train.precision": p, "seed": seed} for seed in (0, 1)], tmp_path).trials[0]
        for p in ("bf16", "float32")
    )
    assert not low.warnings
    assert values(low) == pytest.approx(values(high), rel=0.05) and values(low) != values(high)


def test_a_property_of_the_config_reads_each_members_own_fields(tmp_path):
    class Config(modules.Config):
        halved: Annotated[int, sweeper.nn.Varies] = 0

        @property
        def scale(self):
            return 0.5**self.halved

    module = file(
        Config=Config, loss=lambda model, batch, config, step: model(batch["x"]).sum() * config.scale
    )
    made = trained(module, [{}, {"halved": 2}], tmp_path)
    assert not made.trials[0].warnings
    follows_its_plain_loop(module, made)


def test_a_module_that_assigns_to_its_weights_data_goes_on_training(tmp_path):
    def loss(model, batch, config, step):
        model[1].weight.data = model[1].weight.data.clamp(-0.2, 0.2)
        return modules.loss(model, batch, config, step)

    follows_its_plain_loop(module := file(loss=loss), trained(module, VARIED, tmp_path))
