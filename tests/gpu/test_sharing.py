"""`gpu: auto` fills a machine that has more cores than GPUs. Ray is real, and the GPU is simulated."""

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
    assert "A stack takes no GPU memory, so each GPU runs 4 at once." in done.stderr
    assert metric(project, "together") == [0, 4, 4, 4, 4] and all(metric(project, "sees_gpu"))
    again = project.sweeper("plan", "s.yaml", "--set=n={range: 20}", env=machine).stdout
    assert "Last time: A stack takes no GPU memory, so each GPU runs 4 at once." in again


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
        "A stack takes 3.5 GB of the 9.7 GB that a GPU has free, so each GPU runs 2 at once." in done.stderr
    )
    assert "out of memory" not in done.stderr and metric(project, "together")[:3] == [0, 2, 2]


GROWING = """
import time, torch
from pathlib import Path
from meeting import meet

def train(config, trial):
    if config["n"]:
        meet(config["n"], 1)
    held = torch.empty(int(config["size"][config["n"]] * 2**30), dtype=torch.uint8, device="cuda")
    time.sleep(2)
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
