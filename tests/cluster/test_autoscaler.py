"""Ray's real autoscaler, with the provider of Ray's own that starts each node as a process."""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from tests.cluster.hosts import Network, until

pytestmark = pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("ip"), reason="needs root and ip")

SWEEPER = (sys.executable, "-m", "sweeper")
HEAD = "f" * 51 + "00000"  # the id that the provider expects
WORKER = {"CPU": 2, "GPU": 1, "accelerator_type:A100": 1, "object_store_memory": 100_000_000}
CLUSTER = {
    "cluster_name": "growing",
    "max_workers": 1,
    "provider": {
        "type": "external",  # as `fake_multinode` it would look for a file that Ray's wheel lacks
        "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
        "head_node_id": HEAD,
        **dict.fromkeys(("use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check"), True),
        "launch_multiple": True,
    },
    "file_mounts": {},
    "cluster_synced_files": [],
    **{f"{role}_commands": [] for role in ("initialization", "setup", "head_setup", "worker_setup")},
    **{f"{role}_start_ray_commands": [] for role in ("head", "worker")},
    "head_node_type": "ray.head.default",
    "available_node_types": {
        "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
        "a100": {"resources": WORKER, "node_config": {}, "min_workers": 0, "max_workers": 1},
    },
    "auth": {},
}
DEVICES = """
import os

SEES_GPUS = os.environ.get("CUDA_VISIBLE_DEVICES") != ""

def train(config, trial):
    return {"cuda": trial.device == "cuda", "sees": SEES_GPUS}
"""


def test_workers_scale_from_zero_and_a_type_that_the_autoscaler_lacks_is_refused(project):
    project.write("ray_bootstrap_config.yaml", json.dumps(CLUSTER))
    project.write("f.py", DEVICES)
    project.write("f.yaml", "trainable: f.py\nsweep: {n: {range: 3}}")
    with tempfile.TemporaryDirectory(dir="/tmp") as short, Network(["head"], project.folder) as hosts:
        env = os.environ | {"HOME": str(project.folder), "RAY_TMPDIR": short, "RAY_AUTH_TOKEN": "any"}
        env |= {"RAY_AUTH_MODE": "token", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        growing = dict.fromkeys(("RAY_CLOUD_INSTANCE_ID", "RAY_OVERRIDE_NODE_ID_FOR_TESTING"), HEAD)
        growing |= {"RAY_FAKE_CLUSTER": "1", "RAY_enable_autoscaler_v2": "1"}
        options = ["--head", "--num-cpus=0", "--include-dashboard=false", "--object-store-memory=100000000"]
        config = f"--autoscaling-config={Path('ray_bootstrap_config.yaml').resolve()}"
        head = hosts["head"]
        head.start(*SWEEPER, "node", *options, config, "--block", env=env | growing)
        until(lambda: "Ray runtime started" in head.log.read_text())

        run = (*SWEEPER, "run", "f.yaml", "--address", "auto")
        refused = head.run(*run, "--set", "resources.accelerator=H100", env=env)
        assert refused.returncode == 2 and "its autoscaler adds no such node" in refused.stderr, (
            refused.stderr
        )
        done = head.run(*run, env=env)
        assert done.returncode == 0, done.stderr
        done = head.run(*run, "--set=name=cpu", "--set=n=7", "--set=resources.gpu=0", env=env)
        assert done.returncode == 0, done.stderr
    assert [row["metrics"] for row in project.rows("f")] == [{"cuda": 1, "sees": 1}] * 3
    assert [row["metrics"] for row in project.rows("cpu")] == [{"cuda": 0, "sees": 0}]
