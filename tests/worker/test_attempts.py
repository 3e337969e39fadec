"""The dispatcher, attempts and the store together, in this process. test_command.py adds Ray."""

import hashlib
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

import sweeper
from sweeper import InputError
from tests.support import counted_steps, counter_space


def losses():
    frame = sweeper.results("counting", curves=True)
    return [list(rows.value) for _, rows in frame.groupby("trial", sort=False)]


def by_hand(steps, rate=1, switch=0):
    return [100 * min(step, switch) + rate * max(0, step - switch) for step in range(1, steps + 1)]


def test_raising_steps_continues_and_lowering_them_does_not_mislead(project):
    space = counter_space(project)
    for steps, trained in ((10, 10), (25, 15), (25, 0), (12, 2), (4, 4)):
        before = len(counted_steps(project))
        project.train(space, f"steps={steps}")
        assert len(counted_steps(project)) - before == trained
        assert losses() == [by_hand(steps)]


def test_a_shared_first_phase_trains_once(project):
    project.train(counter_space(project, "sweep: {switch: [3, 6], rate: [1, 2]}"))
    assert losses() == [by_hand(10, rate, switch) for switch in (3, 6) for rate in (1, 2)]
    assert len(counted_steps(project)) == 6 + 2 * 7 + 2 * 4


def test_a_trainable_without_prefixes_shares_nothing(project):
    space = counter_space(project, "sweep: {steps: [4, 6]}")
    source = project.folder / "counter.py"
    source.write_text(source.read_text().replace("def prefixes", "def unused"))
    project.train(space)
    assert len(counted_steps(project)) == 10


def test_a_need_trains_once_for_all_sweeps(project):
    space = counter_space(project, "config: {parent: 3, steps: 2}")
    project.train(space)
    project.train(space, "name=other", "rate=2")
    assert len(counted_steps(project)) == 10 + 2 + 2
    assert list(sweeper.results("other").loss) == [34]


def test_faults_touch_only_the_member_at_fault(project):
    space = counter_space(project, "sweep: {fault: ['', raise, diverge], parent: [null, -1]}")
    project.train(space)
    frame = sweeper.results("counting")
    assert list(frame.status) == ["done", "failed", "failed", "failed", "diverged", "failed"]
    assert frame.loss[0] == 10
    assert "Its need parent" in frame.error[1]
    assert "RuntimeError: as asked" in frame.error[2] and "counter.py:" in frame.error[2]
    again = project.plan(space)
    assert {frame.trial[0], frame.trial[4]} == again.stored


def test_followers_train_for_themselves_when_their_leader_fails(project):
    space = counter_space(project, "config: {fault: raise}\nsweep: {steps: [4, 10]}")
    project.train(space)
    assert list(sweeper.results("counting").status) == ["done", "failed"]


def test_a_damaged_checkpoint_costs_only_time(project):
    space = counter_space(project)
    project.train(space)
    (state,) = project.folder.glob("sweeps/files/*state*")
    state.write_bytes(b"cut")
    log = project.train(space, "steps=12")
    assert losses() == [by_hand(12)]
    assert "damaged" in log.warnings[0]


def test_a_function_goes_on_from_its_checkpoint_with_its_outputs(project):
    project.write(
        "f.py",
        """
        from pathlib import Path

        def train(config, trial):
            saved = trial.restore()
            start, total = saved or (0, 0)
            for step in range(start + 1, 7):
                total += step
                trial.report({"total": total, "start": start}, step=step)
                (trial.outputs / f"{step}.txt").write_text("")
                if step == 5 and not saved:
                    raise OSError("this once")
                if step % 2 == 0:
                    trial.checkpoint(total, step)
            trial.report({"files": len(list(trial.outputs.iterdir()))})
        """,
    )
    space = project.write("f.yaml", "trainable: f.py")
    project.train(space)
    assert list(sweeper.results("f").status) == ["failed"]
    project.train(space)
    frame = sweeper.results("f", curves=True).groupby("metric").value.apply(list)
    assert dict(frame) == {"total": [1, 3, 6, 10, 15, 21], "start": [0, 0, 0, 0, 4, 4], "files": [6]}
    assert not list(project.folder.glob("sweeps/checkpoints/*/*"))


def test_a_function_ends_at_a_loss_that_is_not_finite(project):
    project.write("f.py", "def train(config, trial):\n    while True: trial.report({'loss': float('inf')})")
    project.train(project.write("f.yaml", "trainable: f.py"))
    assert list(sweeper.results("f").status) == ["diverged"]


READER = """
import sweeper

class Config(sweeper.Config):
    data: sweeper.File

def train(config, trial):
    trial.report({"size": len(config.data.path.read_bytes())})
"""


def test_a_download_is_planned_by_its_checksum_and_then_checked(project):
    project.write("reader.py", READER)
    data = project.write("served/data.txt", "twelve bytes")
    digest = hashlib.sha256(data.read_bytes()).hexdigest()
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=data.parent))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    url = f"http://127.0.0.1:{server.server_port}/data.txt"
    space = project.write(
        "r.yaml", f"trainable: reader.py\nconfig: {{data: {{url: '{url}', sha256: '{digest}'}}}}"
    )
    try:
        plan = project.plan(space)
        assert plan.points == project.plan(space, "data=served/data.txt").points
        data.write_text("twelve bites")
        with pytest.raises(InputError, match="can't be downloaded"):
            plan.downloads[0].fetch()
        data.write_text("twelve bytes")
        plan.downloads[0].fetch()
    finally:
        server.shutdown()
        server.server_close()
    assert not project.plan(space).downloads
    project.train(space)
    assert list(sweeper.results("r")["size"]) == [12]


def test_a_need_may_be_another_file_with_a_config_of_its_own(project):
    body = "import sweeper\n\nclass Config(sweeper.Config):\n    n: int = 1\n\n"
    project.write(
        "sub/maker.py",
        body + "def train(config, trial):\n    (trial.outputs / 'n').write_text(str(config.n))",
    )
    needs = "def needs(config):\n    return {'made': sweeper.Need('sub/maker.py', {'n': 2 * config.n})}\n"
    train = (
        "def train(config, trial):\n    trial.report({'got': int((trial.needs['made'] / 'n').read_text())})"
    )
    project.write("user.py", body + needs + train)
    project.train(project.write("s.yaml", "name: é, with spaces\ntrainable: user.py\nsweep: {n: [1, 2]}"))
    assert list(sweeper.results("é, with spaces").got) == [2, 4]
