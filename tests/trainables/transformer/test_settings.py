"""Schedules, separate seeds and choices of steps, on the transformer."""

import json

import pytest
import torch
from safetensors.torch import load_file

import sweeper
from sweeper.store import codec
from tests.support import TINY_REGRESSION, curves, make_stack
from trainables import hidden_factor, regression, word_selection
from trainables.streams import Stream


def space(project, name, settings):
    config = sweeper.Config.nest(settings, TINY_REGRESSION)
    return project.write(f"{name}.yaml", f"trainable: trainables.regression\nconfig: {json.dumps(config)}")


@pytest.mark.parametrize(
    ("settings", "shared"),
    [
        ({"train.schedule": "cosine", "train.warmup": 4}, 4),
        ({"train.schedule": "linear"}, 0),
        ({"train.warmup": 4}, 10),
        ({"train.eval_every": {"log": 4}}, 0),
    ],
)
def test_a_lengthened_run_equals_a_fresh_one(project, settings, shared):
    file = space(project, "longer", settings)
    project.train(file, "train.steps=10")
    assert project.train(file, "train.steps=16").steps == 16 - shared
    fresh = make_stack(regression, [settings | {"train.steps": 16}], project.folder, TINY_REGRESSION)
    fresh.advance(0, 16)
    fresh.finish()
    stored = sweeper.results("longer", curves=True)
    for name in ("train_loss", "test_loss"):
        own = stored[stored.metric == name]
        assert list(zip(own.step, own.value, strict=True)) == curves(fresh.trials[0])[name]


def test_a_fixed_mappings_warm_up_is_shared_between_lengths_only_while_the_rate_is():
    def route(steps):
        train = {"steps": steps, "schedule": "cosine", "warmup": 10}
        return hidden_factor.Stack.prefixes(hidden_factor.Config(train=train, task={"fixed_steps": 30}))

    short, long = route(50), route(80)
    assert [prefix.until for prefix in long] == [10, 30, 80]
    assert [a.config == b.config for a, b in zip(short, long, strict=True)] == [True, False, False]


def test_evaluations_fall_on_the_chosen_steps(tmp_path):
    settings = {"train": {"steps": 27, "eval_every": {"log": 4, "every": 20, "at": [5, 99]}}}
    stack = make_stack(regression, [settings], tmp_path, TINY_REGRESSION)
    stack.advance(0, 5)
    stack.advance(5, 27)
    assert list(stack.trials[0].curves["test_loss"].steps) == [0, 1, 3, 5, 9, 20, 27]


def test_each_seed_keys_its_own_draws_and_no_others(tmp_path):
    draws = ["init", "batches", "pool", "eval"]
    settings = [{"seed": 0}, {"seed": 1}, *({f"seeds.{draw}": 1} for draw in draws)]
    stack = make_stack(regression, settings, tmp_path, TINY_REGRESSION)
    drawn = [
        stack.model.flat,
        stack.batch(torch.tensor(3))[0][:, :, ::2],
        stack.pools.draw(Stream("any", [0] * len(settings)), 0, 8, training=True),
        stack.tests["new"].tokens,
    ]
    for i, table in enumerate(drawn):
        assert not torch.equal(table[0], table[1])
        assert all(torch.equal(table[2 + j], table[int(i == j)]) for j in range(len(draws)))


def test_a_seed_that_changes_nothing_is_null():
    assert regression.Config(seed=3, seeds={"init": 3}) == regression.Config(seed=3)
    assert word_selection.Config(seeds={"pool": 3}) == word_selection.Config()


def test_only_matrices_decay_if_so_asked(tmp_path):
    settings = [{"train.weight_decay": 0}, {"train.weight_decay": 1, "train.decay": "matrices"}]
    stack = make_stack(regression, settings, tmp_path, TINY_REGRESSION)
    stack.train_step()
    plain, decayed = map(stack.layout.named_views, stack.model.flat)
    moved = {name.rpartition(".")[2] for name in plain if not torch.equal(plain[name], decayed[name])}
    assert moved == {"weight", "positions"}


def test_exported_weights_are_a_shorter_runs_and_take_the_disk_foretold(tmp_path):
    long, short = (make_stack(regression, [{"train.steps": n}], tmp_path, TINY_REGRESSION) for n in (50, 3))
    for stack in (long, short):
        stack.advance(0, 3)
    long.export(0, tmp_path)
    short.finish()
    files = [folder / "weights.safetensors" for folder in (tmp_path, short.trials[0].outputs)]
    torch.testing.assert_close(*map(load_file, files), rtol=0, atol=0)
    taken = files[0].stat().st_size, len(codec.encode_state(long.state(0)))
    assert long.disk(long.config) == pytest.approx(taken, rel=0.15)


def test_a_donors_step_goes_to_its_need():
    assert regression.needs(regression.Config(transfer={"depth": 1, "donor_step": 7}))["donor"].step == 7
