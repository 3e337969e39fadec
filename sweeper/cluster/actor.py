"""A worker, as Ray Tune sees it: a trainable that runs one job after another."""

import faulthandler
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from collections import deque
from contextlib import suppress
from dataclasses import replace
from typing import Any

import ray
from ray import tune

from sweeper.contract.secrets import Scrubbed, scrub
from sweeper.store.records import Failure
from sweeper.worker import device
from sweeper.worker.attempt import Attempt
from sweeper.worker.job import HUNG, SHIFT_SECONDS, Job, JobStatus
from sweeper.worker.loops import PIECE_SECONDS

STOP_SECONDS, IMPORT_SECONDS = 6, 120
STANDBY_SECONDS = 0.05


class Shift:
    """The jobs of one Tune trial, in a thread. Once its time is up, those that it has not begun go back."""

    def __init__(self, jobs: list[Job]) -> None:
        self.attempts = deque(map(Attempt, jobs))  # until the driver has heard their end
        self.timeout, self.current = jobs[0].timeout, self.attempts[0]
        self.thread = threading.Thread(target=self._work, args=[list(self.attempts)], daemon=True)
        self._stopping = False

    def _work(self, attempts: list[Attempt]) -> None:
        began = time.monotonic()
        for attempt in attempts:
            self.current = attempt
            if self._stopping or time.monotonic() > began + 2 * SHIFT_SECONDS:
                attempt.news.fault = "unbegun"
            else:
                attempt.run()
                self._stopping |= attempt.news.broke_gpu
            attempt.news.over = True

    def stop(self) -> None:
        self._stopping = True
        self.current.stopping.set()

    def news(self) -> dict[str, JobStatus]:
        """By job: of those that have ended since it was last asked, and of the one at work."""
        found = {}
        while self.attempts:
            attempt = self.attempts[0]
            attempt.watch_gpu()
            news = found[attempt.job.id] = replace(attempt.news)
            news.saved = dict(news.saved)
            news.finished = list(news.finished)
            news.warnings = attempt.warnings()
            if not news.over:
                if self.timeout and attempt.silence() > self.timeout:
                    where = "".join(traceback.format_stack(sys._current_frames().get(self.thread.ident or 0)))
                    news.failure = Failure(error=HUNG.format(self.timeout), traceback=scrub(where))
                    news.fault = "hung"
                break
            self.attempts.popleft()
        return found


class StackTrainable(tune.Trainable):
    """Trains in a thread, so that `step` can bring news however the trainable spends its time."""

    def setup(self, config: dict[str, Any]) -> None:
        # Only this node knows its secrets.
        sys.stdout, sys.stderr = Scrubbed(sys.stdout), Scrubbed(sys.stderr)
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        if new_config["home"]:
            os.environ["HOME"] = new_config["home"]  # a private Ray's own processes have another
        if "GPU" not in new_config["resources"]:
            device.hide_gpus()
        self._shift = Shift(pickle.loads(new_config["jobs"])) if "jobs" in new_config else None
        self._hung = self._broke_gpu = self._answered = False
        if not self._shift:
            with suppress(Exception):  # a job will meet it again, and report it
                pickle.loads(new_config["standby"]).module  # noqa: B018
        return True

    def step(self) -> dict[str, Any]:
        if self._hung:  # the driver has heard why, and nothing else ends a thread
            os._exit(1)
        # Only a new process can use the GPU again. This one ends once the driver has heard of all its jobs.
        if self._broke_gpu and self._shift and not self._shift.attempts:
            ray.actor.exit_actor()
        if not (shift := self._shift):
            time.sleep(STANDBY_SECONDS)
            return {"standby": True}
        node = ray.get_runtime_context().get_node_id()
        if not self._answered:  # it first says that it lives, so that only a later death is laid to its jobs
            self._answered = True
            return {"news": pickle.dumps({}), "node": node}
        if shift.timeout:  # for a hang that holds the interpreter's lock, so that this is stuck too
            faulthandler.dump_traceback_later(
                shift.timeout + (5 if shift.current.training else IMPORT_SECONDS), exit=True, file=2
            )
        # Only now are the jobs surely this actor's: Tune may give a new one's away.
        if not shift.thread.ident:
            shift.thread.start()
        shift.thread.join(PIECE_SECONDS)
        news, done = shift.news(), not shift.attempts
        self._hung = any(own.fault == "hung" for own in news.values())
        self._broke_gpu |= any(own.broke_gpu for own in news.values())
        if done:
            faulthandler.cancel_dump_traceback_later()
        # The news goes as bytes, which Tune does not flatten.
        return {"news": pickle.dumps(news), "node": node, "done": done and not self._broke_gpu}

    def cleanup(self) -> None:
        if self._shift and self._shift.thread.ident:
            self._shift.stop()
            self._shift.thread.join(STOP_SECONDS)
        if threading.current_thread() is threading.main_thread():
            # Ray's handler prints a traceback if it fires at exit.
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
