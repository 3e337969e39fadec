"""A warm process that forks a fresh one for each job. It has imported libraries, and never a user's code.

It has one thread and never touches CUDA or the store, which is what makes it safe to fork.
"""

import gc
import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe

from sweeper.host import signals
from sweeper.planning.preloading import Preloading

START, REAP = "start", "reap"
# The server's path is its worker's, which Ray has made the driver's.
PROGRAM = (
    f"import sys; sys.path[:] = sys.argv[2:]; import {__name__} as server; server.serve(int(sys.argv[1]))"
)


class ForkServer:
    """A worker's handle on its server. It runs one job at a time."""

    def __init__(self) -> None:
        self._control, servers_end = Pipe()
        with servers_end:
            self._process = subprocess.Popen(
                [sys.executable, "-u", "-c", PROGRAM, str(servers_end.fileno()), *sys.path],
                pass_fds=[servers_end.fileno()],
                stdin=subprocess.DEVNULL,
                process_group=0,  # out of reach of a terminal's Ctrl-C, which is the driver's to handle
            )

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def fork(self, preloading: Preloading) -> Connection:
        """Ask for a process that has these libraries, without waiting for it.

        It returns the connection to that process, which first sends its id and then waits for a job.
        """
        connection, childs_end = Pipe()
        with childs_end, suppress(OSError):  # if the server is dead, the connection is found closed
            self._control.send((START, preloading))
            with _as_socket(self._control) as control:
                socket.send_fds(control, [b"."], [childs_end.fileno()])
        return connection

    def reap(self) -> int | None:
        """Kill the job's process with all that it started. It returns its exit code, unless the server is dead."""
        try:
            self._control.send((REAP, None))
            return int(self._control.recv())
        except (EOFError, OSError):
            self._process.wait()
            return None

    def close(self) -> None:
        self._control.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(0.5)  # it may be in the middle of an import
        self._process.kill()
        self._process.wait()


def serve(descriptor: int) -> None:
    """The server's main function. It ends, with any job that is running, once its worker is gone."""
    from sweeper.worker import job_process, preload

    del sys.argv[1:]
    signal.pthread_sigmask(signal.SIG_SETMASK, [])  # Ray starts its processes with SIGINT blocked
    os.set_inheritable(descriptor, False)
    control = Connection(descriptor)
    preload.engine()
    child = 0
    with suppress(EOFError, OSError):
        while True:
            request, preloading = control.recv()
            if request == REAP:
                exit_code, child = _reap(child), 0
                control.send(exit_code)
                continue
            with _as_socket(control) as incoming:
                (job_descriptor,) = socket.recv_fds(incoming, 1, 1)[1]
            os.set_inheritable(job_descriptor, False)
            if not preload.import_ahead(preloading):
                break
            gc.freeze()  # or each child's collector would walk, and so copy, all of the server's objects
            child = os.fork()
            if not child:
                control.close()
                job_process.main(Connection(job_descriptor))
            os.close(job_descriptor)
    if child:
        _reap(child)
    signals.exit_now(0)


def kill_group(leader: int) -> None:
    """Kill a job's process and its process group, which it may not have made yet."""
    for kill in (os.kill, os.killpg):
        with suppress(ProcessLookupError, PermissionError):
            kill(leader, signal.SIGKILL)


def _reap(child: int) -> int:
    kill_group(child)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def _as_socket(connection: Connection) -> socket.socket:
    return socket.fromfd(connection.fileno(), socket.AF_UNIX, socket.SOCK_STREAM)
