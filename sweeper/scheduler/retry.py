"""What to do about a job that has failed. A stack is halved until the member at fault is alone."""

from dataclasses import dataclass, replace

from sweeper.scheduler.actions import StartJob
from sweeper.scheduler.gpu_shares import lacked_room
from sweeper.scheduler.members import Members, split
from sweeper.scheduler.queue import QueuedStack
from sweeper.scheduler.results import Crashed, FastPathFailed, Hung, OutOfMemory, Raised, WorkerLost
from sweeper.store.records import Failure

MAX_CRASHES = 2
LOST_WORKER_CRASHES = 0.25  # it counts a little, as a trial may be what brings its machines down
DIED = "Its process died twice. It may have crashed, or run out of memory."

JobFailure = FastPathFailed | OutOfMemory | Raised | Hung | Crashed | WorkerLost


@dataclass
class RunningJob:
    order: StartJob
    stack: QueuedStack
    saved_step: int = 0  # of its latest checkpoint
    measured: bool = False

    @property
    def is_kept_alone(self) -> bool:
        """Whether it has reserved only a share of a GPU, which no other job may join until it is measured."""
        reservation = self.order.reservation
        return reservation.share < 1 and reservation.measures and not self.measured


@dataclass(frozen=True)
class Retry:
    stacks: list[QueuedStack]
    warning: str = ""
    without_fast_paths: bool = False  # for every stack of this shape from now on
    max_members: int | None = None  # likewise


def decide(job: RunningJob, unfinished: Members, result: JobFailure, jobs_on_gpu: int) -> Retry | Failure:
    """Return how to try again, or else the failure of the job's only member.

    `jobs_on_gpu` is the most jobs that may have run on its GPU at once, itself included.
    """
    if isinstance(result, FastPathFailed) and job.order.fast_paths:
        warning = f"A stack goes on without CUDA graphs and kernels. {result.failure.error}"
        return Retry([QueuedStack(unfinished)], warning, without_fast_paths=True)

    if isinstance(result, Crashed | WorkerLost):
        stack = _count_crash(job, unfinished, 1 if isinstance(result, Crashed) else LOST_WORKER_CRASHES)
        if stack.crashes < MAX_CRASHES:
            return Retry([stack], "A worker has died. Its trials go on from their checkpoints.")

    symptom = _symptom_of_crowding(result)
    if symptom and jobs_on_gpu > 1:
        stack = replace(job.stack, members=unfinished, failed_among=jobs_on_gpu)
        return Retry([stack], f"A stack {symptom} on a shared GPU, and runs again with more of it.")

    size = len(job.order.members)
    if size == 1:
        return _failure(result)
    halves = [QueuedStack(half) for half in split(unfinished, 2)]
    if isinstance(result, OutOfMemory):
        warning = f"A stack of {size} ran out of memory, and goes on as two."
        return Retry(halves, warning, max_members=(size + 1) // 2)
    return Retry(halves)


def _count_crash(job: RunningJob, unfinished: Members, weight: float) -> QueuedStack:
    """Return the stack with one more crash. Earlier ones are forgotten if it has got further since."""
    if job.saved_step > job.stack.crashed_after:
        return replace(job.stack, members=unfinished, crashes=weight, crashed_after=job.saved_step)
    return replace(job.stack, members=unfinished, crashes=job.stack.crashes + weight)


def _symptom_of_crowding(result: JobFailure) -> str | None:
    """Say how a job ended, if the jobs beside it may be to blame. The system kills a process that lacks room."""
    match result:
        case Crashed() | WorkerLost():
            return "died twice"
        case Hung():
            return "passed its time limit"
        case _:
            return "ran out of memory" if lacked_room(result.failure) else None


def _failure(result: JobFailure) -> Failure:
    match result:
        case Crashed(how, traceback):
            return Failure(error=f"{DIED} {how}".strip(), traceback=traceback)
        case WorkerLost():
            return Failure(error="Its machine or its worker was lost again and again.")
        case _:
            return result.failure
