"""The supervisor's side of one job's process: hearing its status, and noticing a crash or a hang."""

import math
import os
import signal
import time
from contextlib import suppress
from dataclasses import replace

import psutil

from sweeper.contract.secrets import scrub
from sweeper.host import scratch
from sweeper.planning.preloading import Preloading
from sweeper.scheduler import results
from sweeper.store.records import Failure
from sweeper.worker.fork_server import ForkServer, kill_group
from sweeper.worker.job import Job, JobStatus
from sweeper.worker.job_process import DUMP_SIGNAL, STATUS_SECONDS, Ended, Started

POLL_SECONDS = 0.2
EXIT_SECONDS = 60  # for the threads and exit handlers of a job that has ended
SETUP_SECONDS = 120  # beyond its time limit, for a job that holds the interpreter before it begins to train
HUNG = "It hung: it reported nothing for {:g} s, which is its time limit."
KILLED_AT_EXIT = (
    "A trial's threads or child processes were still running {:g} s after its end, and were killed."
)


class ProcessHandle:
    def __init__(self, job: Job, server: ForkServer, preloading: Preloading) -> None:
        assert job.scratch
        self.imported: list[str] = []  # the libraries' modules that the job had to import itself
        self._job = job
        self._folder = job.scratch
        self._server = server
        self._status = JobStatus(job.start)  # it has a result only once the process is gone
        self._last_status: JobStatus | None = None  # while the process exits
        self._process_id: int | None = None
        self._last_heard = time.monotonic()
        self._traceback_file = job.scratch / "traceback"
        self._traceback_file.write_text("")
        self._connection = server.fork(preloading)

    def wait(self, seconds: float) -> JobStatus:
        """Return the job's status once its process is gone, or after so many seconds."""
        deadline = time.monotonic() + seconds
        while not self._status.result and (left := deadline - time.monotonic()) > 0:
            try:
                if self._connection.poll(min(left, POLL_SECONDS)):
                    self._receive()
                elif self._has_exited():  # its own children may hold the connection open
                    raise EOFError
            except (EOFError, OSError):
                self._exited()
            else:
                self._enforce_time_limits()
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
            case Started(process_id):
                self._process_id = process_id
                self._connection.send((self._job, self._traceback_file))
            case JobStatus():
                self._status = message
            case Ended(status, imported):
                self._status = replace(status, result=None)
                self._last_status = status
                self.imported = imported

    def _has_exited(self) -> bool:
        if not self._process_id:
            return False
        try:
            is_dead = psutil.Process(self._process_id).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            is_dead = True
        return bool(is_dead) and not self._connection.poll()

    def _exited(self) -> None:
        exit_code = self._reap()
        if self._last_status:
            self._status = self._last_status
        elif self._process_id:
            self._fail(results.Crashed(_describe_exit(exit_code), self._traceback()))
        else:  # the server died first, which is no fault of this job's
            self._fail(results.WorkerLost())

    def _enforce_time_limits(self) -> None:
        if self._connection.poll():  # there is later news of it
            return
        unheard = time.monotonic() - self._last_heard
        if self._last_status:
            if unheard > EXIT_SECONDS:
                self._reap()
                warnings = (*self._last_status.warnings, KILLED_AT_EXIT.format(EXIT_SECONDS))
                self._status = replace(self._last_status, warnings=warnings)
            return
        silence = unheard - SETUP_SECONDS if self._status.silence is None else unheard + self._status.silence
        if silence > (self._job.timeout or math.inf) + STATUS_SECONDS:
            self._kill_hung()

    def _kill_hung(self) -> None:
        if self._process_id:
            with suppress(ProcessLookupError):
                os.kill(self._process_id, DUMP_SIGNAL)
            time.sleep(POLL_SECONDS)
        self._reap()
        self._fail(results.Hung(Failure(error=HUNG.format(self._job.timeout), traceback=self._traceback())))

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
