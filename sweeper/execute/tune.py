"""Stacks as Ray Tune trials on reused actors."""

import copy
import os
import pickle
from pathlib import Path
from threading import Thread
from typing import Any

from ray import tune
from ray.tune.search import Searcher

from sweeper.execute.attempt import PIECE_SECONDS, Attempt
from sweeper.execute.dispatcher import Dispatcher
from sweeper.planning.slots import Slots

STOP_SECONDS = 6


class StackTrainable(tune.Trainable):
    """Trains in a thread, so that `step` can bring news however the trainable spends its time."""

    def setup(self, config: dict[str, Any]) -> None:
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        os.environ["HOME"] = new_config["home"]  # Ray's own processes have a private one
        self._attempt = Attempt(pickle.loads(new_config["job"]))
        self._thread = Thread(target=self._attempt.run, daemon=True)
        self._thread.start()
        return True

    def step(self) -> dict[str, Any]:
        self._thread.join(PIECE_SECONDS)
        done = not self._thread.is_alive()
        news = copy.copy(self._attempt.news)
        news.saved, news.warnings = dict(news.saved), self._attempt.warnings()
        return {"news": pickle.dumps(news), "done": done}  # as bytes, which Tune does not flatten

    def cleanup(self) -> None:
        self._attempt.stopping.set()
        self._thread.join(STOP_SECONDS)


class StackSearcher(Searcher):
    def __init__(self, dispatcher: Dispatcher) -> None:
        super().__init__(metric="training_iteration", mode="max")  # Tune wants one
        self._dispatcher = dispatcher

    def suggest(self, trial_id: str) -> Any:
        if job := self._dispatcher.start(trial_id):
            return {"job": pickle.dumps(job), "home": str(Path.home())}
        return None if self._dispatcher.left else Searcher.FINISHED  # on None, Tune asks again

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        self._dispatcher.hear(trial_id, pickle.loads(result["news"]))

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        if result and "news" in result:
            self.on_trial_result(trial_id, result)
        self._dispatcher.end(trial_id)

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its searcher in case it is restored. It never is: a sweep resumes from the store."""
        return {}


def fit(dispatcher: Dispatcher, slots: Slots, folder: Path) -> None:
    """Returns when all is done, and also after Ctrl-C."""
    tune.Tuner(
        tune.with_resources(StackTrainable, {"cpu": slots.cpu, "gpu": slots.gpu}),
        tune_config=tune.TuneConfig(
            search_alg=StackSearcher(dispatcher),
            num_samples=-1,
            reuse_actors=True,
            max_concurrent_trials=slots.count,
            trial_dirname_creator=lambda trial: str(trial.trial_id),
        ),
        run_config=tune.RunConfig(
            name="stacks",
            storage_path=str(folder),
            verbose=0,
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
        ),
    ).fit()
