"""A worker as Ray Tune sees it: a trainable that watches over one job's process, and is then reused for the next."""

import os
import pickle
import signal
import threading
import time
from typing import Any

import ray
from ray import tune

from sweeper.worker import device
from sweeper.worker.job import Job
from sweeper.worker.supervisor import Supervisor

STEP_SECONDS = 0.5
STOP_SECONDS = 6


class JobTrainable(tune.Trainable):
    """Each result has the job's status, and each member's latest metrics as `trials/ID/NAME`."""

    def setup(self, config: dict[str, Any]) -> None:
        if config["home"]:
            os.environ["HOME"] = config["home"]  # a private Ray's own processes have another
        if "GPU" not in config["resources"]:
            device.hide_gpus()
        self._supervisor = Supervisor()
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._job: Job | None = pickle.loads(new_config["job"])  # None for a standby
        self._result: dict[str, Any] = {"node": ray.get_runtime_context().get_node_id()}
        self._idle_since = time.monotonic()
        return True

    def step(self) -> dict[str, Any]:
        if not self._job:  # the driver keeps this actor for a job to come, and asks less and less often
            time.sleep(min(STEP_SECONDS, (time.monotonic() - self._idle_since) / 4))
            return dict(self._result)
        # Only at the first step is the job surely this actor's: Tune may give a new one's to another.
        if self.iteration == 0:
            self._supervisor.start(self._job)
        status = self._supervisor.wait(STEP_SECONDS)
        # The status goes as bytes, which Tune does not flatten.
        self._result |= {"step": status.step, "trials": status.metrics, "status": pickle.dumps(status)}
        if status.result:
            self._job = None
            self._idle_since = time.monotonic()
        return dict(self._result)

    def cleanup(self) -> None:
        self._supervisor.close(STOP_SECONDS)
        if threading.current_thread() is threading.main_thread():
            # Ray's handler prints a traceback if it fires at exit.
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
