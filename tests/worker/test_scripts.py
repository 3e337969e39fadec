"""Unchanged scripts, as real child processes."""

import json
import shutil
import sys
import time

import psutil
import pytest

import sweeper
from sweeper import InputError
from sweeper.worker.runner import JobRunner
from tests.support import ROOT

ARGUMENTS = """
import json, sys
import sweeper
import helper

print(json.dumps(sys.argv[1:]))
sweeper.report({"loss": helper.VALUE + len(open("data.txt").read())})
"""


@pytest.fixture
def script(project):
    project.write("my code/train.py", ARGUMENTS)
    project.write("my code/helper.py", "VALUE = 10")
    project.write("my code/data.txt", "abc")
    return project.write("my code/s.yaml", "command: python train.py\ninputs: [data.txt]")


def run_after(project, script, change):
    """The results of a sweep whose job runs after `change(plan)`."""
    with project.dispatching(script) as (dispatcher, log):
        change(log.plan)
        dispatcher.tick(1)
        job = dispatcher.outbox.popleft()
        dispatcher.update(job.number, JobRunner(job).run())
    return sweeper.results("s")


def test_values_reach_it_as_text_and_its_output_is_kept_without_secrets(project, script, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "hunter2222")
    project.train(script, "a.b='$(touch x); `y` *'", "c=hunter2222")
    assert list(sweeper.results("s").loss) == [13]
    output = (sweeper.outputs(sweeper.results("s").trial[0], "out") / "output.log").read_text()
    assert json.loads(output) == ["--a.b=$(touch x); `y` *", "--c=***"]
    assert output in sweeper.logs("s")


def test_an_edit_makes_new_trials_and_plan_says_why_and_a_move_does_not(project, script):
    project.train(script)
    moved = (project.folder / "my code").rename(project.folder / "elsewhere") / "s.yaml"
    assert sweeper.plan(moved)["trials"][0]["stored"]
    for name, text in (("helper.py", "VALUE = 11"), ("data.txt", "abcd")):
        project.write(f"elsewhere/{name}", text)
        assert sweeper.plan(moved)["outdated"] == {f"{name} changed": 1}
        project.train(moved)
    assert list(sweeper.results("s").loss) == [15]


def test_it_runs_the_text_that_was_hashed(project, script):
    def edit(plan):
        project.write("my code/train.py", "raise SystemExit(3)")
        project.write("my code/helper.py", "VALUE = 0")

    assert list(run_after(project, script, edit).loss) == [13]


def test_a_module_on_a_path_that_the_script_adds_runs_as_hashed_and_knows_its_own_file(project, script):
    lines = (
        "import sys, sweeper\nsys.path.insert(0, '.')\nimport lib.part\nsweeper.report(loss=lib.part.VALUE)"
    )
    project.write("my code/train.py", lines)
    project.write("my code/lib/part.py", "VALUE = len(open(__file__ + '.txt').read())")
    project.write("my code/lib/part.py.txt", "four")
    edit = lambda plan: project.write("my code/lib/part.py", "VALUE = 0")
    assert list(run_after(project, script, edit).loss) == [4]


def test_an_edit_to_a_file_that_another_program_runs_is_refused(project, script):
    project.write("my code/s.yaml", "command: env python train.py")
    edit = lambda plan: project.write("my code/train.py", "import sweeper; sweeper.report(loss=0)")
    assert "train.py has changed since the sweep was planned" in run_after(project, script, edit).error[0]


def test_a_node_without_the_folder_gets_the_code_and_the_inputs(project, script):
    def remove(plan):
        plan.store.share(*plan.files)
        shutil.rmtree(script.parent)

    assert list(run_after(project, script, remove).loss) == [13]


def test_a_module_that_is_not_in_the_id_is_named(project, script):
    project.write("my code/train.py", "__import__('helper')")
    assert "An edit to helper.py would go unnoticed" in project.train(script).warnings[0]


def test_a_failure_has_its_status_and_its_last_words(project, script):
    project.write("my code/train.py", "print('so far')\nraise KeyError('lr')")
    project.train(script)
    assert list(sweeper.results("s").error) == ["The command exited with status 1. KeyError: 'lr'"]
    assert "so far" in sweeper.logs("s")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("python t.py > log", "needs a shell for >"),
        ("[python, t.py, '${arg}']", "Did you mean args"),
        ("python gone.py", "no file"),
    ],
)
def test_mistakes_are_named_before_anything_runs(project, command, message):
    with pytest.raises(InputError, match=rf"s.yaml:1: command .*{message}"):
        sweeper.run(project.write("s.yaml", f"command: {command}"))


def test_mlflows_calls_are_heard_and_its_runs_stay_out_of_the_users_folder(project):
    project.write(
        "train.py",
        """
        import mlflow

        with mlflow.start_run():
            for value in (5, 4, 3):
                mlflow.log_metric("loss", value)
                mlflow.log_metrics({"accuracy": value / 10}, step=10 * (6 - value))
            with mlflow.start_run(nested=True):
                mlflow.log_metric("loss", 99)
        """,
    )
    project.train(project.write("s.yaml", "command: [python, train.py]"))
    curves = sweeper.results("s", curves=True)[["metric", "step", "value"]].to_numpy().tolist()
    assert curves == [
        ["accuracy", 10, 0.5],
        ["accuracy", 20, 0.4],
        ["accuracy", 30, 0.3],
        ["loss", 0, 5],
        ["loss", 1, 4],
        ["loss", 2, 3],
        ["run-2/loss", 0, 99],
    ]
    assert not (project.folder / "mlflow.db").exists()


WANDB = """
import subprocess, sys, time
import wandb

child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
print(child.pid, file=open("children", "a"), flush=True)
with wandb.init(project="p", config={"lr": 99, "own": 2}) as run:
    wandb.config.lr = 98
    wandb.watch(None)
    for epoch in range(4):
        wandb.log({"train": {"own": wandb.config["own"]}, "picture": wandb.Image([[0]])}, commit=False)
        run.log({"loss": run.config.lr + 1 / (1 + epoch)})
    time.sleep(600 * (wandb.config.lr == 3))
"""


def test_a_wandb_script_runs_unchanged_under_hyperband_and_leaves_no_process(project):
    project.write("train.py", WANDB)
    (project.folder / "wandb").mkdir()  # as W&B leaves behind
    text = "program: train.py\nmethod: grid\nmetric: {name: loss}\nearly_terminate: {type: hyperband, min_iter: 2}"
    project.train(project.write("s.yaml", f"{text}\nparameters: {{lr: {{values: [1, 0, 3]}}}}"))
    frame = sweeper.results("s")
    assert list(frame.status) == ["done", "done", "stopped"]
    assert list(frame.loss) == [1.25, 0.25, 3.5] and set(frame["train.own"]) == {2}
    assert not survivors(map(int, (project.folder / "children").read_text().split()))


def test_a_wandb_file_runs_from_the_current_folder_with_its_settings_files_in_the_id(project):
    script = "import wandb\nc = wandb.init().config\nwandb.define_metric('y', summary='min')\n"
    project.write(
        "t.py", script + "for y in (1, 2):\n    wandb.log({'y': y * c.a + int(open(c.file).read())})"
    )
    text = "program: t.py\nmethod: grid\nparameters: {file: {value: b.yaml}}"
    for a, b in ((1, 10), (2, 10), (2, 20)):
        project.write("config-defaults.yaml", f"a: {{value: {a}}}"), project.write("b.yaml", str(b))
        project.train(project.write("configs/s.yaml", text))
        assert sweeper.results("s")[["y", "y.min"]].to_numpy().tolist() == [[2 * a + b, a + b]]


def survivors(processes):
    deadline, ids = time.monotonic() + 20, list(processes)
    while (
        ids := [
            id
            for id in ids
            if id in {p.pid for p in psutil.process_iter(["status"]) if p.info["status"] != "zombie"}
        ]
    ) and time.monotonic() < deadline:
        time.sleep(0.1)
    return ids


def test_a_script_ends_when_its_worker_is_killed(project):
    project.write("train.py", WANDB)
    project.write("s.yaml", "command: python train.py\nconfig: {lr: 3}")
    code = "from pathlib import Path; from tests.support import Project; Project(Path.cwd()).train('s.yaml')"
    worker = psutil.Popen([sys.executable, "-c", f"import sys; sys.path.append({str(ROOT)!r}); {code}"])
    while not (project.folder / "children").exists():
        assert worker.poll() is None
        time.sleep(0.05)
    family = [process.pid for process in worker.children(recursive=True)]
    worker.kill()
    assert len(family) == 3 and not survivors(family)
