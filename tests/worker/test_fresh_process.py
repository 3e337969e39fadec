"""Jobs under the real supervisor and fork server, one after another as on one slot."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

import sweeper
from sweeper.worker.supervisor import Supervisor


def run(project, code, text="", between=lambda: None):
    project.write("mine.py", code)
    supervisor = Supervisor()
    with project.dispatching(project.write("s.yaml", f"trainable: mine.py\n{text}")) as (dispatcher, _):
        try:
            while not dispatcher.is_done:
                dispatcher.tick(1)
                if dispatcher.outbox:
                    job = dispatcher.outbox.popleft()
                    supervisor.start(job)
                    status = supervisor.wait(100)
                    assert status.result, "the job has not ended"
                    dispatcher.update(job.number, status)
                    between()
        finally:
            supervisor.close()
    return sweeper.results("s")


def is_alive(process_id):
    deadline = time.monotonic() + 10
    while time.monotonic() < deadline:
        try:
            if psutil.Process(process_id).status() == psutil.STATUS_ZOMBIE:
                return False
        except psutil.NoSuchProcess:
            return False
        time.sleep(0.05)
    return True


def test_nothing_passes_from_one_job_to_the_next_and_each_has_the_main_thread(project):
    code = """
        import os, random, signal, threading
        import numpy as np, torch

        calls = []

        def train(config, trial):
            calls.append(1)
            signal.signal(signal.SIGTERM, signal.SIG_IGN)  # only the main thread may
            trial.report({"calls": len(calls), "double": torch.get_default_dtype() == torch.float64}, 0)
            trial.report({"in_project": os.path.exists("mine.py"), "process": os.getpid()}, 0)
            trial.report({"python": random.random(), "numpy": np.random.rand(), "torch": torch.rand(())}, 0)
            torch.set_default_dtype(torch.float64)
            os.chdir("/")
    """
    frame = run(project, code, "sweep: {n: {range: 3}}")
    assert frame[["calls", "double", "in_project"]].to_numpy().tolist() == [[1, 0, 1]] * 3
    assert [frame[name].nunique() for name in ("process", "python", "numpy", "torch")] == [3] * 4


WARM = """
import sys

had = {name: name in sys.modules for name in ("torch", "scipy.special", "joblib.testing", "helper")}

def train(config, trial):
    import torch, helper
    __import__("scipy.special"), __import__("joblib.testing")
    return had
"""


def test_the_server_imports_safe_libraries_ahead_and_never_the_users_code(project):
    project.write("helper.py", "")
    frame = run(project, WARM, "sweep: {n: {range: 2}}")
    seen = frame[["torch", "scipy.special", "joblib.testing", "helper"]].to_numpy().tolist()
    assert seen == [[1, 0, 0, 0], [1, 1, 0, 0]]


@pytest.mark.parametrize(
    "setting", ["os.environ[\n'NUMBA_DISABLE_JIT'\n] = off", "env = os.environ; env |= {KEY: off}"]
)
def test_a_variable_that_is_set_before_a_library_is_imported_has_its_effect(project, monkeypatch, setting):
    monkeypatch.delenv("NUMBA_DISABLE_JIT", raising=False)
    lines = [
        "import os",
        "KEY = 'NUMBA_DISABLE_JIT'",
        "def train(config, trial):",
        "    off = str(config['off'])",
        f"    {setting}",
        "    import numba",
        "    return {'seen': numba.config.DISABLE_JIT}",
    ]
    assert list(run(project, "\n".join(lines), "sweep: {off: [1, 0]}").seen) == [1, 0]


@pytest.mark.parametrize("statement", ["import sklearn.cluster", "__import__('sklearn.cluster')"])
def test_an_import_that_draws_after_a_seed_gives_every_trial_what_it_gives_alone(project, statement):
    code = f"import random\ndef train(config, trial):\n random.seed(0); {statement}; return {{'x': random.random()}}"
    frame = run(project, code, "sweep: {n: {range: 3}}")
    program = "import mine; print(mine.train(None, None)['x'])"
    alone = float(subprocess.run([sys.executable, "-c", program], capture_output=True, check=True).stdout)
    assert list(frame.x) == [alone] * 3


ENDING = """
import enum, threading, time
from pathlib import Path

class Metric(enum.StrEnum):
    LOSS = "loss"

log = open("log", "a")

def save():
    time.sleep(0.5)
    Path("saved").touch()

def train(config, trial):
    log.write("unflushed")
    threading.Thread(target=save).start()
    if config["forever"]:
        threading.Thread(target=time.sleep, args=[600]).start()
    trial.report({Metric.LOSS: 1})
"""


@pytest.mark.parametrize("forever", [False, True])
def test_a_job_ends_as_a_program_does_and_not_later_than_its_limit(project, monkeypatch, forever):
    if forever:
        monkeypatch.setattr("sweeper.worker.process_handle.EXIT_SECONDS", 3)
    assert list(run(project, ENDING, f"config: {{forever: {forever:d}}}").loss) == [1]
    assert (project.folder / "saved").exists()
    assert forever or (project.folder / "log").read_text() == "unflushed"


def test_a_python_that_the_trial_starts_imports_the_hashed_text_too(project, monkeypatch):
    monkeypatch.syspath_prepend(project.folder)
    code = """
        import joblib, helper

        def train(config, trial):
            open("helper.py", "w").write("def value(): return 22")
            return {"value": joblib.Parallel(2)([joblib.delayed(helper.value)()])[0]}
    """
    project.write("helper.py", "def value(): return 1")
    assert list(run(project, code).value) == [1]


def test_no_job_finds_cuda_started_by_the_server_or_by_an_earlier_job(project, gpu_machine, monkeypatch):
    for name, value in gpu_machine.items():
        monkeypatch.setenv(name, value)
    code = """
        import torch
        import trainables.regression

        def train(config, trial):
            before = torch.cuda.is_initialized()
            import trainables.transformer.kernels.gpu
            torch.ones(1, device="cuda")
            return {"before": before, "after": torch.cuda.is_initialized()}
    """
    frame = run(project, code, "sweep: {n: {range: 2}}")
    assert frame[["before", "after"]].to_numpy().tolist() == [[0, 1]] * 2


TROUBLE = """
import ctypes, os, re, subprocess, sys, time

def train(config, trial):
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
    print(child.pid, file=open("children", "a"), flush=True)
    if os.fork() == 0:  # it holds the job's connection open
        time.sleep(600)
    trial.report({"began": 1})
    if config["way"] == "segfault":
        ctypes.string_at(0)
    if config["way"] == "hold":
        re.match("(a+)+$", "a" * 99 + "b")  # with the interpreter's lock
"""


def test_a_crash_a_hang_and_a_leaked_process_end_with_their_job(project):
    frame = run(project, TROUBLE, "sweep: {way: [segfault, hold, none]}\nresources: {timeout: 2}")
    assert list(frame.status) == ["failed", "failed", "done"]
    assert "signal 11" in frame.error[0] and "It hung" in frame.error[1]
    store = project.plan("s.yaml").store
    assert 'mine.py", line 10' in store.failure(frame.trial[0]).traceback
    assert 'mine.py", line 12' in store.failure(frame.trial[1]).traceback
    assert not any(map(is_alive, map(int, (project.folder / "children").read_text().split())))


def test_a_killed_server_is_replaced(project):
    def kill_server():
        with suppress(ProcessLookupError):  # a job that met the dead one has ended too
            os.kill(int((project.folder / "server").read_text()), signal.SIGKILL)

    code = (
        "import os\ndef train(config, trial):\n    with open('server', 'w') as f: f.write(str(os.getppid()))"
    )
    assert list(run(project, code, "sweep: {n: {range: 3}}", kill_server).status) == ["done"] * 3


def test_a_job_runs_the_code_in_the_store_and_keeps_its_own_file(project):
    code = """
        from pathlib import Path

        def train(config, trial):
            from helper import VALUE
            Path(__file__).with_name(f"beside {config['n']}").touch()
            return {"value": VALUE}
    """
    helper = project.write("helper.py", "VALUE = 1\n")
    frame = run(project, code, "sweep: {n: {range: 2}}", between=lambda: helper.unlink(missing_ok=True))
    assert list(frame.value) == [1, 1] and len(list(project.folder.glob("beside *"))) == 2
    store = project.plan("s.yaml").store
    (key,) = store.result(frame.trial[0]).spec.sources
    assert store.code(key)["helper"] == "VALUE = 1\n"


def test_damaged_code_in_the_store_is_not_run_and_the_next_run_mends_it(project):
    def damage():
        (file,) = project.folder.glob("sweeps/code/*")
        file.write_text(file.read_text().replace("7", "8"))

    code = "def train(config, trial): return {'value': 7}"
    with pytest.raises(sweeper.RunError, match="is missing or damaged"):
        run(project, code, "sweep: {n: {range: 2}}", damage)
    assert list(run(project, code, "sweep: {n: {range: 2}}").value) == [7, 7]
