"""Timing a whole command in a folder of its own."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil

ROOT = Path(__file__).parent.parent


class Timing(NamedTuple):
    seconds: float
    output: str
    cpu_seconds: float  # of the command's own process
    memory: int  # its own peak, in bytes


def timed(folder: Path, *arguments: str, status: int = 0) -> Timing:
    """`python` with these arguments."""
    env = os.environ | {"PYTHONPATH": str(ROOT), "SWEEPER_STORE": "sweeps", "MLFLOW_TRACKING_URI": ""}
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        began, cpu, memory = time.perf_counter(), 0.0, 0
        process = psutil.Popen([sys.executable, *arguments], cwd=folder, env=env, stdout=out, stderr=err)
        while process.status() != psutil.STATUS_ZOMBIE:
            cpu, memory = sum(process.cpu_times()[:2]), max(memory, process.memory_info().rss)
            time.sleep(0.01 if time.perf_counter() - began < 10 else 0.1)
        seconds = time.perf_counter() - began
        out.seek(0)
        err.seek(0)
        if process.wait() != status:
            raise subprocess.SubprocessError(out.read() + err.read())
        return Timing(seconds, out.read(), cpu, memory)


def sweeper(folder: Path, *arguments: str, status: int = 0) -> Timing:
    return timed(folder, "-m", "sweeper", *arguments, status=status)
