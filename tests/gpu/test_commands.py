"""The real command, with Ray and its workers, on a GPU."""

import json
import os
import subprocess
import sys

import pytest

from tests.support import Project

CUT_SHORT = [
    "seed=0",
    "task={mappings: [1, all], pairs: 9}",
    "model={layers: 1, heads: 1, width: 16}",
    "tokenizer={steps: 2, batch: 4}",
    "train={steps: 3, batch: 2, eval_every: 3, test_sequences: 4, log_every: 1}",
    "probe={every: 2, images: 16, sequences: 16}",
]


def statuses(project, name):
    return [row["status"] for row in project.rows(name)]


def infos(project, name):
    stored = (project.folder / "sweeps" / "trials" / f"{row['trial']}.json" for row in project.rows(name))
    return [json.loads(path.read_text())["info"] for path in stored]


def test_the_main_job_cut_short_gives_the_cpus_curves(tmp_path, gpu_machine):
    command = ["run", "entropy_plateau", *(f"--set={setting}" for setting in CUT_SHORT)]
    on_gpu, on_cpu = (Project(tmp_path / device) for device in ("gpu", "cpu"))
    for project, options, machine in ((on_gpu, [], gpu_machine), (on_cpu, ["--set=resources.gpu=0"], {})):
        project.folder.mkdir()
        project.sweeper(*command, *options, env=machine)
    for info in infos(on_gpu, "entropy_plateau"):
        assert (info["kernels"], info["cuda_graph"]) == ("adamw, blocks", "yes") and "CPU" not in info[
            "device"
        ]
    for ours, theirs in zip(on_gpu.rows("entropy_plateau"), on_cpu.rows("entropy_plateau"), strict=True):
        assert (ours["trial"], ours["warnings"]) == (theirs["trial"], [])
        assert ours["curves"].keys() == theirs["curves"].keys()
        for name, points in ours["curves"].items():
            assert dict(points) == pytest.approx(dict(theirs["curves"][name]), rel=1e-4), name


ASSERTING = """
import torch

def train(config, trial):
    x = torch.ones(3, device=trial.device)
    if config["fault"] == "raised":
        return {"y": x[torch.tensor([7], device=trial.device)].sum().item()}
    if config["fault"] == "unseen":  # it returns before the GPU has told of it
        torch._assert_async(x.sum() < 0)
        return {"y": 0}
    return {"y": x.sum().item()}
"""


def test_after_a_device_side_assert_only_the_guilty_trial_fails(project, gpu_machine):
    project.write("asserting.py", ASSERTING)
    project.write("s.yaml", "trainable: asserting.py\nsweep: {fault: [a, raised, b, unseen, c]}")
    done = project.sweeper("run", "s.yaml", "--set=resources.slots=1", status=1, env=gpu_machine)
    assert statuses(project, "s") == ["done", "failed", "done", "failed", "done"]
    assert "device-side assert" in done.stdout and "has died" not in done.stderr


MODULE = """
import torch
import sweeper
from typing import Annotated

class Config(sweeper.nn.Config):
    train: sweeper.nn.Train = sweeper.nn.Train(steps=5, log_every=1)
    label: Annotated[int, sweeper.nn.Varies] = 0
    timed: bool = False

def model():
    return torch.nn.Linear(2, 3)

def batch(config, step):
    return torch.ones(4, 2), torch.full((4,), config.label * (step > 2))

def loss(model, batch, config):
    if config.timed:
        torch.cuda.synchronize()
    return torch.nn.functional.cross_entropy(model(batch[0]), batch[1])
"""


def test_a_member_that_asserts_in_a_graph_fails_alone(project, gpu_machine):
    project.write("labels.py", MODULE)
    project.write("s.yaml", "trainable: labels.py\nsweep: {label: [3, 2]}\nresources: {slots: 1}")
    project.sweeper("run", "s.yaml", status=1, env=gpu_machine)
    assert statuses(project, "s") == ["failed", "done"]


def test_a_stack_whose_capture_fails_goes_on_in_a_new_process_without_a_graph(project, simulated_machine):
    project.write("labels.py", MODULE)
    project.write("s.yaml", "trainable: labels.py\nconfig: {timed: true}\nsweep: {label: [1, 2]}")
    done = project.sweeper("run", "s.yaml", env=simulated_machine())
    assert "A stack goes on without CUDA graphs and kernels" in done.stderr
    assert [(info["stack_size"], info["cuda_graph"][:3]) for info in infos(project, "s")] == [
        ("2", "no:")
    ] * 2


HOG = """
import torch

def train(config, trial):
    total = torch.cuda.get_device_properties(0).total_memory
    held = torch.empty(int(config["share"] * total), dtype=torch.uint8, device="cuda")
    trial.report({"held": held.numel()})
"""


def test_a_share_of_a_gpu_is_held_to_its_memory(project, gpu_machine):
    project.write("hog.py", HOG)
    project.write("s.yaml", "trainable: hog.py\nsweep: {share: [0.2, 0.3]}\nresources: {gpu: 0.25}")
    assert "It ran out of memory" in project.sweeper("run", "s.yaml", status=1, env=gpu_machine).stdout
    assert statuses(project, "s") == ["done", "failed"]


def test_a_stack_that_does_not_fit_its_share_is_split(project, gpu_machine):
    """A member takes about 200 MB, and the share is 600."""
    ask = "import torch; print(torch.cuda.get_device_properties(0).total_memory)"
    total = int(subprocess.check_output([sys.executable, "-c", ask], env=os.environ | gpu_machine))
    project.write("wide.py", MODULE.replace("Linear(2, 3)", "Linear(2, 2**20)"))
    project.write(
        "s.yaml", "trainable: wide.py\nconfig: {train: {steps: 1, batch: 4}}\nsweep: {seed: {range: 4}}"
    )
    share = f"--set=resources={{gpu: {6e8 / total:.4f}, slots: 1}}"
    assert (
        "ran out of memory, and goes on as two"
        in project.sweeper("run", "s.yaml", share, env=gpu_machine).stderr
    )
