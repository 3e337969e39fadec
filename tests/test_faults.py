"""Faults, on the real command. `python -m benchmarks faults` has the whole harness."""

import os
import shutil
import signal
import subprocess
import sys
import textwrap
import time
from contextlib import suppress

import psutil
import pytest

import sweeper
from tests.support import ROOT, counted_steps, counter_space

needs_root = pytest.mark.skipif(os.geteuid() != 0 or not shutil.which("ip"), reason="needs root and iproute2")


def test_a_few_seeded_faults_lose_and_double_nothing():
    """Workers killed, the driver killed, and Ctrl-C."""
    command = [sys.executable, "-m", "benchmarks", "faults", "--runs", "3", "--jobs", "3"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=900)
    assert (done.returncode, done.stderr.count(": kept")) == (0, 3), done.stdout + done.stderr


@pytest.mark.parametrize("earlier_ones_too", [False, True])
def test_a_lost_shared_checkpoint_is_made_again_by_the_stack_that_made_it(project, earlier_ones_too):
    space = counter_space(
        project, "config: {switch: 4}\nsweep: {rate: [1, 2], seed: [0, 1]}\nresources.slots: 1"
    )
    log = project.train(space)
    plan = log.plan
    leaders, followers = ({member.trial for member in stack} for stack in log.placement.stacks)
    for id in followers:
        (project.folder / "sweeps" / "trials" / f"{id}.json").unlink()
        plan.store.checkpoints.drop(plan.graph[id].checkpoint_id(10), kept=True)
    (state,) = project.folder.glob(
        f"sweeps/{plan.store.checkpoints.at(plan.graph[id].checkpoint_id(4)).prefix}*state*"
    )
    state.write_bytes(b"cut")
    for id in leaders if earlier_ones_too else ():
        (
            project.folder / "sweeps" / "checkpoints" / plan.graph[id].checkpoint_id(2).key / "2.latest.json"
        ).touch()
    project.train(space)
    assert list(sweeper.results("counting").loss) == [406, 406, 412, 412]
    assert {trial for trial, step, _ in counted_steps(project) if int(step) <= 4} == leaders


def test_a_member_that_hangs_fails_alone_with_its_place(project):
    space = counter_space(project, "sweep: {fault: ['', hang]}\nresources: {timeout: 1, slots: 1}")
    source = project.folder / "counter.py"
    hang = "time.sleep(self.configs[0].pause + 999 * any(c.fault == 'hang' for c in self.configs))"
    source.write_text(source.read_text().replace("time.sleep(self.configs[0].pause)", hang))
    project.sweeper("run", space, status=1)
    assert [row["status"] for row in project.rows("counting")] == ["done", "failed"]
    assert "It hung: it reported nothing for 1 s" in sweeper.status("counting")
    assert "counter.py" in (project.folder / "reports" / "counting" / "index.html").read_text()


def test_a_sweep_in_which_everything_fails_stops_early_but_not_for_one_broken_arm(project):
    space = counter_space(project, "sweep: {fault: [raise, ''], seed: {range: 40}}\nresources: {stack: 1}")
    assert "Every trial so far has failed" in project.train(space, "fault=raise").warnings[0]
    assert sweeper.results("counting").status.value_counts().to_dict() == {"pending": 28, "failed": 12}
    project.train(
        space, "sweep={fault: null}", "fault={arms: {bad: {fault: raise}, good: {rate: [1, 2, 3, 4, 5, 6]}}}"
    )
    assert sweeper.results("counting").status.value_counts().to_dict() == {"done": 240, "failed": 40}


def test_a_damaged_result_or_need_is_trained_again(project):
    space = counter_space(project, "config: {parent: 3}")
    need, point = project.train(space).plan.trials
    store = project.plan(space).store
    for trial, part in ((point, "curves.safetensors"), (need, "total")):
        (file,) = (project.folder / "sweeps").glob(f"{store.result(trial).prefix}*{part}")
        file.write_bytes(b"cut")
    for checkpoint in project.folder.glob("sweeps/checkpoints/*/*"):
        checkpoint.unlink()
    assert "is trained again" in project.sweeper("run", space).stderr
    assert list(sweeper.results("counting").loss) == [40] and len(counted_steps(project)) == 40


def test_damaged_records_are_made_again(project):
    space = counter_space(project, "keep: [5]")
    project.train(space)
    for record in [*project.folder.glob("sweeps/trials/*"), *project.folder.glob("sweeps/sweeps/*")]:
        record.write_bytes(record.read_bytes()[:50])
    assert (
        "is damaged. `sweeper run` makes it again" in project.sweeper("results", "counting", status=2).stderr
    )
    project.sweeper("run", space)
    assert list(sweeper.results("counting").loss) == [10]


def test_a_deleted_mlflow_database_is_rebuilt_with_the_earlier_points_too(project):
    space = counter_space(project)
    for rate in (1, 2):
        project.train(space, f"rate=[{rate}]")
    assert [list(sweeper.results("counting", earlier=earlier).loss) for earlier in (False, True)] == [
        [20],
        [10],
    ]
    for _ in range(2):
        project.sweeper("report", "counting")
        runs = subprocess.run([sys.executable, "-c", RUNS], capture_output=True, text=True, check=True).stdout
        assert runs.split() == ["10.0", "20.0"]
        (project.folder / "mlflow.db").unlink()


RUNS = """
import sqlite3
print(*sorted(row[0] for row in sqlite3.connect("mlflow.db").execute("SELECT value FROM latest_metrics")))
"""
WATCHER = """
import socket, subprocess, sys, time
import psutil

def tries():
    '''The kernel counts what had no route, and datagrams, such as a name's lookup.'''
    lines = [line.split() for line in open("/proc/net/snmp")]
    counts = {names[0] + name: n for names, ns in zip(lines[::2], lines[1::2]) for name, n in zip(names, ns)}
    counts |= dict(line.split() for line in open("/proc/net/snmp6"))
    watched = ("Ip:OutNoRoutes", "Udp:OutDatagrams", "Ip6OutNoRoutes", "Udp6OutDatagrams")
    return sum(int(counts[name]) for name in watched)

addresses = set()
with subprocess.Popen([sys.executable, "-m", "sweeper", "run", "counting.yaml"], stdout=sys.stderr) as run:
    while run.poll() is None:
        addresses |= {end.ip for own in psutil.net_connections() for end in (own.laddr, own.raddr) if end}
        time.sleep(0.02)
print(run.returncode, tries(), *sorted(addresses))
socket.socket(type=socket.SOCK_DGRAM).sendto(b"", ("127.0.0.1", 9))
print(tries())
"""


@needs_root
def test_a_default_run_opens_no_socket_beyond_loopback_and_tries_no_other_address(project):
    """In a network namespace with no route out, a new home, and none of the variables that quieten Ray or MLflow."""
    counter_space(project, "config: {steps: 100, pause: 0.01}")
    env = {"HOME": str(project.folder), **{name: os.environ.get(name, "") for name in ("PATH", "PYTHONPATH")}}
    inside = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh", sys.executable, "-c"]
    done = subprocess.run(
        [*inside, textwrap.dedent(WATCHER)], env=env, capture_output=True, text=True, timeout=600
    )
    (status, tries, *addresses), (control,) = (line.split() for line in done.stdout.splitlines())
    assert (status, tries, control) == ("0", "0", "1"), done.stderr
    assert addresses and set(addresses) <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


def test_a_second_ctrl_c_ends_it_while_a_library_holds_the_main_thread():
    endless = "WITH RECURSIVE c(x) AS (SELECT 1 UNION ALL SELECT x + 1 FROM c) SELECT count(*) FROM c"
    program = f"""
        import sqlite3
        from sweeper.host import signals
        signals.install_handlers()
        print(flush=True)
        sqlite3.connect(":memory:").execute({endless!r}).fetchall()
    """
    with subprocess.Popen([sys.executable, "-c", textwrap.dedent(program)], stdout=subprocess.PIPE) as child:
        try:
            child.stdout.readline()
            for _ in range(2):
                time.sleep(0.5)
                child.send_signal(signal.SIGINT)
            assert child.wait(7) == 130  # one alone would end it after 9 s
        finally:
            child.kill()


@pytest.mark.parametrize("then", ["pass", "trial.outputs.mkdir(parents=True)"])
def test_a_trial_whose_folder_is_cleared_away_under_it_is_not_stored_without_its_outputs(project, then):
    """As when its driver is killed, and the worker lives a moment longer."""
    source = f"""
        import os
        from sweeper.host import scratch

        def train(config, trial):
            (trial.outputs / "weights").write_text("1")
            if not os.path.exists({str(project.folder / "again")!r}):
                scratch.remove_all()
                {then}
            trial.report({{"loss": 1}}, step=1)
    """
    project.write("own.py", textwrap.dedent(source))
    space = project.write("own.yaml", "trainable: own.py")
    with pytest.raises(sweeper.RunError, match="temporary folder was removed"):
        project.train(space)
    assert list(sweeper.results("own").status) == ["pending"]
    project.write("again", "")
    plan = project.train(space).plan
    assert "outputs/weights" in plan.store.result(plan.points[0].trial).files


KILLS_ITS_ACTOR = """
    def advance(self, start, stop):
        if not os.path.exists("killed"):
            Path("killed").write_text(str(os.getpid()))
            psutil.Process().parent().parent().kill()
            time.sleep(600)
"""


def test_a_job_ends_with_its_actor_and_its_stack_goes_on_whole(project):
    space = counter_space(project, "sweep: {seed: {range: 4}}\nresources: {slots: 1}")
    source = project.folder / "counter.py"
    edited = source.read_text().replace("\n    def advance(self, start, stop):\n", KILLS_ITS_ACTOR)
    source.write_text(f"import psutil\n{edited}")
    assert "A worker has died" in project.sweeper("run", space).stderr
    plan = project.plan(space)
    assert [plan.store.result(point.trial).info["stack_size"] for point in plan.points] == ["4"] * 4
    with suppress(psutil.NoSuchProcess):
        assert psutil.Process(int((project.folder / "killed").read_text())).status() == psutil.STATUS_ZOMBIE


def test_damage_that_is_found_before_any_stack_starts_does_not_stall_the_run(project):
    space = counter_space(project, "config: {parent: 3}")
    need, point = project.train(space).plan.trials
    (project.folder / "sweeps" / "trials" / f"{point}.json").unlink()
    (project.folder / "sweeps" / "trials" / f"{need}.json").write_text("{")
    command = [sys.executable, "-m", "sweeper", "run", str(space)]
    subprocess.run(command, check=True, timeout=120)  # Tune's own wait is ten minutes
    assert list(sweeper.results("counting").loss) == [40]
