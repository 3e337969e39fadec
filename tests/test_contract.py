"""What the engine promises of every way to train: the built-in trainables, a function, a module and a script."""

import pytest

import sweeper
from sweeper.worker.recording import RecordedTrial
from sweeper.worker.runner import JobRunner
from tests.support import ROOT, TINY_REGRESSION, Project
from tests.trainables.language.tiny import save_checkpoint, save_treebank

FUNCTION = """
import random

def train(config, trial):
    start, _ = trial.restore() or (0, None)
    for step in range(start + 1, 13):
        trial.report({"train_loss": random.Random(f"{config['seed']} {step}").random()}, step)
        trial.checkpoint(None, step)
"""
SCRIPT = """
import random, sys
import sweeper

for step in range(1, 13):
    sweeper.report(train_loss=random.Random(f"{sys.argv} {step}").random(), step=step)
"""
TRAIN = {"steps": 12, "batch": 4, "eval_every": 6, "log_every": 1}
SMALL = {
    "model": {"layers": 1, "heads": 1, "width": 8, "dropout": 0.1},
    "train": TRAIN | {"test_sequences": 16},
}
WAYS = {
    "function": {"trainable": "function.py"},
    "script": {"command": "python script.py"},
    "module": {"trainable": str(ROOT / "sweeper" / "starter" / "sine.py"), "config": {"train": TRAIN}},
    "regression": {"trainable": "trainables.regression", "config": TINY_REGRESSION | SMALL},
    "word_selection": {"trainable": "trainables.word_selection", "config": SMALL | {"task.words": 9}},
    "sst_icl": {
        "trainable": "trainables.sst_icl",
        "config": SMALL | {"task": {"trees": "trees", "tokenizer": "./lm", "longest": 4, "vocabulary": 9}},
    },
    "hidden_factor": {
        "trainable": "trainables.hidden_factor",
        "config": SMALL
        | {
            "task.pairs": 4,
            "probe": {"images": 32, "sequences": 16},
            "tokenizer": {"images": "rendered", "network": "mlp", "steps": 2, "batch": 4},
        },
    },
}


@pytest.fixture(scope="module", params=WAYS)
def way(request, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp(request.param))
    project.write("function.py", FUNCTION), project.write("script.py", SCRIPT)
    if request.param == "sst_icl":
        save_checkpoint(project.folder / "lm", 0), save_treebank(project.folder / "trees")
    project.file = project.write("s.yaml", repr(WAYS[request.param] | {"sweep": {"seed": [0, 1]}}))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(project.folder)
        project.first = project.train(project.file, "resources.slots=1")
        project.curves = curves("s")
        yield project


def curves(name):
    rows = sweeper.results(name, curves=True).query("metric == 'train_loss'")
    return {seed: list(own.value) for seed, own in rows.groupby("seed")}


def forget(project):
    """Remove the points' trials and every checkpoint, and leave the needs."""
    for pattern in (
        "checkpoints/*/*",
        *(f"trials/{point.trial}.json" for point in project.first.plan.points),
    ):
        for path in (project.folder / "sweeps").glob(pattern):
            path.unlink()


def test_each_seed_is_a_trial_of_its_own_that_trains_once(way):
    assert [len(own) for own in way.curves.values()] == [12, 12] and way.curves[0] != way.curves[1]
    assert len(way.plan(way.file, "name=other", "seed=[1, 2]").members) == 1


def test_a_member_alone_is_as_it_is_among_others(way):
    forget(way)
    way.train(way.file, "resources.stack=1")
    assert curves("s") == {seed: pytest.approx(own, rel=1e-4) for seed, own in way.curves.items()}


def test_an_interrupted_run_ends_bit_for_bit_as_an_undisturbed_one(way, monkeypatch):
    forget(way)
    report, begin, runners = RecordedTrial.report, JobRunner.__init__, []

    def interrupting(trial, metrics, step=None):
        if step == 5 and len(runners) == 1:
            runners[0].stopping.set()
        report(trial, metrics, step)

    # The pieces are then of 1 and 4 steps on any machine. One that ran on to the end would leave nothing to resume.
    monkeypatch.setattr("sweeper.worker.stack_loop.PIECE_SECONDS", 1e6)
    monkeypatch.setattr(RecordedTrial, "report", interrupting)
    monkeypatch.setattr(JobRunner, "__init__", lambda self, job: runners.append(self) or begin(self, job))
    stacks = way.train(way.file, "resources.slots=1").placement.stacks
    assert len(runners) > len(stacks) and curves("s") == way.curves


def test_a_stopped_trial_has_the_first_part_of_its_curves(way):
    forget(way)
    way.train(way.file, "name=short", "stop.steps=4", "resources.slots=1")
    assert set(sweeper.results("short").status) == {"stopped"}
    assert curves("short") == {seed: own[:4] for seed, own in way.curves.items()}


def test_mlflow_and_the_report_show_it(way):
    way.train(way.file, "resources.slots=1")
    assert "train_loss" in sweeper.report("s").read_text()
    client = way.mlflow()
    runs = client.search_runs([client.get_experiment_by_name("s").experiment_id])
    shown = {
        run.data.tags["sweeper.trial"]: client.get_metric_history(run.info.run_id, "train_loss")
        for run in runs
    }
    for point in way.first.plan.points:
        points = sorted((metric.step, metric.value) for metric in shown[point.trial])
        assert [value for _, value in points] == way.curves[point.params["seed"]]
