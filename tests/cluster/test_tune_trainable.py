"""`sweeper.tune_trainable` in a user's own Tune experiments, on real Ray."""

import json
import subprocess
import sys

import pytest

import sweeper
from tests.support import COUNTER, TINY_REGRESSION, Project, counted_steps

REGRESSION = TINY_REGRESSION | {"train.steps": 60, "train.eval_every": 10, "train.precision": "float64"}
DESCENT = """
def train(config, trial):
    start, x = trial.restore() or (0, 1.0)
    for step in range(start + 1, 9):
        x -= config["lr"] * x
        trial.report({"loss": x}, step)
        trial.report({"began_at": start}, step)
        trial.checkpoint(x, step)
    (trial.outputs / "x").write_text(str(x))
"""
EARLY = """
def train(config, trial):
    for step in range(1, 6):
        (trial.outputs / "weights").write_text(str(step))
        trial.checkpoint(step, step)
        trial.report({"loss": abs(step - 3)}, step)
"""
PROGRAM = """
import json, sys
from pathlib import Path
import sweeper
from sweeper.cluster import session
from sweeper.planning.slots import Slots

REGRESSION = json.loads(sys.argv[1])

def fit(trainable, space, scheduler=None, **options):
    history = {}

    class Listener(tune.Callback):
        def on_trial_result(self, iteration, trials, trial, result, **_):
            numbers = {name: value for name, value in result.items() if isinstance(value, int | float)}
            history.setdefault(trial.trial_id, []).append(numbers | result["config"])

    config = tune.TuneConfig(scheduler=scheduler, **options)
    run = tune.RunConfig(storage_path=str(Path("tune").resolve()), verbose=0, callbacks=[Listener()])
    grid = tune.Tuner(trainable, param_space=space, tune_config=config, run_config=run).fit()
    files = [sorted(path.name for path in Path(r.checkpoint.path, "outputs").iterdir()) for r in grid if r.checkpoint]
    return {"history": [history[id] for id in sorted(history)], "files": files, "errors": list(map(str, grid.errors))}

def pbt(metric, name, good):
    return PopulationBasedTraining(
        "training_iteration", metric, "min", perturbation_interval=2, quantile_fraction=0.5, synch=True,
        custom_explore_fn=lambda config: config | {name: good}, log_config=False,
    )

with session.private(Slots(count=2, cpu=1, gpu=0, hardware="CPU", stack=None)):
    from ray import tune
    from ray.tune.schedulers import ASHAScheduler, PopulationBasedTraining

    regression = sweeper.tune_trainable("trainables.regression", REGRESSION)
    descent = sweeper.tune_trainable("descent.py")
    rates = {"train.lr": tune.grid_search([1e-2, 1e-7])}
    asha = ASHAScheduler("step", "test_loss", "min", max_t=1000, grace_period=20, reduction_factor=2)
    answers = {
        "asha": fit(regression, rates, asha, max_concurrent_trials=1, reuse_actors=True),
        "pbt": fit(regression, rates, pbt("test_loss", "train.lr", 1e-2), reuse_actors=True),
        "function": fit(descent, {"lr": tune.grid_search([0.5, 0])}, pbt("loss", "lr", 0.5), reuse_actors=True),
        "need": fit(sweeper.tune_trainable("counter.py", {"parent": 3}), {"rate": tune.grid_search([1, 2])}),
        "mistake": fit(regression, {"train.learning_rate": 1}),
    }
    early = sweeper.tune_trainable("early.py")
    Path("early.py").write_text("an edit that must not be read")
    run = tune.RunConfig(storage_path=str(Path("tune").resolve()), verbose=0)
    best = tune.Tuner(early, run_config=run).fit()[0].get_best_checkpoint("loss", "min")
    answers["best"] = Path(best.path, "outputs", "weights").read_text()
Path("answers.json").write_text(json.dumps(answers))
"""


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("tuned"))
    project.write("descent.py", DESCENT)
    project.write("counter.py", COUNTER)
    project.write("early.py", EARLY)
    command = [sys.executable, "-c", PROGRAM, json.dumps(REGRESSION)]
    done = subprocess.run(command, cwd=project.folder, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr
    return project, json.loads((project.folder / "answers.json").read_text())


@pytest.fixture
def swept_losses(project):
    """The test loss at each evaluation after the first, as a sweep trains the good rate."""
    space = {
        "trainable": "trainables.regression",
        "config": sweeper.Config.nest(REGRESSION | {"train.lr": 1e-2}),
    }
    project.train(project.write("s.yaml", json.dumps(space)))
    return list(sweeper.results("s", curves=True).query("metric == 'test_loss' and step > 0").value)


def column(results, name):
    return [result[name] for result in results]


def test_asha_stops_the_bad_rate_and_the_good_one_has_a_sweeps_curve(tuned, swept_losses):
    answer = tuned[1]["asha"]
    good, bad = answer["history"]
    assert column(good, "test_loss") == swept_losses and column(bad, "step") == [10, 20]
    assert not answer["errors"] and all(answer["files"])


def test_pbt_gives_the_bad_trial_the_good_ones_weights_and_optimizer(tuned, swept_losses):
    """With the same rate too, it is then the very same training."""
    good, bad = tuned[1]["pbt"]["history"]
    assert column(bad, "train.lr") == [1e-7] * 2 + [1e-2] * 4
    assert column(good, "test_loss") == swept_losses
    assert column(bad, "test_loss")[2:] == swept_losses[2:] and bad[1]["test_loss"] != swept_losses[1]


def test_pbt_moves_a_functions_checkpoint_and_its_outputs_end_in_the_last(tuned):
    answer = tuned[1]["function"]
    bad = answer["history"][1]
    assert {result["step"]: result["loss"] for result in bad} == {1: 1, 2: 1} | {
        n: 0.5**n for n in range(3, 9)
    }
    assert bad[2]["began_at"] == 2 and answer["files"] == [["x"], ["x"]] and not answer["errors"]


def test_a_checkpoint_goes_with_its_own_steps_metrics_and_the_code_is_as_it_was_given(tuned):
    assert tuned[1]["best"] == "3"


def test_a_need_trains_once_for_all_of_tunes_trials(tuned):
    project, answers = tuned
    assert [results[-1]["loss"] for results in answers["need"]["history"]] == [40, 50]
    assert len(counted_steps(project)) == 3 * 10


def test_a_mistyped_field_is_named(tuned):
    assert "unknown field train.learning_rate" in tuned[1]["mistake"]["errors"][0]
