"""A real head, two workers, PostgreSQL, MLflow and an S3 server, and a laptop that submits to them."""

import json
import os
import secrets
import shutil
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.cluster.hosts import Network, until
from tests.support import TINY_REGRESSION, Project

SEARCH = os.pathsep.join([os.environ["PATH"], *map(str, Path("/usr/lib/postgresql").glob("*/bin"))])
PROGRAMS = {name: shutil.which(name, path=SEARCH) for name in ("ip", "setpriv", "initdb", "postgres", "weed")}
MISSING = [name for name, path in PROGRAMS.items() if not path] + ["root"] * (os.geteuid() != 0)
pytestmark = pytest.mark.skipif(bool(MISSING), reason=f"the cluster test needs {', '.join(MISSING)}")

SWEEPER = (sys.executable, "-m", "sweeper")
SLOW = """
import os
import time

import sweeper
import sweeper.worker.stack_loop
from parts import pace
from trainables import regression

sweeper.worker.stack_loop.CHECKPOINT_SECONDS = 1


class Config(regression.Config):
    data: sweeper.File


def needs(config):
    return regression.needs(regression.Config.model_validate(config.model_dump(exclude={"data"})))


class Stack(regression.Stack):
    def advance(self, start, stop):
        assert self.config.data.path.read_text() == "only on the laptop"
        if self.config.seed == 9:
            print(os.environ["AWS_SECRET_ACCESS_KEY"])
            raise ValueError(f"careless with {os.environ['AWS_SECRET_ACCESS_KEY']}")
        self.trials[0].info.setdefault("from", str(start))
        if stop > 20 and not os.path.exists(pace.GATE):  # it crawls until the test lets it finish
            time.sleep(min(stop - start, 3))
        super().advance(start, stop)
"""


@pytest.fixture(scope="module")
def service():
    folder = Path(tempfile.mkdtemp(prefix="sw-", dir="/tmp"))  # short, for Ray's sockets
    folder.chmod(0o755)
    try:
        with Network(["services", "laptop", "head", "first", "second"], folder) as hosts:
            yield start(SimpleNamespace(**hosts), folder)
    finally:
        for log in folder.glob("*.log"):
            print(log.name, log.read_text()[-3000:])
        shutil.rmtree(folder)


def start(hosts, folder):
    names = (
        "RAY_AUTH_TOKEN",
        "AWS_ACCESS_KEY_ID",
        "AWS_SECRET_ACCESS_KEY",
        "MLFLOW_TRACKING_PASSWORD",
        "PGPASSWORD",
    )
    keys, services = {name: secrets.token_hex(16) for name in names}, hosts.services
    for name in ("home", "laptop", "ray", "s3", "postgres", "mlflow"):
        (folder / name).mkdir()
    (folder / "home" / "ray_bootstrap_config.yaml").write_text("{}")  # or a head asks which cloud it is in
    env = os.environ | keys | {
        "HOME": str(folder / "home"),
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{SEARCH}",
        "SWEEPER_STORE": "s3://sweeps/shared",
        "AWS_ENDPOINT_URL": f"http://{services.address}:8333",
        "AWS_ALLOW_HTTP": "true",
        "MLFLOW_TRACKING_URI": f"http://{services.address}:5000",
        "MLFLOW_TRACKING_USERNAME": "admin",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",
        "RAY_health_check_period_ms": "1000",
    }  # fmt: skip

    s3 = ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3", "-s3.ip.bind=0.0.0.0", "-s3.port.iceberg=0"]
    small = ["-master.telemetry=false", "-master.volumeSizeLimitMB=64", "-volume.max=30"]
    services.start("weed", "server", f"-dir={folder / 's3'}", *s3, *small, env=env, cwd=folder / "s3")
    nobody = ("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups")
    os.chown(folder / "postgres", 65534, 65534)
    (folder / "password").write_text(keys["PGPASSWORD"])
    initdb = ["initdb", "-U", "mlflow", "-A", "scram-sha-256", f"--pwfile={folder / 'password'}", "postgres"]
    services.run(*nobody, *initdb, env=env, cwd=folder, check=True)
    services.start(*nobody, "postgres", "-D", "postgres", "-k", "", "-h", "127.0.0.1", env=env, cwd=folder)
    services.start(
        *(sys.executable, "-m", "mlflow", "server", "--app-name", "basic-auth", "--workers", "1"),
        *("--host", services.address, "--allowed-hosts", f"{services.address}:5000"),
        *("--backend-store-uri", "postgresql+psycopg://mlflow@127.0.0.1/postgres"),
        cwd=folder / "mlflow",
        env=env | {
            "MLFLOW_AUTH_ADMIN_PASSWORD": keys["MLFLOW_TRACKING_PASSWORD"],
            "MLFLOW_FLASK_SERVER_SECRET_KEY": secrets.token_hex(16),
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        },
    )  # fmt: skip

    def node(host, *arguments, hidden):
        own = [f"--node-ip-address={host.address}", "--object-store-memory=100000000", "--block"]
        host.start(*SWEEPER, "node", *arguments, *own, hidden=hidden, env=env, cwd=folder / "home")

    def command(*arguments, host=hosts.laptop, status=0, **more):
        done = host.run(*SWEEPER, *arguments, env=env | more, cwd=folder / "laptop")
        assert status is None or done.returncode == status, done.stdout + done.stderr
        return done

    head = [
        "--head",
        "--num-cpus=0",
        f"--dashboard-host={hosts.head.address}",
        f"--temp-dir={folder / 'ray'}",
    ]
    node(hosts.head, *head, hidden=[folder / "laptop"])
    until(lambda: "Ray runtime started" in hosts.head.log.read_text())
    for worker in (hosts.first, hosts.second):
        node(
            worker,
            f"--address={hosts.head.address}:6379",
            "--num-cpus=1",
            hidden=[folder / "laptop", folder / "ray"],
        )
    bucket = "s3.bucket.create -name sweeps\ns3.bucket.list\n"
    until(lambda: "size" in services.run("weed", "shell", input=bucket, env=env).stdout)
    until(lambda: all("Ray runtime started" in host.log.read_text() for host in (hosts.first, hosts.second)))
    dashboard = f"http://{hosts.head.address}:8265"
    until(lambda: command("doctor", "--address", dashboard, status=None).returncode == 0)

    project = Project(folder / "laptop")
    project.write("slow.py", SLOW)
    project.write("parts/pace.py", f"GATE = {str(folder / 'gate')!r}")
    project.write("data.txt", "only on the laptop")
    config = TINY_REGRESSION | {
        "data": "data.txt",
        "train.steps": 1000,
        "train.log_every": 1,
        "transfer.donor.train.steps": 50,
        "transfer.depth": 2,
    }
    config["train"] = {
        name: value for name, value in config["train"].items() if name not in ("steps", "log_every")
    }
    axes = "sweep: {transfer.freeze: [false, true]}\nresources: {stack: 1}"
    project.write(
        "s.yaml",
        f"trainable: slow.py\nconfig: {config}\n{axes}",
    )

    def python(code):
        done = hosts.laptop.run(sys.executable, "-c", code, env=env, cwd=folder / "laptop")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return SimpleNamespace(
        hosts=hosts,
        command=command,
        dashboard=dashboard,
        project=project,
        keys=keys,
        python=python,
        folder=folder,
    )


def rows(service, name):
    return json.loads(service.command("results", name, "--format", "json", "--curves").stdout)


def test_a_wrong_token_or_password_is_refused(service):
    done = service.command(
        "submit", "s.yaml", "--address", service.dashboard, status=2, RAY_AUTH_TOKEN="wrong"
    )
    assert "refused the token" in done.stderr
    done = service.command(
        "doctor", status=1, MLFLOW_TRACKING_PASSWORD="wrong", AWS_SECRET_ACCESS_KEY="wrong"
    )
    assert [line.split()[1] for line in done.stdout.splitlines() if line.startswith("FAULT")] == [
        "store",
        "MLflow",
    ]


def test_what_the_cluster_cannot_give_is_refused_before_training(service):
    done = service.command(
        "submit", "s.yaml", "--address", service.dashboard, "--set", "resources.gpu=1", status=2
    )
    assert "2 nodes of 1 cores and 0 GPUs." in done.stderr
    own = {"SWEEPER_STORE": str(service.project.folder / "own"), "RAY_AUTH_MODE": "token"}
    done = service.command(
        "run",
        "s.yaml",
        "--address",
        "auto",
        host=service.hosts.head,
        status=2,
        RAY_TMPDIR=str(service.folder),
        **own,
    )
    assert "does not share the store" in done.stderr


def test_a_driver_on_the_head_shares_its_data_and_stores_no_secret(service):
    options = ["--address", f"{service.hosts.head.address}:6379", "--set", "name=careless", "--set", "seed=9"]
    done = service.command(
        "run", "s.yaml", *options, host=service.hosts.head, status=1, RAY_AUTH_MODE="token"
    )
    assert "careless with ***" in service.command("status", "careless").stdout
    written = [path.read_bytes() for path in service.project.folder.glob("reports/careless/*.*")]
    stored = service.python(
        "import json, obstore.store as s; b = s.from_url('s3://sweeps');"
        "print(json.dumps([bytes(b.get(o['path']).bytes()).decode('latin-1') for o in b.list().collect()]))"
    )
    everything = "".join([done.stdout, done.stderr, *stored, *(data.decode() for data in written)])
    assert "careless with" in everything and not [
        name for name, key in service.keys.items() if key in everything
    ]


def test_a_submitted_sweep_survives_a_stop_and_a_lost_node_and_equals_a_local_run(service):
    def saved(name):
        return [len(row["curves"].get("train_loss", ())) for row in rows(service, name)]

    service.command("submit", "s.yaml", "--address", service.dashboard)
    assert (
        "running already"
        in service.command("submit", "s.yaml", "--address", service.dashboard, status=2).stderr
    )
    until(lambda: all(saved("s")))
    service.command("stop", "s")
    until(lambda: "unfinished" in service.command("status", "s").stdout)
    stopped = saved("s")

    service.command("submit", "s.yaml", "--address", service.dashboard)
    service.command("submit", "s.yaml", "--address", service.dashboard, "--set", "name=twin")
    until(lambda: all(now > before for now, before in zip(saved("s"), stopped, strict=True)))
    assert "2 running" in service.command("status", "s").stdout
    service.hosts.second.kill()
    (service.folder / "gate").touch()
    log = service.command("logs", "s", "--follow").stdout
    assert "2 of 2 trials done" in log and not any(key in log for key in service.keys.values())
    assert "Another run is training" in service.command("logs", "twin", "--follow").stdout
    assert [line.split()[1] for line in service.command("list").stdout.splitlines() if line[0] in "st"][
        1:
    ] == ["finished"] * 2

    remote = rows(service, "s")
    service.project.sweeper("run", "s.yaml", "--set", "resources.gpu=0")
    assert remote == service.project.rows("s") and all(stopped)
    assert [row["curves"] for row in rows(service, "twin")] == [row["curves"] for row in remote]
    logged = service.python(
        "import json, mlflow; c = mlflow.MlflowClient(); e = c.get_experiment_by_name('s').experiment_id;"
        "print(json.dumps([[r.data.tags, r.info.status, sorted([m.step, m.value] for m in"
        " c.get_metric_history(r.info.run_id, 'train_loss'))] for r in c.search_runs([e])]))"
    )
    by_trial = {
        tags["sweeper.trial"]: (status, curve, int(tags.get("sweeper.from", 0)))
        for tags, status, curve in logged
    }
    assert len(logged) == len(by_trial) == 3
    for row in remote:
        status, curve, resumed_at = by_trial[row["trial"]]
        assert (status, curve) == ("FINISHED", row["curves"]["train_loss"]) and resumed_at > 0
    assert "The report" in service.command("report", "s").stdout
