import json
import subprocess
import sys
import warnings
from collections import Counter

import pynvml
import pytest
import torch

import sweeper
from sweeper import InputError
from sweeper.cli import doctor
from sweeper.cluster import node
from sweeper.planning import gpus, slots
from sweeper.planning.placement import place
from sweeper.planning.plan import make_plan
from sweeper.planning.slots import Node
from sweeper.space.load import load
from sweeper.store.store import Store
from sweeper.terminal.plan import describe_placement
from tests.simulated_gpu.nvml import A100, CUDA_13, SEVEN, T4, V100, broken, mig, pretend
from tests.support import ROOT, counted_steps, counter_space

MIXED = (mig("3g.20gb", None, None, None, "1g.5gb", "1g.5gb"), A100, T4)


@pytest.mark.parametrize(
    ("allowed", "ids"),
    [
        (None, ["MIG-00ab-cdef", "MIG-04ab-cdef", "MIG-05ab-cdef", "GPU-10ab-cdef", "GPU-20ab-cdef"]),
        ("2,1", ["2", "1"]),
        ("MIG-04ab-cdef,MIG-05ab-cdef", ["MIG-04ab-cdef", "MIG-05ab-cdef"]),
        ("0", ["MIG-00ab-cdef", "MIG-04ab-cdef", "MIG-05ab-cdef"]),
        ("GPU-20", ["GPU-20ab-cdef"]),
        ("1,-1,2", ["1"]),
        ("", []),
        ("NoDevFiles", []),
    ],
)
def test_instances_are_found_and_cuda_visible_devices_is_respected(monkeypatch, allowed, ids):
    pretend(monkeypatch, *MIXED)
    if allowed is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", allowed)
    assert [gpu.id for gpu in gpus.visible()] == ids


def space(resources):
    return load("entropy_plateau", None, [f"resources={resources}"])


@pytest.mark.parametrize(
    ("cards", "resources", "count"),
    [
        ([SEVEN], "{gpu: auto}", 7),
        ([A100], "{gpu: 1/7}", 7),
        ([A100, A100], "{gpu: 0.4}", 4),
        ([A100], "{gpu: 0.1, cpu: 8}", 4),
        (MIXED, "{accelerator: 1g.5gb}", 2),
        (MIXED, "{accelerator: t4, gpu: 0.5}", 2),
        ([SEVEN], "{gpu: 0, slots: 3}", 3),
    ],
)
def test_the_slots_of_a_machine(monkeypatch, cards, resources, count):
    pretend(monkeypatch, *cards)
    assert slots.local(space(resources)).count == count


def test_what_can_never_be_met_is_refused_with_what_there_is(monkeypatch):
    pretend(monkeypatch, SEVEN)
    with pytest.raises(InputError, match=f"accelerator: A10, .* has 32 cores, 7 × {A100} MIG 1g.5gb"):
        slots.local(space("{accelerator: A10}"))
    nodes = [Node(0, 0), Node(8, 7, frozenset({"A100", "1g.5gb"})), Node(4, 1, frozenset({"T4"}))]
    assert slots.on_cluster(space("{accelerator: a100}"), nodes, None).count == 7
    with pytest.raises(InputError, match=r"1 node of 4 cores and 1 GPUs \(T4\)"):
        slots.on_cluster(space("{cpu: 9}"), nodes, None)


@pytest.mark.parametrize(
    ("cards", "build", "usable", "reason"),
    [
        ([V100], gpus.Build(CUDA_13), [], "it is sm_70, and this torch is built for sm_75"),
        ([V100, T4], gpus.Build(CUDA_13), [T4], "it is sm_70"),
        ([A100], gpus.Build(["sm_86", "sm_75"]), [], "it is sm_80"),
        ([A100], gpus.Build([], "its CUDA does not start"), [], "its CUDA does not start"),
        ([broken(pynvml.NVML_ERROR_UNKNOWN), A100], gpus.Build(["compute_75"]), [A100], "NVML can't read it"),
        ([broken(pynvml.NVML_ERROR_GPU_IS_LOST)], gpus.Build(CUDA_13), [], "GPU 0 can't be used"),
    ],
)
def test_a_gpu_that_cannot_be_used_is_passed_over_and_said_to_be(
    project, monkeypatch, cards, build, usable, reason
):
    pretend(monkeypatch, *cards)
    monkeypatch.setattr(gpus, "torch_build", lambda: build)
    assert [gpu.name for gpu in gpus.usable()[0]] == usable
    plan = make_plan(space("{gpu: auto}"), Store())
    placement = place(plan, slots.local(plan.space))
    assert placement.slots.device == ("cuda" if usable else "cpu")
    assert reason in describe_placement(plan, placement)
    devices = next(doctor.examine(None))
    assert not devices.passed and reason in devices.message
    monkeypatch.setenv("RAY_AUTH_TOKEN", "any")
    assert f"--num-gpus={len(usable)}" in node.command([], None)[0]
    if not usable:
        with pytest.raises(InputError, match=reason):
            slots.local(space("{gpu: 1}"))


def test_a_driver_that_is_too_old_for_torch_is_named(monkeypatch):
    def is_available():  # as torch words it
        warnings.warn(
            "CUDA initialization: The NVIDIA driver on your system is too old. Please", stacklevel=1
        )
        return False

    monkeypatch.setattr(gpus, "version", lambda package: "2.13.0")
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "is_available", is_available)
    fault = gpus.torch_build.__wrapped__().fault
    assert "CUDA 13.0 does not start" in fault and "is too old). Update the driver" in fault


def test_a_node_offers_its_instances_to_ray_and_needs_a_token(monkeypatch):
    pretend(monkeypatch, *MIXED)
    monkeypatch.delenv("RAY_AUTH_TOKEN", raising=False)
    with pytest.raises(InputError, match="Set RAY_AUTH_TOKEN"):
        node.command([], "1g.5gb")
    monkeypatch.setenv("RAY_AUTH_TOKEN", "any")
    with pytest.raises(InputError, match="Start a node for each"):
        node.command([], None)
    program, environment = node.command(["--head"], "1g.5gb")
    assert program[-3:] == ["--num-gpus=2", '--resources={"accelerator_type:1g.5gb": 1}', "--head"]
    assert environment["CUDA_VISIBLE_DEVICES"] == "MIG-04ab-cdef,MIG-05ab-cdef"


MEET = """
import os, time
from pathlib import Path

def train(config, trial):
    Path("here", f"{config['n']} {os.environ['CUDA_VISIBLE_DEVICES']}").touch()
    for _ in range(3000):  # ends only once all are running together
        if len(list(Path("here").iterdir())) == config["all"]:
            return trial.report({"cuda": trial.device == "cuda"})
        time.sleep(0.1)
"""


def script(project, code):
    head = f"import json, pytest, sys, sweeper; sys.path.append({str(ROOT)!r})\n"
    head += "from tests.simulated_gpu.nvml import *\n"
    done = subprocess.run([sys.executable, "-c", head + code], capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


@pytest.mark.parametrize(
    ("cards", "gpu", "expected"),
    [("SEVEN", "auto", {f"MIG-0{i}ab-cdef": 1 for i in range(7)}), ("A100", "1/7", {"GPU-00ab-cdef": 7})],
)
def test_real_ray_runs_seven_at_once_on_instances_or_on_shares(project, cards, gpu, expected):
    (project.folder / "here").mkdir()
    project.write("meet.py", MEET)
    project.write(
        "s.yaml",
        f"trainable: meet.py\nconfig: {{all: 7}}\nsweep: {{n: {{range: 7}}}}\nresources: {{gpu: {gpu}}}",
    )
    code = f"pretend(pytest.MonkeyPatch(), {cards})\nprint(json.dumps(list(sweeper.run('s.yaml').cuda)))"
    assert script(project, code) == [1] * 7
    assert Counter(path.name.split()[1] for path in (project.folder / "here").iterdir()) == expected


GREEDY = """
    def advance(self, start, stop):
        if stop > 5 and sum(config.rate for config in self.configs) > 2:
            import torch
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 20.00 MiB.")
"""


def test_out_of_memory_a_stack_splits_and_goes_on_and_one_too_large_says_what_it_needed(project, monkeypatch):
    monkeypatch.setattr("sweeper.worker.stack_loop.CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr("sweeper.worker.stack_loop.CHECKPOINT_SHARE", float("inf"))
    file = counter_space(project, "sweep: {rate: [0.5, 0.6, 0.7, 3]}\nresources: {slots: 1}")
    source = project.folder / "counter.py"
    source.write_text(source.read_text().replace("\n    def advance(self, start, stop):\n", GREEDY))
    log = project.train(file)
    frame = sweeper.results("counting")
    assert list(frame.status) == ["done"] * 3 + ["failed"] and "and 20.00 MiB more" in frame.error[3]
    assert list(frame.loss[:3]) == pytest.approx([5, 6, 7])
    assert set(Counter(step[:2] for step in counted_steps(project)).values()) == {1}
    assert "A stack of 4 ran out of memory" in log.warnings[0]


def test_a_claim_holds_only_while_its_driver_lives(project):
    store = project.plan(counter_space(project)).store
    with store.lease("mine") as mine:
        with store.lease("theirs") as theirs:
            assert theirs.claim("a") and not mine.claim("a")
        assert mine.claim("a")
        dies = "from sweeper.store.store import Store; Store().lease('x').__enter__().claim('b')"
        subprocess.run([sys.executable, "-c", dies], check=True)
        assert (project.folder / "sweeps/claims/b.json").exists() and mine.claim("b")
