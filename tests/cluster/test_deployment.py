"""The files in docker/, as far as they can be checked without a container or a cloud."""

import json
import os
import re
import shutil
import subprocess
from importlib.resources import files

import jsonschema
import pytest
from ruamel.yaml import YAML

from tests.support import ROOT

COMPOSE = ROOT / "docker" / "compose.yaml"


@pytest.mark.parametrize("cloud", ["aws", "gcp"])
def test_a_launchers_file_fits_rays_schema_takes_a_token_and_scales_from_zero(cloud):
    cluster = YAML(typ="safe").load(ROOT / "docker" / f"{cloud}.yaml")
    jsonschema.validate(cluster, json.loads((files("ray.autoscaler") / "ray-schema.json").read_text()))
    assert (cluster["auth_mode"], cluster["available_node_types"]["a100"]["min_workers"]) == ("token", 0)


@pytest.mark.skipif(not shutil.which("docker-compose"), reason="needs docker-compose")
def test_compose_has_no_default_secret_and_publishes_on_loopback_only():
    def config(values):
        command = [
            "docker-compose",
            "-f",
            COMPOSE,
            "--env-file",
            os.devnull,
            "--profile",
            "gpu",
            "config",
            "--format",
            "json",
        ]
        return subprocess.run(
            command, env={"PATH": os.environ["PATH"], **values}, capture_output=True, text=True
        )

    secrets = dict.fromkeys(re.findall(r"\$\{(\w+):\?", COMPOSE.read_text()), "given")
    for name in secrets:
        assert name in config({key: value for key, value in secrets.items() if key != name}).stderr
    services = json.loads(config(secrets).stdout)["services"].values()
    assert {port["host_ip"] for service in services for port in service.get("ports", ())} == {"127.0.0.1"}
    settings = [pair for service in services for pair in service["environment"].items()]
    assert {value for name, value in settings if re.search("TOKEN|PASSWORD|KEY", name)} == {"given"}
