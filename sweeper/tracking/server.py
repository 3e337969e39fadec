"""A light MLflow server for one person, on loopback."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from tempfile import TemporaryFile

import psutil

from sweeper.contract.errors import InputError
from sweeper.contract.secrets import QUIET, scrub
from sweeper.tracking.location import tracking_uri

HOST = "127.0.0.1"


@contextmanager
def serve(port: int) -> Iterator["subprocess.Popen[bytes]"]:
    """Start an MLflow server, and yield its process once it is listening.

    With one worker and no job runner it needs 0.5 GB, and not 3.
    """
    if _is_listening(port):
        raise InputError(f"Port {port} is in use. If that is MLflow, open it; or give another with --port.")
    settings = {"MLFLOW_BACKEND_STORE_URI": tracking_uri(), "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    command = [sys.executable, "-m", "mlflow", "server", f"--host={HOST}", f"--port={port}", "--workers=1"]
    with TemporaryFile() as log:
        server = subprocess.Popen(command, env=os.environ | QUIET | settings, stdout=log, stderr=log)
        try:
            while not _is_listening(port):
                if server.poll() is not None:
                    log.seek(0)
                    raise InputError(
                        scrub(f"MLflow did not start:\n{log.read()[-1000:].decode(errors='replace')}")
                    )
                time.sleep(0.1)
            yield server
        finally:
            with suppress(psutil.NoSuchProcess):
                processes = [psutil.Process(server.pid), *psutil.Process(server.pid).children(recursive=True)]
                for process in processes:
                    with suppress(psutil.NoSuchProcess):
                        process.terminate()
                psutil.wait_procs(processes, timeout=5)


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
