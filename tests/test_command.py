"""The real command, on real Ray and MLflow."""

import csv
import io
import json
import os
import signal
import subprocess
import sys
import time
from collections import Counter

import psutil
import pytest

from tests.support import Project, counted_steps, counter_space

QUICK = [
    *("--set", "train.steps=60", "--set", "train.eval_every=20", "--set", "probe.every=2"),
    *("--set", "tokenizer.steps=50", "--set", "task.mappings=[1, all]", "--set", "seed=[0]"),
]


def imported(stderr):
    return {line.rpartition("|")[2].strip() for line in stderr.splitlines() if line.startswith("import time")}


@pytest.fixture(scope="module")
def entropy(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("entropy"))
    project.first = project.sweeper("run", "entropy_plateau", *QUICK)
    return project


def test_the_entropy_sweep_says_what_it_is_and_ends_in_an_answer(entropy):
    assert "laptop-sized" in entropy.first.stderr
    assert "3 of 3 trials done" in entropy.first.stderr
    header, _, fixed, random = entropy.first.stdout.strip().splitlines()[:4]
    assert header.split()[:5] == [
        "task.mappings",
        "entropy",
        "images",
        "plateau_steps",
        "context_plateau_steps",
    ]
    assert fixed.split()[:3] == ["1", "0", "rendered"]
    assert random.split()[:5] == ["all", "12.7", "rendered", ">60", ">60"]
    assert "A context plateau ends when context_gain is above" in entropy.first.stdout
    assert "mlflow ui" in entropy.first.stdout


def test_mlflow_shows_exactly_what_the_store_has(entropy):
    client = entropy.mlflow()
    runs = client.search_runs([client.get_experiment_by_name("entropy_plateau").experiment_id])
    by_trial = {run.data.tags["sweeper.trial"]: run for run in runs}
    assert len(by_trial) == len(runs)
    for row in entropy.rows("entropy_plateau"):
        run = by_trial[row["trial"]]
        assert run.info.status == "FINISHED"
        assert run.data.params["task.mappings"] == str(row["params"]["task.mappings"])
        of_the_report = {name: row["metrics"][name] for name in ("initial_weights_score", "weights_change")}
        assert run.data.metrics | of_the_report == row["metrics"]
        assert not of_the_report.keys() & run.data.metrics.keys()
        assert set(row["curves"]) == {
            *("train_loss", "test_loss", "accuracy", "accuracy_by_examples", "bayes_by_examples"),
            *("context_gain", "context_free_ceiling"),
            *("weights_score", "context_score", "weights_score_by_layer", "context_score_by_layer"),
        }
        for name, points in row["curves"].items():
            assert (
                sorted([m.step, m.value] for m in client.get_metric_history(run.info.run_id, name)) == points
            )


def test_running_again_starts_no_ray_and_one_more_seed_trains_only_that(entropy):
    again = entropy.sweeper("run", "entropy_plateau", *QUICK, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert again.stdout == entropy.first.stdout
    assert "torch" in imported(again.stderr) and "ray" not in imported(again.stderr)
    planned = json.loads(
        entropy.sweeper("plan", "entropy_plateau", *QUICK, "--set", "seed=[0, 1]", "--json").stdout
    )
    assert [trial["config"]["seed"] for trial in planned["trials"] if not trial["stored"]] == [1, 1]
    assert planned["estimate"]["seconds"] > 0


def test_csv_has_the_same_numbers(entropy):
    table = list(
        csv.DictReader(io.StringIO(entropy.sweeper("results", "entropy_plateau", "--format", "csv").stdout))
    )
    rows = entropy.rows("entropy_plateau")
    assert [float(line["accuracy"]) for line in table] == [row["metrics"]["accuracy"] for row in rows]


def test_help_imports_nothing_heavy(project):
    modules = imported(project.sweeper("--help", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr)
    assert "typer" in modules and not modules & {"torch", "ray", "mlflow", "numpy"}


@pytest.mark.parametrize(
    "arguments",
    [["run", "entropy_plateau", "--set", "model.heads=5"], ["run", "nothing.yaml"], ["results", "none"]],
)
def test_bad_input_is_one_line_and_status_2_and_nothing_is_written(project, arguments):
    done = project.sweeper(*arguments, status=2)
    assert (done.stdout, len(done.stderr.splitlines())) == ("", 1)
    assert not list(project.folder.iterdir())


def test_a_crash_or_an_error_stops_no_other_trial_and_each_job_has_its_own_process(project):
    counter_space(project, "sweep: {fault: ['', crash, raise, diverge], seed: [0]}")
    done = project.sweeper("run", "counting.yaml", "--set", "resources.cpu=1", status=1)
    assert [row["status"] for row in project.rows("counting")] == ["done", "failed", "failed", "diverged"]
    assert "process died twice" in done.stdout and "RuntimeError: as asked" in done.stdout

    (project.folder / "steps.log").unlink()
    project.sweeper(
        "run", "counting.yaml", "--set", "fault=''", "--set", "seed={range: 40}", "--set", "resources.stack=1"
    )
    steps = counted_steps(project)
    assert len(steps) == 39 * 10
    assert len({process for *_, process in steps}) == 39


BROKEN_GPU = """
import os, torch

def train(config, trial):
    if config["x"] == 1:  # from now on, every call of CUDA raises
        def broken():
            raise torch.AcceleratorError("CUDA error: device-side assert triggered")
        torch.cuda.is_initialized, torch.cuda.synchronize, torch.cuda.empty_cache = lambda: True, broken, broken
        raise ValueError("an error that does not name CUDA")
    return {"process": os.getpid()}
"""


def test_a_broken_gpu_harms_no_later_trial_whatever_its_own_raised(project):
    project.write("broken.py", BROKEN_GPU)
    project.write("s.yaml", "trainable: broken.py\nsweep: {x: {range: 4}}\nresources: {slots: 1, gpu: 0}")
    project.sweeper("run", "s.yaml", status=1)
    rows = project.rows("s")
    assert [row["status"] for row in rows] == ["done", "failed", "done", "done"]
    assert rows[0]["metrics"]["process"] != rows[2]["metrics"]["process"]


def test_ctrl_c_checkpoints_and_the_rerun_repeats_no_step_and_runs_the_hashed_code(project):
    counter_space(project, "config: {steps: 400, pause: 0.01}\nsweep: {rate: [1, 2]}")
    process = project.start("run", "counting.yaml", start_new_session=True)
    source = (project.folder / "counter.py").read_text()
    process.stderr.readline()  # planned
    project.write("counter.py", "raise SystemExit('edited')")
    while len(counted_steps(project)) < 60:
        assert process.poll() is None, process.communicate()
        time.sleep(0.05)
    family = psutil.Process(process.pid).children(recursive=True)
    listening = [c.laddr.ip for p in family for c in p.net_connections() if c.status == psutil.CONN_LISTEN]
    os.killpg(process.pid, signal.SIGINT)
    process.communicate(timeout=120)
    assert process.returncode == 130
    assert listening and all(ip.endswith("127.0.0.1") or ip == "::1" for ip in listening)
    _, alive = psutil.wait_procs(family, timeout=30)
    assert not [p for p in alive if p.status() != psutil.STATUS_ZOMBIE]
    assert {row["status"] for row in project.rows("counting")} == {"pending"}

    project.write("counter.py", source)
    project.sweeper("run", "counting.yaml")
    assert set(Counter(step[:2] for step in counted_steps(project)).values()) == {1}
    for row in project.rows("counting"):
        assert row["curves"]["loss"] == [[step, step * row["params"]["rate"]] for step in range(1, 401)]
    client = project.mlflow()
    runs = client.search_runs([client.get_experiment_by_name("counting").experiment_id])
    assert [len(client.get_metric_history(run.info.run_id, "loss")) for run in runs] == [400, 400]


def test_a_script_runs_two_sweeps_and_is_left_as_it_was(project):
    project.write(
        "f.py",
        """
        import os

        def train(config, trial):
            print("chatter")
            trial.report({"y": config["x"] ** 2, "home": os.environ["HOME"] == config["home"]})
        """,
    )
    project.write("f.yaml", "trainable: f.py")
    script = """
import os, signal, sweeper
for xs in ([2, 3], [4]):
    frame = sweeper.run("f.yaml", set={"x": xs, "home": os.environ["HOME"]})
    print(list(frame.y), list(frame.home))
print([name for name in os.environ if name.startswith("TUNE_")], signal.getsignal(signal.SIGINT).__name__)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=600)
    assert done.stdout.splitlines() == ["[4.0, 9.0] [1.0, 1.0]", "[16.0] [1.0]", "[] default_int_handler"], (
        done.stderr
    )


def test_measure_times_a_stack_and_stores_nothing(project):
    counter_space(project, "config: {steps: 10000, pause: 0.01, parent: 2}")
    assert json.loads(project.sweeper("plan", "counting.yaml", "--json").stdout)["estimate"] is None
    estimate = json.loads(project.sweeper("plan", "counting.yaml", "--json", "--measure").stdout)["estimate"]
    assert estimate["seconds"] > 100  # a sleep is never short
    assert len(counted_steps(project)) < 20000
    assert not (project.folder / "sweeps").exists()


def test_stop_ends_a_sweep_from_another_shell_and_status_and_list_follow_it(project):
    counter_space(project, "config: {steps: 100000, pause: 0.01}")
    process = project.start("run", "counting.yaml")
    try:
        while not counted_steps(project):
            assert process.poll() is None, process.communicate()
            time.sleep(0.05)
        assert "counting is running" in project.sweeper("status", "counting").stdout
        assert "is stopping" in project.sweeper("stop", "counting").stdout
        process.communicate(timeout=120)
    finally:
        process.terminate()
    assert process.returncode == 130
    assert project.sweeper("list").stdout.splitlines()[2].split()[:2] == ["counting", "unfinished"]
    assert "is not running" in project.sweeper("stop", "counting").stdout
    assert len(project.rows("counting")[0]["curves"]["loss"]) == len(counted_steps(project))
