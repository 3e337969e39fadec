"""The inside of a job's fresh process. The trainable has the main thread, and another talks to the supervisor."""

import faulthandler
import os
import signal
import sys
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from threading import Event, Lock, Thread
from typing import NoReturn

from sweeper.contract.secrets import ScrubbedStream
from sweeper.host import imports, signals
from sweeper.planning.snapshot import installed_modules
from sweeper.worker import preload
from sweeper.worker.runner import JobRunner

STATUS_SECONDS = 0.1
DUMP_SIGNAL = (
    signal.SIGUSR2
)  # has it write each thread's traceback, even while a library holds the interpreter


def main(connection: Connection) -> NoReturn:
    """Run the job that the supervisor sends. It never returns into the server that it was forked from."""
    try:
        _run(connection)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    signals.exit_now(0)


def _run(connection: Connection) -> None:
    os.setpgid(0, 0)  # so that all that it starts can be killed with it
    process_id = os.getpid()
    connection.send(process_id)
    job, traceback_file = connection.recv()

    # Only this node knows its secrets.
    sys.stdout, sys.stderr = ScrubbedStream(sys.stdout), ScrubbedStream(sys.stderr)
    tracebacks = os.open(traceback_file, os.O_WRONLY | os.O_APPEND)
    faulthandler.enable(tracebacks)
    faulthandler.register(DUMP_SIGNAL, tracebacks)
    preload.after_fork()
    last_preloaded = imports.latest()

    runner = JobRunner(job)
    sending = Lock()

    def send_status() -> None:
        with sending:
            connection.send(runner.status())

    Thread(target=_keep_reporting, args=(connection, send_status, runner.stopping), daemon=True).start()
    # The time limit starts with this status, which a trainable that holds the interpreter would never let out.
    status = runner.run(before_training=send_status)
    if os.getpid() != process_id:  # a process that the trainable forked, and that has come back through it
        os._exit(1)
    sending.acquire()  # for good, as this status is the last
    connection.send(_libraries_among(imports.since(last_preloaded)))
    connection.send(status)


def _keep_reporting(connection: Connection, send_status: Callable[[], None], stopping: Event) -> None:
    """Send the status again and again, and listen for a request to stop. The job does not outlive its supervisor."""
    try:
        while True:
            if connection.poll(STATUS_SECONDS):
                connection.recv()
                stopping.set()
            send_status()
    except (EOFError, OSError):
        os.killpg(0, signal.SIGKILL)


def _libraries_among(modules: list[str]) -> list[str]:
    """Those of these modules that are not the user's, and that the server could import for the next job."""
    users = installed_modules()
    return [name for name in preload.fork_safe(modules) if name not in users]
