"""What sweeper assumes of Ray beyond its public interface, and how it uses Tune."""

import ast
import inspect
import json
import subprocess
import sys

import pytest

from tests.support import ROOT, counter_space

PRIVATE = ("ray._", "ray.core", "ray.experimental", "ray.autoscaler", "ray.dashboard", "unittest")


def test_rays_private_names_are_in_one_file_and_no_mock_is_in_the_product():
    users = set()
    for file in [*ROOT.glob("sweeper/**/*.py"), *ROOT.glob("trainables/**/*.py")]:
        for node in ast.walk(ast.parse(file.read_text("utf-8"))):
            names = [ast.unparse(node)] if isinstance(node, ast.Attribute) else []
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [
                    ".".join(filter(None, [getattr(node, "module", ""), alias.name])) for alias in node.names
                ]
            if isinstance(node, ast.Constant):
                names = [str(node.value)]
            users |= {(file.name, name.partition(".")[0]) for name in names if name.startswith(PRIVATE)}
    assert users == {("ray_internals.py", "ray")}


def test_ray_still_calls_what_is_replaced_in_it():
    import ray
    from ray._private import node, services

    assert "ray._private.utils.set_sigterm_handler(" in inspect.getsource(inspect.unwrap(ray.init))
    assert "ray_constants.ENABLE_RAY_CLUSTER" in inspect.getsource(services.get_node_ip_address)
    head = inspect.getsource(node.Node.start_head_processes)
    assert "self.start_monitor(" in head and "self.start_api_server(" in head


STARTS = """
import json, signal, sys
import psutil, ray, sweeper
from ray._private.node import Node
from sweeper.cluster import session
from sweeper.planning.slots import Slots

failures, start = int(sys.argv[1]), Node.start_ray_processes

def start_slowly(node):
    global failures
    start(node)
    failures -= 1
    if failures >= 0:
        raise Exception("The current node timed out during startup.")

Node.start_ray_processes = start_slowly
handler = signal.getsignal(signal.SIGTERM)
try:
    with session.private(Slots(count=1, cpu=1, gpu=0, hardware="CPU", stack=None)):
        children = [child for child in psutil.Process().children(recursive=True) if child.status() != "zombie"]
        commands = " ".join(" ".join(child.cmdline()) for child in children)
        answer = {
            "task": ray.get(ray.remote(lambda: 7).remote()),
            "address": ray.nodes()[0]["NodeManagerAddress"],
            "servers": sum(child.name() == "gcs_server" for child in children),
            "extras": [name for name in ("dashboard/dashboard.py", "/monitor.py") if name in commands],
            "same handler": signal.getsignal(signal.SIGTERM) == handler,
        }
except sweeper.RunError as error:
    answer = str(error)
print(json.dumps(answer))
"""


def start_after(failures):
    done = subprocess.run(
        [sys.executable, "-c", STARTS, str(failures)], capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    return json.loads(done.stdout)


def test_a_start_that_times_out_is_tried_again_and_gives_a_bare_ray_on_loopback():
    """Here the program has imported ray first."""
    assert start_after(1) == {
        "task": 7,
        "address": "127.0.0.1",
        "servers": 1,
        "extras": [],
        "same handler": True,
    }


def test_a_start_that_always_times_out_is_told_plainly():
    message = start_after(9)
    assert message.startswith("Ray did not start on this machine in 3 tries.") and "timed out" in message


LISTENS = """
import json, sweeper
from sweeper.cluster import tune

fit = tune.fit

def listening(*arguments, **options):
    grid = fit(*arguments, **options)
    answer = [{"pid": each.metrics["pid"], "trials": each.metrics.get("trials")} for each in grid]
    open("answer.json", "w").write(json.dumps(answer))

tune.fit = listening
sweeper.run("counting.yaml")
"""


@pytest.fixture
def tune_results(project):
    def run(body):
        counter_space(project, body)
        subprocess.run([sys.executable, "-c", LISTENS], check=True, capture_output=True, timeout=600)
        return json.loads((project.folder / "answer.json").read_text())

    return run


def test_each_stack_is_one_tune_trial_with_its_members_metrics(tune_results):
    results = tune_results("sweep: {rate: [1, 2, 3, 4]}\nresources: {slots: 1, stack: 2, gpu: 0}")
    assert [sorted(metrics["loss"] for metrics in each["trials"].values()) for each in results] == [
        [10, 20],
        [30, 40],
    ]


def test_short_jobs_in_rounds_keep_both_their_actors(tune_results):
    search = "search: {method: tpe, trials: 16, batch: 2, metric: loss}"
    results = tune_results(f"sweep: {{rate: {{uniform: [0, 1]}}}}\n{search}\nresources: {{slots: 2, gpu: 0}}")
    assert sum(bool(each["trials"]) for each in results) == 16 and len({each["pid"] for each in results}) == 2


def test_a_free_slots_actor_is_started_while_a_need_trains(tune_results):
    results = tune_results("config: {parent: 3}\nsweep: {rate: [1, 2]}\nresources: {slots: 2, gpu: 0}")
    need, standby, *points = results
    assert need["trials"] and not standby["trials"] and need["pid"] != standby["pid"]
    assert {each["pid"] for each in points if each["trials"]} <= {need["pid"], standby["pid"]}
