import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge

import sweeper
from tests.support import TINY_REGRESSION, curves, make_stack
from trainables import regression
from trainables.regression import data


def test_a_batch_holds_distinct_unit_tasks_of_its_own_nested_pool(tmp_path):
    settings = [{"task.pool": 8}, {"task.pool": 32}]
    stack = make_stack(regression, settings, tmp_path, TINY_REGRESSION | {"train.precision": "float64"})
    tokens, y = stack.batch(torch.tensor(3))
    assert torch.equal(tokens[:, :, 1::2, 0], y[..., :-1]) and not tokens[:, :, 1::2, 1:].any()
    tasks = torch.linalg.lstsq(tokens[:, :, ::2], y[..., None]).solution[..., 0]
    distance, picks = torch.cdist(tasks, stack.pools[1].expand(2, -1, -1)).min(-1)
    assert distance.max() < 1e-6
    assert sorted(picks[0].tolist()) == list(range(8))
    assert len(set(picks[1].tolist())) == 8 and picks[1].max() >= 8
    torch.testing.assert_close(tasks.norm(dim=-1), torch.ones(2, 8, dtype=torch.float64))


def test_predicting_zero_costs_one_plus_the_noises_variance(tmp_path):
    stack = make_stack(regression, [{"task.noise": 0.5, "train.batch": 1024, "task.pool": 1024}], tmp_path)
    assert stack.batch(torch.tensor(0))[1].square().mean() == pytest.approx(1.25, abs=0.03)
    assert regression.plateau(stack.config).below == 1.15


@pytest.mark.parametrize("penalty", [0, 0.75])
def test_the_references_are_numpys_least_squares_and_scikit_learns_ridge(penalty):
    random = np.random.default_rng(0)
    x, y = random.normal(size=(9, 3)), random.normal(size=9)
    errors = data.ridge_errors(torch.tensor(x), torch.tensor(y), penalty)
    assert errors[0] == pytest.approx(y[0])
    for k in range(1, 9):
        w = (
            Ridge(penalty, fit_intercept=False).fit(x[:k], y[:k]).coef_
            if penalty
            else np.linalg.lstsq(x[:k], y[:k])[0]
        )
        assert errors[k] == pytest.approx(y[k] - x[k] @ w, abs=1e-4)


def test_the_curves_by_position_agree_with_the_test_loss_and_with_theory(tmp_path):
    stack = make_stack(
        regression,
        [{"train.test_sequences": 4096, "train.steps": 1, "train.batch": 32}],
        tmp_path,
        TINY_REGRESSION,
    )
    stack.advance(0, 1)
    stack.finish()
    found = curves(stack.trials[0])
    assert found["loss_by_position"][-1] == (8, pytest.approx(found["test_loss"][-1][1], rel=1e-5))
    # Without noise, each example reveals one of the task's three dimensions.
    least_squares = [value for _, value in found["least_squares_by_position"]]
    assert least_squares == pytest.approx([1, 2 / 3, 1 / 3, 0, 0, 0, 0, 0], abs=0.06)


def test_a_continued_trial_is_bit_for_bit_one_trained_straight_through(project, monkeypatch):
    space = project.write("s.yaml", f"trainable: trainables.regression\nconfig: {TINY_REGRESSION}")
    project.train(space, "train.steps=33")
    assert project.train(space).steps == 17
    continued = sweeper.results("s", curves=True)
    project.folder /= "elsewhere"
    monkeypatch.setenv("SWEEPER_STORE", str(project.folder / "sweeps"))
    assert project.train(space).steps == 50
    assert continued.equals(sweeper.results("s", curves=True))
