"""One folder, one sweep in it, and the real command."""

import hashlib
import json
import os
import random
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import psutil

from benchmarks.faults.services import Download, Services
from sweeper.analysis.results import Results
from sweeper.store.store import Store

DATA = b"some data\n" * 10_000
DIGEST = hashlib.sha256(DATA).hexdigest()
PATIENCE_SECONDS = 240
SUBJECTS: dict[str, dict[str, Any]] = {
    "numpy": {  # a need, shared first steps, kept weights, and members that stop early
        "trainable": str(Path(__file__).with_name("subject.py")),
        "config": {"shared": 20},
        "sweep": {"donor": [False, True], "rate": [0.01, 0.3], "seed": [0, 1, 2]},
        "keep": {"every": 40},
        "stop": {"metric": "loss", "patience": 30, "improvement": 0.02},
    },
    "transformer": {
        "trainable": "trainables.regression",
        "config": {
            "task": {"dim": 3, "pairs": 6},
            "model": {"layers": 2, "heads": 2, "width": 16},
            "train": {"steps": 200, "batch": 16, "lr": 3e-3, "eval_every": 50, "test_sequences": 16},
        },
        "sweep": {"transfer.depth": [0, 2], "seed": [0, 1, 2, 3]},
    },
}


class Breach(Exception):
    """A promise that was not kept."""


class Scene:
    def __init__(self, folder: Path, subject: str, seed: int, services: Services, undo: ExitStack) -> None:
        self.folder, self.subject, self.services, self.undo = folder, subject, services, undo
        self.name, self.random = folder.name, random.Random(seed)
        self.download = Download(DATA, undo)
        self.env = {
            **dict.fromkeys(("TMPDIR", "RAY_TMPDIR"), str(folder / "t")),
            "SWEEPER_STORE": str(folder / "sweeps"),
            "SWEEPER_CACHE": str(folder / "cache"),
            "SWEEPER_CHECKPOINT_SECONDS": "0.1",
            "MLFLOW_TRACKING_URI": "",
            "TORCHINDUCTOR_CACHE_DIR": str(folder / "cache"),  # by default it is a temporary folder
        }
        self.started: list[subprocess.Popen[bytes]] = []
        self.in_commit = False  # whether the fault came while a commit was being written
        self.damaged = False  # whether it was to a manifest
        folder.mkdir()
        undo.callback(self._end_all)

    def start(self) -> "subprocess.Popen[bytes]":
        if not self.started:
            (self.folder / "t").mkdir()
            space: dict[str, Any] = SUBJECTS[self.subject] | {
                "name": self.name,
                "resources": {"gpu": 0, "slots": 2},
            }
            space["report"] = {
                "figures": {"loss": {"curves": "loss" if self.subject == "numpy" else "train_loss"}}
            }
            if self.subject == "numpy":
                data = {"url": self.download.url, "sha256": DIGEST}
                space["config"] = space["config"] | {"data": data}
            (self.folder / "s.yaml").write_text(json.dumps(space))
            (self.folder / "cache").mkdir()
            for schema in (
                self.folder.parent.glob("ref-*/cache/mlflow-*") if self.random.random() < 0.8 else ()
            ):
                shutil.copy(schema, self.folder / "cache")
        with self.log.open("ab") as log:
            command = [sys.executable, "-m", "sweeper", "run", "s.yaml"]
            options: Any = {"cwd": self.folder, "stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self.started.append(
                subprocess.Popen(command, env=os.environ | self.env, start_new_session=True, **options)
            )
        return self.started[-1]

    @property
    def log(self) -> Path:
        return self.folder.with_suffix(".log")

    def reach(self, *moments: str) -> bool:
        """Wait for a random moment of one of these sorts. False if the command ends first."""
        moment = self.random.choice(moments or ("start", "training", "commit", "commit", "end"))
        process = self.started[0]
        journal, words = self.folder / "sweeps" / "journal", b"trials done in"
        seen, commits = set[str](), self.random.randint(1, 8)
        while moment != "start" and process.poll() is None:
            with suppress(FileNotFoundError):
                seen.update(name.partition("#")[0] for name in os.listdir(journal))  # noqa: PTH208
            if (words in self.log.read_bytes()) if moment == "end" else len(seen) >= commits:
                break
            time.sleep(0.02 if moment == "end" else 0.001)
        with suppress(subprocess.TimeoutExpired):
            process.wait({"start": 6, "training": 1, "commit": 0, "end": 1.5}[moment] * self.random.random())
        self.in_commit = journal.exists() and any(journal.iterdir())
        return process.poll() is None

    def ends(self, *statuses: int, within: float = PATIENCE_SECONDS, which: int = -1) -> int:
        """It must end in time, with one of these statuses, and with 0 only if nothing is left to do."""
        try:
            status = self.started[which].wait(within)
        except subprocess.TimeoutExpired:
            raise Breach(f"it had not ended after {within} s") from None
        if status not in statuses:
            raise Breach(f"its status was {status}")
        if status == 0 and not all(sample.outcome.ended for sample in self.results().samples):
            raise Breach("its status was 0 with trials unfinished")
        return status

    def results(self) -> Results:
        return Results(store := self.store(), store.sweeps.get(self.name))

    def store(self) -> Store:
        return Store(self.env["SWEEPER_STORE"])

    def settle(self) -> list[str]:
        """The processes that are still there after a few seconds."""
        deadline = time.monotonic() + 10
        while (alive := [process.name() for process in self.processes()]) and time.monotonic() < deadline:
            time.sleep(0.1)
        return alive

    def processes(self) -> Iterator[psutil.Process]:
        """All that its commands have started. Each command leads a session of its own."""
        for process in psutil.process_iter():
            with suppress(psutil.Error, OSError):
                if (
                    os.getsid(process.pid) in [own.pid for own in self.started]
                    and process.status() != "zombie"
                ):
                    yield process

    def _end_all(self) -> None:
        for process in self.processes():
            with suppress(psutil.Error):
                process.kill()
