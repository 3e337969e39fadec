"""`gpu: auto` fills a machine that has more cores than GPUs. Ray is real, and the GPU is simulated."""

import pytest

MEETING = """
import os, time
from pathlib import Path

def meet(name, others):
    \"\"\"Wait until so many others have come, and count the processes that are here then.\"\"\"
    Path("here", f"{name} {os.getpid()}").touch()
    deadline = time.monotonic() + 60
    while len(list(Path("here").iterdir())) <= others and time.monotonic() < deadline:
        time.sleep(0.05)
    return len(list(Path("here").iterdir()))
"""
NO_CUDA = """
import os
from meeting import meet

def train(config, trial):
    together = meet(config["n"], 3) if config["n"] else 0
    return {"together": together, "sees_gpu": trial.device == "cuda" and bool(os.environ["CUDA_VISIBLE_DEVICES"])}
"""


def metric(project, name):
    return [row["metrics"][name] for row in project.rows("s")]


def prepare(project, code, text):
    (project.folder / "here").mkdir()
    project.write("meeting.py", MEETING)
    project.write("mine.py", code)
    project.write("s.yaml", text)


def test_trials_that_take_no_gpu_memory_run_on_every_core(project, simulated_machine):
    prepare(project, NO_CUDA, "trainable: mine.py\nsweep: {n: {range: 5}}")
    machine = simulated_machine(cores=4)
    assert "as many at once as fit: up to 4 on a GPU" in project.sweeper("plan", "s.yaml", env=machine).stdout
    done = project.sweeper("run", "s.yaml", env=machine)
    assert "A stack of mine takes no GPU memory, so each GPU runs 4 at once." in done.stderr
    assert metric(project, "together") == [0, 4, 4, 4, 4] and all(metric(project, "sees_gpu"))
    again = project.sweeper("plan", "s.yaml", "--set=n={range: 20}", env=machine).stdout
    assert "By the last run: A stack of mine takes no GPU memory, so each GPU runs 4 at once." in again


SCRIPT = """
import argparse, time, torch, sweeper
from meeting import meet

parser = argparse.ArgumentParser()
parser.add_argument("--n", type=int)
n = parser.parse_args().n
held = torch.empty(3 * 2**30, dtype=torch.uint8, device="cuda")
time.sleep(1)
sweeper.report({"together": meet(n, 1) if n else 0})
"""


def test_scripts_share_a_gpu_by_the_memory_that_the_first_took(project, simulated_machine):
    prepare(project, SCRIPT, "command: python mine.py\nsweep: {n: {range: 4}}")
    done = project.sweeper("run", "s.yaml", env=simulated_machine(cores=4, gigabytes=9))
    assert (
        "A stack of command takes 3.5 GB of the 9.7 GB that a GPU has free, so each GPU runs 2 at once."
        in done.stderr
    )
    assert "out of memory" not in done.stderr and metric(project, "together")[:3] == [0, 2, 2]


GROWING = """
import torch
from meeting import meet

def train(config, trial):
    try:
        held = torch.empty(config["size"][config["n"]] * 2**30, dtype=torch.uint8, device="cuda")
    finally:
        meet(config["n"], 2 if config["n"] else 0)  # until the next two have both tried
    return {"held": held.numel() / 2**30}
"""


def test_a_trial_that_runs_out_of_memory_beside_others_runs_again_with_more(project, simulated_machine):
    """The first is small. The next two each fit alone, and the last never does."""
    prepare(
        project, GROWING, "trainable: mine.py\nconfig: {size: {value: [1, 6, 6, 20]}}\nsweep: {n: {range: 4}}"
    )
    done = project.sweeper("run", "s.yaml", status=1, env=simulated_machine(cores=2, gigabytes=10))
    assert "ran out of memory on a shared GPU, and runs again with more of it" in done.stderr
    rows = project.rows("s")
    assert [row["metrics"].get("held") for row in rows] == [1, 6, 6, None]
    assert "It ran out of memory" in rows[3]["error"]


CATCHING = """
import sys, torch, sweeper
from meeting import meet

def train(config, trial=None):
    try:
        held = torch.empty(2**30 * (6 if config["n"] else 1), dtype=torch.uint8, device="cuda")
    except torch.OutOfMemoryError:
        held = None
    meet(config["n"], 2 if config["n"] else 0)  # until the next two have both tried
    sweeper.report({"skipped": held is None})

if __name__ == "__main__":
    train({"n": int(sys.argv[-1].rpartition("=")[2])})
"""


@pytest.mark.parametrize("way", ["trainable: mine.py", "command: python mine.py"])
def test_a_trial_that_catches_a_lack_of_memory_beside_others_runs_again(project, simulated_machine, way):
    prepare(project, CATCHING, f"{way}\nsweep: {{n: {{range: 3}}}}")
    done = project.sweeper("run", "s.yaml", env=simulated_machine(cores=2, gigabytes=10))
    assert "runs again with more of it" in done.stderr and metric(project, "skipped") == [0, 0, 0]


LONG = """
import os
from meeting import meet
from sweeper.worker import gpu_meter

gpu_meter.SETTLE_SECONDS = 0.5

def train(config, trial):
    trial.report({"began": 1})
    if config["n"] > 1:
        os._exit(139)
    return {"together": meet(config["n"], 1)}
"""


def test_a_long_first_trial_is_joined_and_a_crash_makes_no_fewer_share(project, simulated_machine):
    prepare(project, LONG, "trainable: mine.py\nsweep: {n: {range: 3}}")
    done = project.sweeper("run", "s.yaml", status=1, env=simulated_machine(cores=2))
    assert [row["metrics"].get("together") for row in project.rows("s")] == [2, 2, None]
    assert done.stderr.count("at once.") == 1
