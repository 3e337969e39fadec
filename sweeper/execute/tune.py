"""Stacks as Ray Tune trials on reused actors."""

import copy
import os
import pickle
import signal
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.search import Searcher

from sweeper.contract.secrets import Scrubbed
from sweeper.execute import cluster
from sweeper.execute.attempt import Attempt
from sweeper.execute.dispatcher import Dispatcher
from sweeper.execute.loops import PIECE_SECONDS
from sweeper.planning.slots import Slots

STOP_SECONDS = 6
STANDBY_SECONDS = 0.05
CENSUS_SECONDS = 3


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
        if self._attempt:
            self._thread = threading.Thread(target=self._attempt.run, daemon=True)
            self._thread.start()
        else:
            with suppress(Exception):  # a job will meet it again, and report it
                pickle.loads(new_config["standby"]).module  # noqa: B018
        return True

    def step(self) -> dict[str, Any]:
        if not self._attempt:
            time.sleep(STANDBY_SECONDS)
            return {"standby": True}
        self._thread.join(PIECE_SECONDS)
        done = not self._thread.is_alive()
        news = copy.copy(self._attempt.news)
        news.saved, news.finished, news.warnings = (
            dict(news.saved),
            list(news.finished),
            self._attempt.warnings(),
        )
        node = ray.get_runtime_context().get_node_id()
        return {
            "news": pickle.dumps(news),
            "node": node,
            "done": done,
        }  # as bytes, which Tune does not flatten

    def cleanup(self) -> None:
        if self._attempt:
            self._attempt.stopping.set()
            self._thread.join(STOP_SECONDS)
        if threading.current_thread() is threading.main_thread():
            signal.signal(
                signal.SIGTERM, signal.SIG_DFL
            )  # Ray's handler prints a traceback if it fires at exit


class StackSearcher(Searcher):
    """Hands out the dispatcher's jobs.

    Tune keeps only one idle actor, and a new one takes seconds to start. So shortly before waiting stacks are
    released, free slots get standby trials, which import the trainable and then give way.
    """

    def __init__(self, dispatcher: Dispatcher, slots: Slots, limit: int | None, home: str | None) -> None:
        super().__init__(metric="training_iteration", mode="max")  # Tune wants one
        self._dispatcher, self._slots, self._limit, self._home = dispatcher, slots, limit, home
        self._jobs: dict[str, str | None] = {}  # the node that each is on
        self._standby: set[str] = set()
        self._present, self._counted = 0, 0.0
        self.interrupted = False

    def suggest(self, trial_id: str) -> Any:
        if self.interrupted or not self._dispatcher.left:
            return Searcher.FINISHED
        if time.monotonic() > self._counted + CENSUS_SECONDS:  # nodes join and leave
            self._present, self._counted = self._slots.on(list(cluster.nodes().values())), time.monotonic()
        busy = len(self._jobs) + len(self._standby)
        if busy >= (self._limit or max(self._slots.count, self._present)):
            return None  # Tune asks again
        if job := self._dispatcher.start(trial_id):
            self._jobs[trial_id] = None
            return {"job": pickle.dumps(job), "home": self._home}
        if busy < min(self._present, self._dispatcher.soon_wanted()):
            self._standby.add(trial_id)
            return {"standby": pickle.dumps(self._dispatcher.trainable), "home": self._home}
        return None if self._dispatcher.left else Searcher.FINISHED

    def gives_way(self, trial_id: str, result: object) -> bool:
        return trial_id in self._standby and (
            self._dispatcher.has_ready() or not self._dispatcher.soon_wanted()
        )

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        if "news" in result:
            self._jobs[trial_id] = result["node"]
            self._dispatcher.hear(trial_id, pickle.loads(result["news"]))

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        self._standby.discard(trial_id)
        if trial_id in self._jobs:
            self.on_trial_result(trial_id, result or {})
            node = self._jobs.pop(trial_id)
            self._dispatcher.end(trial_id, node_lost=bool(error and node and node not in cluster.nodes()))

    def interrupt(self, *_: object) -> None:
        """The first signal has Tune stop its trials, which checkpoint. A second ends the sweep at once."""
        if self.interrupted:
            raise KeyboardInterrupt
        self.interrupted = True
        signal.raise_signal(signal.SIGUSR1)

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its searcher in case it is restored. It never is: a sweep resumes from the store."""
        return {}


def fit(dispatcher: Dispatcher, slots: Slots, limit: int | None, home: str | None) -> None:
    """Returns when all is done, and also after Ctrl-C. `limit` is the most stacks at once."""
    searcher = StackSearcher(dispatcher, slots, limit, home)
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGUSR1, signal.default_int_handler)  # until Tune has set its own
        signal.signal(signal.SIGINT, searcher.interrupt)
        signal.signal(signal.SIGTERM, searcher.interrupt)
    with tempfile.TemporaryDirectory(prefix="sweeper-") as folder:
        tune.Tuner(
            tune.with_resources(StackTrainable, tune.PlacementGroupFactory([cluster.request(slots)])),
            tune_config=tune.TuneConfig(
                search_alg=searcher,
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: str(trial.trial_id),
            ),
            run_config=tune.RunConfig(
                name=Path(folder).name,
                storage_path=folder,
                stop=searcher.gives_way,
                verbose=0,
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        ).fit()
