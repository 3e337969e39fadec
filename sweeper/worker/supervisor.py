"""Running jobs one after another, each in a fresh process. A hang, a crash or a leak ends with that process."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from sweeper.host import scratch
from sweeper.planning.preloading import Preloading
from sweeper.scheduler import results
from sweeper.store.records import Failure
from sweeper.worker.fork_server import ForkServer
from sweeper.worker.job import Job, JobStatus
from sweeper.worker.process_handle import ProcessHandle


class Supervisor:
    """One slot's worker. It outlives its jobs, and says how each has ended."""

    def __init__(self) -> None:
        self._exits = ExitStack()
        self._folder: Path | None = None
        self._server = ForkServer()  # now, so that it is warm by the first job
        self._requested: Preloading | None = None  # by the jobs that the server is for
        self._preloading = Preloading()  # what the server is asked for: that, and what its jobs have imported
        self._process: ProcessHandle | None = None
        self._status = JobStatus(0)

    def start(self, job: Job) -> None:
        if job.preloading != self._requested:
            # What a server has imported for other code might change this code's result.
            if self._requested is not None:
                self._server.close()
            self._requested = self._preloading = job.preloading
        elif self._process and self._preloading.late is not None:
            # Each name once, as every job imports the same modules that can't be preloaded.
            late = dict.fromkeys([*self._preloading.late, *self._process.imported])
            self._preloading = self._preloading._replace(late=tuple(late))
        self._fork(job)

    def _fork(self, job: Job) -> None:
        self._job = job
        try:
            self._folder = self._folder or self._exits.enter_context(scratch.folder(job.scratch))
            if not self._server.is_alive:
                self._server.close()
                self._server = ForkServer()
            self._process = ProcessHandle(replace(job, scratch=self._folder), self._server, self._preloading)
        except OSError as error:
            self._process = None
            failure = Failure(error=f"A worker can't start a process: {error}")
            self._status = JobStatus(job.start, result=results.StoreFailed(failure))

    def wait(self, seconds: float) -> JobStatus:
        """Return the job's status once it has ended, or after so many seconds."""
        if not self._process:
            return self._status
        self._status = self._process.wait(seconds)
        if isinstance(self._status.result, results.WorkerLost) and self._preloading.late:
            # The server ended before the fork, as it does if a late import draws random numbers.
            self._preloading = self._preloading._replace(late=None)
            self._fork(self._job)
            return self.wait(seconds)
        return self._status

    def close(self, seconds: float = 0) -> None:
        """End all of its processes. A running job first has so many seconds to checkpoint."""
        if self._process:
            self._process.stop(seconds)
        self._server.close()
        self._exits.close()
