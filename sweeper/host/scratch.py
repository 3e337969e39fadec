"""Temporary folders that don't outlast a killed process: its janitor removes them, or else the next run."""

import fcntl
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

PREFIX = "sweeper.tmp"

_locks: dict[Path, int] = {}  # this process's folders, each with the descriptor that locks it


@contextmanager
def folder(within: str | Path | None = None) -> Iterator[Path]:
    """Yield a new temporary folder, and remove it afterwards.

    This process holds a lock on the folder, which the system releases however the process ends.
    """
    within = within or temp_root()
    while True:
        path = Path(tempfile.mkdtemp(prefix=PREFIX, dir=within))
        with suppress(FileNotFoundError), _opened(path) as handle:  # until it is locked, it looks abandoned
            fcntl.flock(handle, fcntl.LOCK_EX)
            if path.exists():
                lock = os.dup(handle)
                break
    _locks[path] = lock
    try:
        yield path
    finally:
        _remove(path)
        os.close(_locks.pop(path))


def is_intact(path: Path) -> bool:
    """Whether one of this process's folders has lost nothing. One that is in another's goes when that does."""
    with suppress(FileNotFoundError):
        return os.path.samestat(path.stat(), os.fstat(_locks[path]))
    return False


def temp_root() -> str:
    """The system's folder for temporary files."""
    return tempfile.gettempdir()


def ray_temp_root() -> str:
    """Where Ray's folder goes. It holds sockets, whose paths may have only 103 bytes."""
    return os.environ.get("RAY_TMPDIR") or "/tmp"


def remove_abandoned(*parents: str) -> None:
    """Remove the temporary folders in these parents that no process has locked."""
    for parent in parents:
        for path in Path(parent).glob(f"{PREFIX}*"):
            with suppress(OSError), _opened(path) as handle:
                fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
                kill_writers(path)
                _remove(path)


@contextmanager
def janitor() -> Iterator[None]:
    """Run a process that sleeps until this one dies, and then removes the folders that it has left."""
    program = (
        f"import sys; sys.stdin.read(); import {__name__} as scratch; scratch.remove_abandoned(*sys.argv[1:])"
    )
    options: Any = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "process_group": 0}
    with subprocess.Popen(
        [sys.executable, "-Pc", program, ray_temp_root(), temp_root()], stdin=subprocess.PIPE, **options
    ) as process:
        try:
            yield
        finally:
            process.kill()


def remove_all() -> None:
    """Remove all of this process's temporary folders."""
    for path in list(_locks):
        _remove(path)


def _remove(path: Path) -> None:
    """Remove a folder.

    It is first renamed, so a worker that is still in it finds all of its files or none.
    """
    with suppress(OSError):
        path = path.rename(f"{path}-gone")
    shutil.rmtree(path, ignore_errors=True)


def kill_writers(folder: Path) -> None:
    """Kill the other processes that are writing in a folder.

    Ray's agents outlast a killed driver by a minute, and are known by the logs that they write there.
    """
    import psutil

    for process in psutil.process_iter():
        with suppress(psutil.Error):
            written = (file.path for file in process.open_files() if getattr(file, "mode", "r") != "r")
            is_writer = any(Path(path).is_relative_to(folder.resolve()) for path in written)
            if is_writer and process.pid != os.getpid():
                process.kill()


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    handle = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        yield handle
    finally:
        os.close(handle)
