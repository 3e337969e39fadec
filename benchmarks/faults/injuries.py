"""The faults. Each starts a sweep, harms it, and sees it end. It returns False if the sweep ended unharmed."""

import os
import signal
import sqlite3
import subprocess
import time
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial

import psutil

from benchmarks.faults.scene import DATA, DIGEST, PATIENCE_SECONDS, Scene
from benchmarks.faults.services import KEYS, Relay

DURING = ("training", "commit")
LEFT = (130, 0)  # 0 if the signal came with its last breath


def kill_worker(scene: Scene) -> bool:
    scene.start()
    workers = []
    if scene.reach(*DURING):
        workers = list(filter(_is_worker, scene.processes()))
        count = scene.random.randint(min(1, len(workers)), len(workers))
        for worker in scene.random.sample(workers, count):
            with suppress(psutil.NoSuchProcess):
                worker.kill()
    scene.ends(0)
    return bool(workers)


def _is_worker(process: psutil.Process) -> bool:
    """Whether it is one of Tune's actors, a fork server, or a job's process, which has its server's command."""
    with suppress(psutil.Error):
        command = " ".join(process.cmdline())
        return "JobTrainable" in command or "fork_server" in command
    return False


def kill_driver(scene: Scene, *moments: str) -> bool:
    driver = scene.start()
    if scene.reach(*moments):
        driver.kill()
    return scene.ends(-signal.SIGKILL, 0) != 0


def interrupt(scene: Scene, number: signal.Signals, times: int = 1) -> bool:
    """A terminal's Ctrl-C goes to the whole group. Until Python has started, a signal simply ends it."""
    driver = scene.start()
    for _ in range(times if scene.reach() else 0):
        with suppress(ProcessLookupError):
            (os.killpg if number == signal.SIGINT else os.kill)(driver.pid, number)
        time.sleep(0.1)
    return scene.ends(*LEFT, -number, within=9.9 if times == 1 else 2) != 0


def full_disk(scene: Scene) -> bool:
    """The store, MLflow, the report and every temporary file are on it."""
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=256m", "disk", scene.folder], check=True)
    scene.undo.callback(lambda: subprocess.run(["umount", "--lazy", scene.folder]))
    scene.start()
    harmed, ballast = scene.reach(), scene.folder / "ballast"
    deadline = time.monotonic() + PATIENCE_SECONDS
    with ballast.open("wb", buffering=0) as file:
        # Whatever the sweep frees is taken again.
        while scene.started[0].poll() is None and time.monotonic() < deadline:
            with suppress(OSError):
                for size in (2**24, 4096):
                    while file.write(bytes(size)) == size:
                        pass
            with suppress(subprocess.TimeoutExpired):
                scene.started[0].wait(0.05)
    ballast.unlink()
    scene.ends(0, 1, 2, within=0)  # 2 if the store could not even be opened
    return harmed


def mlflow_trouble(scene: Scene, slow: bool) -> bool:
    relay = Relay(scene.services.mlflow(), scene.undo)
    scene.env["MLFLOW_TRACKING_URI"] = relay.url
    scene.start()
    harmed = scene.reach("start", *DURING)
    relay.down, relay.delay = not slow, 0.3 * slow
    _wait(scene, scene.random.choice((3, 20)))
    relay.down, relay.delay = False, 0
    scene.ends(0)
    return harmed


def mlflow_locked(scene: Scene) -> bool:
    scene.start()
    harmed = scene.reach("start", *DURING)
    with closing(sqlite3.connect(scene.folder / "mlflow.db", timeout=60)) as database:
        database.execute("BEGIN EXCLUSIVE")
        _wait(scene, scene.random.choice((3, 10, 60)))
    scene.ends(0)
    return harmed


def store_outage(scene: Scene) -> bool:
    relay = Relay(scene.services.s3(), scene.undo)
    scene.env |= KEYS | {"AWS_ENDPOINT": relay.url, "SWEEPER_STORE": f"s3://sweeps/{scene.name}"}
    scene.start()
    while scene.started[0].poll() is None and not scene.store().checkpoints.steps():
        time.sleep(0.2)
    _wait(scene, 2 * scene.random.random())
    harmed = relay.down = scene.started[0].poll() is None
    _wait(scene, scene.random.uniform(1, 15))
    relay.down = False
    scene.ends(0)
    return harmed


def damage(scene: Scene) -> bool:
    """After a kill, one of the store's checkpoints or results is cut, changed or deleted."""
    if not kill_driver(scene, *DURING):
        return False
    scene.settle()
    store = scene.folder / "sweeps"
    files = sorted(
        [*store.glob("files/*safetensors"), *store.glob("checkpoints/*/*.json"), *store.glob("trials/*.json")]
    )
    if not files:
        return False
    content = bytearray((file := scene.random.choice(files)).read_bytes())
    at, how = scene.random.randrange(len(content)), scene.random.choice(("cut", "flip", "delete"))
    content[at] ^= 0x80
    scene.damaged = file.suffix == ".json"
    file.write_bytes(content[:at] if how == "cut" else content)
    if how == "delete" and file.suffix != ".json":
        file.unlink()
    return True


def bad_download(scene: Scene) -> bool:
    at = scene.random.randrange(len(DATA))
    scene.download.content = scene.random.choice((DATA[:at], DATA[:at] + b"?" + DATA[at + 1 :]))
    scene.start()
    scene.ends(2)
    # The copy on the disk is damaged too.
    (scene.folder / "cache" / DIGEST).write_bytes(scene.download.content)
    scene.download.content = DATA
    return True


def two_runs(scene: Scene) -> bool:
    scene.start()
    harmed = scene.random.random() < 0.5 or scene.reach("start", *DURING)
    scene.start()
    scene.ends(0, which=0)
    scene.ends(0, which=1)
    return harmed


def _wait(scene: Scene, seconds: float) -> None:
    with suppress(subprocess.TimeoutExpired):
        scene.started[0].wait(seconds)


FAULTS: dict[str, Callable[[Scene], bool]] = {
    "kill -9 of workers": kill_worker,
    "kill -9 of the driver": kill_driver,
    "Ctrl-C": partial(interrupt, number=signal.SIGINT),
    "Ctrl-C twice": partial(interrupt, number=signal.SIGINT, times=2),
    "SIGTERM": partial(interrupt, number=signal.SIGTERM),
    "a full disk": full_disk,
    "MLflow down": partial(mlflow_trouble, slow=False),
    "MLflow slow": partial(mlflow_trouble, slow=True),
    "MLflow locked": mlflow_locked,
    "the object store down": store_outage,
    "a damaged checkpoint or result": damage,
    "a cut or corrupt download": bad_download,
    "two runs at once": two_runs,
}
