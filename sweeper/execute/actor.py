"""A worker, as Ray Tune sees it: a trainable that runs one job after another."""

import faulthandler
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from dataclasses import replace
from typing import Any

import ray
from ray import tune

from sweeper.contract.secrets import Scrubbed, scrub
from sweeper.execute.attempt import Attempt
from sweeper.execute.job import HUNG
from sweeper.execute.loops import PIECE_SECONDS
from sweeper.store.records import Failure

STOP_SECONDS, IMPORT_SECONDS = 6, 120
STANDBY_SECONDS = 0.05


class StackTrainable(tune.Trainable):
    """Trains in a thread, so that `step` can bring news however the trainable spends its time."""

    def setup(self, config: dict[str, Any]) -> None:
        sys.stdout, sys.stderr = (
            Scrubbed(sys.stdout),
            Scrubbed(sys.stderr),
        )  # only this node knows its secrets
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        if new_config["home"]:
            os.environ["HOME"] = new_config["home"]  # a private Ray's own processes have another
        self._attempt = Attempt(pickle.loads(new_config["job"])) if "job" in new_config else None
        self._hung = False
        if self._attempt:
            self._thread = threading.Thread(target=self._attempt.run, daemon=True)
        else:
            with suppress(Exception):  # a job will meet it again, and report it
                pickle.loads(new_config["standby"]).module  # noqa: B018
        return True

    def step(self) -> dict[str, Any]:
        if self._hung:  # the driver has heard why, and nothing else ends a thread
            os._exit(1)
        if not (attempt := self._attempt):
            time.sleep(STANDBY_SECONDS)
            return {"standby": True}
        limit = attempt.job.timeout
        if not self._thread.ident:  # only now is the job surely this actor's: Tune may give a new one's away
            self._thread.start()
        self._watch(limit and limit + (5 if attempt.training else IMPORT_SECONDS))
        self._thread.join(PIECE_SECONDS)
        if done := not self._thread.is_alive():
            self._watch(None)
        news = attempt.news
        news = replace(
            news, saved=dict(news.saved), finished=list(news.finished), warnings=attempt.warnings()
        )
        if limit and not done and attempt.silence() > limit:
            where = "".join(traceback.format_stack(sys._current_frames().get(self._thread.ident or 0)))
            self._hung, news.failure = True, Failure(error=HUNG.format(limit), traceback=scrub(where))
        node = ray.get_runtime_context().get_node_id()
        return {
            "news": pickle.dumps(news),
            "node": node,
            "done": done,
        }  # as bytes, which Tune does not flatten

    def cleanup(self) -> None:
        if self._attempt and self._thread.ident:
            self._attempt.stopping.set()
            self._thread.join(STOP_SECONDS)
        if threading.current_thread() is threading.main_thread():
            signal.signal(
                signal.SIGTERM, signal.SIG_DFL
            )  # Ray's handler prints a traceback if it fires at exit

    def _watch(self, seconds: float | None) -> None:
        """For a hang that holds the interpreter's lock, so that `step` is stuck too."""
        if seconds:
            faulthandler.dump_traceback_later(seconds, exit=True, file=2)
        else:
            faulthandler.cancel_dump_traceback_later()
