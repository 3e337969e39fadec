"""Running jobs one after another, each in a fresh process. A hang, a crash or a leak ends with that process."""

import math
import os
import signal
import time
from contextlib import ExitStack, suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path

import psutil

from sweeper.contract.secrets import scrub
from sweeper.host import scratch
from sweeper.scheduler import results
from sweeper.store.records import Failure
from sweeper.worker import preload
from sweeper.worker.fork_server import ForkServer, kill_group
from sweeper.worker.job import Job, JobStatus
from sweeper.worker.job_process import DUMP_SIGNAL, STATUS_SECONDS

POLL_SECONDS = 0.2
EXIT_SECONDS = 3  # for a finished job's exit handlers
SETUP_SECONDS = 120  # beyond its time limit, for a job that holds the interpreter before it begins to train
HUNG = "It hung: it reported nothing for {:g} s, which is its time limit."


class Supervisor:
    """One slot's worker. It outlives its jobs, and says how each has ended."""

    def __init__(self) -> None:
        self._exits = ExitStack()
        self._folder: Path | None = None
        # By whether it preloads. Code that sets a library's variables must import that library itself.
        self._servers: dict[bool, ForkServer] = {}
        self._process: JobProcess | None = None
        self._status = JobStatus(0)

    def start(self, job: Job) -> None:
        preloads = job.libraries is not None
        libraries = preload.fork_safe(job.libraries or [])
        if preloads and self._process:
            libraries += self._process.imported
        try:
            self._folder = self._folder or self._exits.enter_context(scratch.folder(job.scratch))
            self._process = JobProcess(job, self._folder, self._server(preloads), libraries)
        except OSError as error:
            self._process = None
            failure = Failure(error=f"A worker can't start a process: {error}")
            self._status = JobStatus(job.start, result=results.StoreFailed(failure))

    def _server(self, preloads: bool) -> ForkServer:
        if preloads not in self._servers or not self._servers[preloads].is_alive:
            self._servers[preloads] = ForkServer()
            self._exits.callback(self._servers[preloads].close)
        return self._servers[preloads]

    def wait(self, seconds: float) -> JobStatus:
        """Return the job's status once it has ended, or after so many seconds."""
        if self._process:
            self._status = self._process.wait(seconds)
        return self._status

    def close(self, seconds: float = 0) -> None:
        """End all of its processes. A running job first has so many seconds to checkpoint."""
        if self._process:
            self._process.stop(seconds)
        self._exits.close()


class JobProcess:
    """The supervisor's side of one job's process."""

    def __init__(self, job: Job, folder: Path, server: ForkServer, libraries: list[str]) -> None:
        self.imported: list[str] = []  # by the job itself, for the server to import before the next
        self._job = replace(job, scratch=folder)
        self._folder = folder
        self._server = server
        self._status = JobStatus(job.start)
        self._process_id: int | None = None
        self._last_heard = time.monotonic()
        self._traceback_file = folder / "traceback"
        self._traceback_file.write_text("")
        self._connection: Connection = server.fork(libraries)

    def wait(self, seconds: float) -> JobStatus:
        deadline = time.monotonic() + seconds
        while not self._status.result and (left := deadline - time.monotonic()) > 0:
            try:
                if self._connection.poll(min(left, POLL_SECONDS)):
                    self._receive()
                elif self._has_died():  # its own children may hold the connection open
                    raise EOFError
            except (EOFError, OSError):
                self._crashed()
            if not self._status.result and self._has_hung():
                self._kill_hung()
        return self._status

    def stop(self, seconds: float) -> None:
        """Ask the job to checkpoint and end, and kill it after so many seconds."""
        if self._process_id and not self._status.result:
            with suppress(OSError):
                self._connection.send("stop")
            if not self.wait(seconds).result:
                kill_group(self._process_id)

    def _receive(self) -> None:
        message = self._connection.recv()
        self._last_heard = time.monotonic()
        match message:
            case int(process_id):
                self._process_id = process_id
                self._connection.send((self._job, self._traceback_file))
            case list(modules):
                self.imported = modules
            case JobStatus():
                self._status = message
                if message.result:
                    self._connection.poll(EXIT_SECONDS)  # until it is closed
                    self._reap()

    def _has_died(self) -> bool:
        if not self._process_id:
            return False
        try:
            is_dead = psutil.Process(self._process_id).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            is_dead = True
        return bool(is_dead) and not self._connection.poll()

    def _has_hung(self) -> bool:
        if self._connection.poll():  # there is a later status
            return False
        limit = (self._job.timeout or math.inf) + STATUS_SECONDS
        unheard = time.monotonic() - self._last_heard
        if self._status.silence is None:
            return unheard > limit + SETUP_SECONDS
        return self._status.silence + unheard > limit

    def _kill_hung(self) -> None:
        if self._process_id:
            with suppress(ProcessLookupError):
                os.kill(self._process_id, DUMP_SIGNAL)
            time.sleep(POLL_SECONDS)
        self._reap()
        self._fail(results.Hung(Failure(error=HUNG.format(self._job.timeout), traceback=self._traceback())))

    def _crashed(self) -> None:
        exit_code = self._reap()
        if not self._process_id:  # the server died first, which is no fault of this job's
            self._fail(results.WorkerLost())
        else:
            self._fail(results.Crashed(_describe_exit(exit_code), self._traceback()))

    def _fail(self, result: results.JobResult) -> None:
        scratch.remove_abandoned(str(self._folder))
        self._status = replace(self._status, result=result)

    def _reap(self) -> int | None:
        exit_code = self._server.reap()
        if exit_code is None and self._process_id:
            kill_group(self._process_id)
        self._connection.close()
        return exit_code

    def _traceback(self) -> str:
        with suppress(OSError):
            return scrub(self._traceback_file.read_text(errors="replace"))
        return ""


def _describe_exit(exit_code: int | None) -> str:
    if exit_code is None:
        return ""
    if exit_code < 0:
        return f"It was killed by signal {-exit_code} ({signal.strsignal(-exit_code)})."
    return f"It exited with status {exit_code}."
