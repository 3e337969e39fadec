"""The inside of a job's fresh process. The trainable has the main thread, and another talks to the supervisor."""

import atexit
import faulthandler
import gc
import io
import os
import signal
import sys
import threading
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import NamedTuple, NoReturn

from sweeper.contract.secrets import ScrubbedStream
from sweeper.host import imports
from sweeper.planning.snapshot import installed_modules
from sweeper.worker import preload
from sweeper.worker.job import JobStatus
from sweeper.worker.runner import JobRunner

STATUS_SECONDS = 0.1
DUMP_SIGNAL = (
    signal.SIGUSR2
)  # has it write each thread's traceback, even while a library holds the interpreter


class Started(NamedTuple):
    """The process's first message. A `JobStatus` then follows again and again."""

    process_id: int


class Ended(NamedTuple):
    """The process's last message."""

    status: JobStatus
    imported: list[str]  # the libraries' modules that it had to import itself


class Reporter:
    """Sends the job's status, and listens for a request to stop. The job does not outlive its supervisor."""

    def __init__(self, connection: Connection, runner: JobRunner) -> None:
        self._connection = connection
        self._runner = runner
        self._sending = threading.Lock()
        self._has_ended = False
        threading.Thread(target=self._keep_reporting, daemon=True).start()

    def send_status(self) -> None:
        with self._sending:
            if not self._has_ended:
                self._connection.send(self._runner.status())

    def send_end(self, message: Ended) -> None:
        with self._sending:
            self._has_ended = True
            self._connection.send(message)

    def _keep_reporting(self) -> None:
        try:
            while True:
                if self._connection.poll(STATUS_SECONDS):
                    self._connection.recv()
                    self._runner.stopping.set()
                self.send_status()
        except (EOFError, OSError):
            os.killpg(0, signal.SIGKILL)


def main(connection: Connection) -> NoReturn:
    """Run the job that the supervisor sends. It never returns into the server that it was forked from."""
    try:
        _run(connection)
        _finalize()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def _run(connection: Connection) -> None:
    os.setpgid(0, 0)  # so that all that it starts can be killed with it
    process_id = os.getpid()
    connection.send(Started(process_id))
    job, traceback_file = connection.recv()

    # Only this node knows its secrets.
    sys.stdout, sys.stderr = ScrubbedStream(sys.stdout), ScrubbedStream(sys.stderr)
    tracebacks = os.open(traceback_file, os.O_WRONLY | os.O_APPEND)
    faulthandler.enable(tracebacks)
    faulthandler.register(DUMP_SIGNAL, tracebacks)
    preload.after_fork()
    last_preloaded = imports.latest()

    runner = JobRunner(job)
    reporter = Reporter(connection, runner)
    # The time limit starts with this status, which a trainable that holds the interpreter would never let out.
    status = runner.run(before_training=reporter.send_status)
    if os.getpid() != process_id:  # a process that the trainable forked, and that has come back through it
        os._exit(1)
    users_modules = installed_modules()
    reporter.send_end(
        Ended(status, [name for name in imports.since(last_preloaded) if name not in users_modules])
    )


def _finalize() -> None:
    """Do what Python does as a program ends, but for tearing down the libraries, which would take a second."""
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    for item in gc.get_objects():  # the job's own, as the server's are frozen
        if issubclass(type(item), io.TextIOWrapper | io.BufferedWriter | io.BufferedRandom):
            with suppress(OSError, ValueError):
                item.flush()
