"""Searches, through the real dispatcher and store."""

import math
from statistics import median

import numpy as np
import optuna
import pytest
from scipy import stats

import sweeper
from benchmarks import search as benchmark
from sweeper import InputError

BOWL = """
def train(config, trial):
    with open("calls.log", "a") as log:
        print(trial.id, file=log)
    loss = (config["x"] - 1) ** 2 + 0.01 * config.get("y", 0) + config.get("seed", 0)
    trial.report({"loss": loss, "cost": -config["x"]})
"""


@pytest.fixture
def bowl(project):
    project.write("bowl.py", BOWL)
    return lambda body: project.write("s.yaml", f"trainable: bowl.py\n{body}")


def calls(project):
    return (project.folder / "calls.log").read_text().split()


def params(file, *overrides):
    return [point["params"] for point in sweeper.plan(file, set=overrides)["points"]]


@pytest.mark.parametrize(
    ("written", "law"),
    [
        ("{uniform: [-2, 3]}", stats.uniform(-2, 5)),
        ("{log_uniform: [1e-5, 1e-1]}", stats.loguniform(1e-5, 1e-1)),
        ("{normal: [3, 2]}", stats.norm(3, 2)),
        ("{log_normal: [1, 0.5]}", stats.lognorm(0.5, scale=math.e)),
        ("{beta: [2, 5]}", stats.beta(2, 5)),
    ],
)
def test_random_draws_follow_their_law(bowl, written, law):
    drawn = params(bowl(f"sweep: {{x: {written}}}\nsearch: {{method: random, trials: 300}}"))
    assert stats.kstest([point["x"] for point in drawn], law.cdf).pvalue > 0.001


def test_sobol_has_one_point_in_each_sixteenth_of_each_axis(bowl):
    space = bowl("sweep: {x: {uniform: [0, 1]}, y: {uniform: [0, 1]}}\nsearch: {method: sobol, trials: 16}")
    for axis in "xy":
        assert sorted(int(16 * point[axis]) for point in params(space)) == list(range(16))


def test_arms_are_conditional_and_seeds_are_repeats(bowl):
    space = bowl("""
sweep:
  kind: {arms: {near: {x: {uniform: [0, 2]}}, far: {x: {int: [10, 99]}, y: [1, 2]}}}
  seed: [0, 1, 2]
search: {method: random, trials: 30}""")
    drawn = params(space)
    assert [point["seed"] for point in drawn] == [0, 1, 2] * 30
    assert all(("y" in p) == (p["kind"] == "far") == (p["x"] >= 10) for p in drawn)
    assert {point["kind"] for point in drawn} == {"near", "far"}


def test_a_small_space_is_exhausted_with_no_point_twice(project, bowl):
    project.train(
        bowl("sweep: {x: {int: [0, 5]}, y: [0, 1]}\nsearch: {method: tpe, trials: 50, metric: loss}")
    )
    assert len(calls(project)) == len(set(calls(project))) == len(sweeper.results("s")) == 12


@pytest.mark.parametrize("method", ["random", "sobol", "tpe", "cmaes"])
def test_a_search_in_pieces_is_the_search_in_one_go(project, bowl, method, monkeypatch):
    space = bowl(
        "sweep: {x: {uniform: [-5, 5]}, y: {uniform: [0, 1]}}\n"
        f"search: {{method: {method}, metric: loss, batch: 6}}"
    )
    for trials in (12, 24, 6, 30):
        project.train(space, f"search.trials={trials}")
        assert len(sweeper.results("s")) == trials
    pieces = list(sweeper.results("s").trial)
    assert sorted(calls(project)) == sorted(set(pieces))
    (project.folder / "sweeps").rename(project.folder / "earlier")
    project.train(space, "search.trials=30")
    assert list(sweeper.results("s").trial) == pieces


@pytest.mark.parametrize("method", ["tpe", "cmaes"])
def test_a_sampler_that_learns_closes_in_by_the_mean_over_seeds(project, bowl, method):
    space = bowl(f"""
sweep: {{x: {{uniform: [-20, 20]}}, y: {{uniform: [0, 1]}}, seed: [0, 1]}}
search: {{method: {method}, metric: loss, trials: 60}}""")
    project.train(space)
    near = (sweeper.results("s").query("seed == 0").x[30:] - 1).abs() < 10  # at random, half are
    assert stats.binomtest(int(near.sum()), len(near), alternative="greater").pvalue < 0.001


def test_a_target_ends_the_search_and_a_rerun_trains_nothing(project, bowl):
    space = bowl("sweep: {x: [5, 4, 1, 2, 3]}\nsearch: {metric: loss, target: 0.5}")
    for _ in range(2):
        project.train(space)
        assert list(sweeper.results("s").x) == [5, 4, 1]
        assert len(calls(project)) == 3
    assert "is finished" in sweeper.status("s")


def test_a_mistyped_metric_ends_a_search_after_one_batch(project, bowl):
    space = bowl("sweep: {x: {uniform: [0, 1]}}\nsearch: {method: tpe, trials: 99, metric: los, goal: min}")
    with pytest.raises(InputError, match=r"s.yaml:3: search.metric names los.*Did you mean loss"):
        project.train(space)
    assert len(calls(project)) == 10


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("sweep: {x: {uniform: [0, 1]}}", "x is sampled, but a grid"),
        ("sweep: {x: {log_uniform: [0, 1]}}", "the real bounds, above 0"),
        ("sweep: {x: {uniform: [0, 1]}}\nsearch: {method: tpe, trials: 3}", "needs search.metric"),
        ("sweep: {x: {uniform: [0, 1]}}\nsearch: {method: random}", "needs search.trials"),
        ("sweep: {x: [1]}\nsearch: {metric: reward}", "needs a `goal`"),
        ("sweep: {x: [1]}\nsearch: {metric: brier_score}", "needs a `goal`"),
        ("sweep: {x: [1]}\nsearch: {metric: neg_log_loss}", "needs a `goal`"),
        ("sweep: {x: [1]}\nsearch: {metric: steps_per_second}", "needs a `goal`"),
        ("sweep: {x: [1]}\nstop: {target: 1}", "needs a metric"),
    ],
)
def test_mistakes_are_named(bowl, body, message):
    with pytest.raises(InputError, match=rf"s.yaml:\d: .*{message}"):
        sweeper.plan(bowl(body))


def test_the_report_has_the_front_the_progress_and_the_importances(project, bowl):
    space = bowl("""
sweep: {x: {uniform: [-3, 3]}, y: {uniform: [0, 1]}}
search: {method: tpe, trials: 40, metric: [loss, cost], goal: min}""")
    with project.train(space).plan.store.lease("s"):
        page = sweeper.report("s")
    frame = sweeper.results("s")
    beaten = [((frame.loss < row.loss) & (frame.cost < row.cost)).any() for row in frame.itertuples()]
    (front,), (importance,) = (
        list(page.parent.glob(f"figures/*{name}.csv")) for name in ("front", "importance-loss")
    )
    assert [line.endswith("False") for line in front.read_text().splitlines()[1:]] == beaten
    assert importance.read_text().splitlines()[1].startswith("x,0.")
    assert "Best points" in page.read_text()


def test_our_tpe_does_as_well_as_optunas_own():
    """`python -m benchmarks search` has more functions and seeds."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    ours, theirs, chance = (
        [way("sphere", seed, 60, 5) for seed in range(8)]
        for way in (benchmark.ours, benchmark.theirs, benchmark.chance)
    )
    assert stats.mannwhitneyu(ours, theirs, alternative="greater").pvalue > 0.01
    assert median(ours) < np.quantile(chance, 0.25)
