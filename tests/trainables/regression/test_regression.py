import numpy as np
import pytest
import torch
from scipy import special, stats
from sklearn.linear_model import Ridge

import sweeper
from tests.support import TINY_REGRESSION, curves, make_stack, values
from tests.trainables.transformer.reference import Reference
from trainables import regression
from trainables.regression import references

DOUBLE = TINY_REGRESSION | {"train.precision": "float64"}


def tasks_of(stack, step):
    """The tasks (K, B, dim) of a batch without noise, solved for from its examples."""
    tokens, y = stack.batch(torch.tensor(step))
    return torch.linalg.lstsq(tokens[:, :, ::2], y[..., None]).solution[..., 0]


def pool_of(stack, member):
    return stack.pools.tasks_at(torch.arange(stack.configs[member].task.pool)[None])[member]


def test_a_batch_holds_distinct_unit_tasks_of_its_own_nested_pool(tmp_path):
    settings = [{"task.pool": 8}, {"task.pool": 32}]
    stack = make_stack(regression, settings, tmp_path, DOUBLE)
    tokens, y = stack.batch(torch.tensor(3))
    assert torch.equal(tokens[:, :, 1::2, 0], y[..., :-1]) and not tokens[:, :, 1::2, 1:].any()
    tasks = tasks_of(stack, 3)
    distance, picks = torch.cdist(tasks, pool_of(stack, 1).expand(2, -1, -1)).min(-1)
    assert distance.max() < 1e-6
    assert sorted(picks[0].tolist()) == list(range(8))
    assert len(set(picks[1].tolist())) == 8 and picks[1].max() >= 8
    torch.testing.assert_close(tasks.norm(dim=-1), torch.ones(2, 8, dtype=torch.float64))


def test_with_replacement_every_task_of_a_nested_pool_is_as_likely(tmp_path):
    base = DOUBLE | {"task.replacement": True, "train.batch": 700}
    stack = make_stack(regression, [{"task.pool": 1}, {"task.pool": 7}], tmp_path, base)
    distance, picks = torch.cdist(tasks_of(stack, 0), pool_of(stack, 1).expand(2, -1, -1)).min(-1)
    assert distance.max() < 1e-6 and not picks[0].any()
    assert stats.chisquare(picks[1].bincount(minlength=7).numpy()).pvalue > 0.001


@pytest.mark.parametrize("pool", ["all", 2**32])
def test_a_vast_gaussian_pool_gives_standard_normal_tasks_that_do_not_repeat(tmp_path, pool):
    settings = {"task": {"pool": pool, "prior": "gaussian", "replacement": True}, "train.batch": 300}
    stack = make_stack(regression, [settings], tmp_path, DOUBLE)
    tasks = torch.cat([tasks_of(stack, step)[0] for step in range(2)])
    assert torch.pdist(tasks).min() > 1e-4
    assert stats.kstest(tasks.flatten(), "norm").pvalue > 0.001


def test_a_members_tasks_and_references_are_the_same_alone_and_among_other_pools(tmp_path):
    settings = [
        {"task.pool": 9},
        {"task": {"pool": 2, "replacement": True, "noise": 0.3}, "seed": 1},
        {"task": {"pool": "all", "prior": "gaussian", "noise": 0.5}},
    ]
    base = DOUBLE | {"task.references": True}
    together = make_stack(regression, settings, tmp_path, base)
    assert all(together.shape(config) == together.shape(together.config) for config in together.configs)
    together.advance(0, 7)
    for own, trial in zip(settings, together.trials, strict=True):
        alone = make_stack(regression, [own], tmp_path, base)
        alone.advance(0, 7)
        assert values(alone.trials[0]) == pytest.approx(values(trial), rel=1e-9)


@pytest.mark.parametrize(
    ("pool", "rule"), [(4, "less than train.batch"), (2**21, "can shuffle"), (2**33, "Try all")]
)
def test_a_pool_that_can_not_be_drawn_from_is_refused(pool, rule):
    with pytest.raises(ValueError, match=rule):
        regression.Config(task={"pool": pool})


@pytest.mark.parametrize(("prior", "cost", "threshold"), [("sphere", 1.25, 1.15), ("gaussian", 10.25, 9.25)])
def test_predicting_zero_costs_the_signals_and_the_noises_variance(tmp_path, prior, cost, threshold):
    task = {"noise": 0.5, "prior": prior, "pool": 1024}
    stack = make_stack(regression, [{"task": task, "train": {"batch": 1024, "test_sequences": 1}}], tmp_path)
    assert stack.batch(torch.tensor(0))[1].square().mean() == pytest.approx(cost, rel=0.04)
    assert regression.plateau(stack.config).below == threshold


@pytest.mark.parametrize("prior", ["sphere", "gaussian"])
def test_ridges_penalty_is_better_than_half_or_twice_as_much(tmp_path, prior):
    settings = {"task": {"prior": prior, "noise": 1}, "train.test_sequences": 4096}
    stack = make_stack(regression, [settings], tmp_path, TINY_REGRESSION)
    x, y, _ = stack.tests["new"]
    losses = [
        (references.ridge(x, y, n * stack.config.task.penalty) - y).square().mean() for n in (1, 0.5, 2)
    ]
    assert losses[0] < min(losses[1:])


def bayes(x, y, pool, noise):
    """Bayes' rule, a position at a time."""
    fits = stats.norm.logpdf(y[:, None], x @ pool.T, noise)
    return np.array([x[n] @ (special.softmax(fits[:n].sum(0)) @ pool) for n in range(len(y))])


def test_every_comparison_is_that_of_the_plain_model_with_scikit_learns_ridge_and_bayes_rule(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(regression.experiment, "CHUNK", 100)  # so that the pool comes in several pieces
    task = {"pool": 11, "prior": "gaussian", "noise": 0.5, "references": True}
    stack = make_stack(regression, [{"task": task, "train.test_sequences": 4}], tmp_path, DOUBLE)
    stack.advance(0, 1)
    found = {name: curve.values[0] for name, curve in stack.trials[0].curves.items()}
    model = Reference(
        stack.config.model, stack.layout.named_views(stack.layout.initial(stack.config.model, 0, 0))
    )
    pool = pool_of(stack, 0).numpy()
    for name, test in stack.tests.items():
        xs, ys = test.x[0].numpy(), test.y[0].numpy()
        guesses = model(test.tokens[0])[:, ::2, 0].detach().numpy()
        theirs = {"ridge": [], "posterior": []}
        for x, y in zip(xs, ys, strict=True):
            fits = (Ridge(0.25, fit_intercept=False).fit(x[:n], y[:n]) for n in range(1, 8))
            theirs["ridge"].append([0, *(fit.coef_ @ x[n] for n, fit in enumerate(fits, 1))])
            theirs["posterior"].append(bayes(x, y, pool, 0.5))
        assert found[f"{name}_loss"] == pytest.approx(np.mean((guesses - ys) ** 2))
        for reference, best in theirs.items():
            assert found[f"{name}_{reference}_loss"] == pytest.approx(np.mean((best - ys) ** 2))
            assert found[f"{name}_{reference}_distance"] == pytest.approx(np.mean((best - guesses) ** 2))


def test_each_reference_is_best_on_its_own_tasks_and_a_large_pools_posterior_tends_to_ridge(tmp_path):
    task = {"dim": 2, "prior": "gaussian", "noise": 1, "replacement": True, "references": True}
    base = DOUBLE | {"task": task | {"pairs": 4}, "train": {"test_sequences": 256}}
    found = make_stack(regression, [{"task.pool": n} for n in (2, 4096, "all")], tmp_path, base).measure(
        0, False
    )
    assert found["pool_posterior_loss"][0] < found["pool_ridge_loss"][0]
    assert found["new_posterior_loss"][0] > found["new_ridge_loss"][0]
    assert found["new_posterior_loss"][1].item() == pytest.approx(found["new_ridge_loss"][1].item(), rel=0.01)
    assert found["new_posterior_loss"][2] == found["new_ridge_loss"][2]


def test_without_noise_one_example_tells_the_posterior_its_task():
    pool, x = torch.randn(2, 6, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    guesses = references.posterior_mean(x, x @ pool[4], pool.split(2), 0)
    torch.testing.assert_close(guesses, torch.cat([x[:1] @ pool.mean(0), x[1:] @ pool[4]]))


def test_a_posterior_that_can_not_be_had_is_left_out_with_a_warning(tmp_path):
    stack = make_stack(regression, [{"task": {"pool": "all", "references": True}}], tmp_path, DOUBLE)
    found = stack.measure(0, False)
    assert "new_ridge_distance" in found and "new_posterior_distance" not in found
    assert "only ridge" in stack.trials[0].warnings[0]


@pytest.mark.parametrize("penalty", [0, 0.75])
def test_the_references_are_numpys_least_squares_and_scikit_learns_ridge(penalty):
    random = np.random.default_rng(0)
    x, y = random.normal(size=(9, 3)), random.normal(size=9)
    errors = y - references.ridge(torch.tensor(x), torch.tensor(y), penalty).numpy()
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
