"""A sweep shaped as the recycling study, of trials that sleep, on 16 declared GPUs."""

import math
import os
import tempfile
from contextlib import chdir
from pathlib import Path
from unittest.mock import patch

import sweeper
from sweeper.planning.gpus import Gpu

GPUS, RECIPIENTS = 16, 42
SLEEPER = """
import time
import sweeper

def needs(config):
    return {"donor": sweeper.Need("sleeper.py", config | {"arm": 0})} if config["arm"] else {}

def train(config, trial):
    began = time.time()
    time.sleep(config["seconds"])
    trial.report({"began": began, "ended": time.time()})
"""


def show(seconds: float) -> None:
    declared = [Gpu(str(index), "declared GPU") for index in range(GPUS)]
    with (
        tempfile.TemporaryDirectory() as folder,
        chdir(folder),
        patch.dict(os.environ, {"SWEEPER_STORE": "sweeps", "MLFLOW_TRACKING_URI": ""}),
        patch("sweeper.planning.gpus.usable", lambda: (declared, [])),
        patch("joblib.cpu_count", lambda: GPUS),
    ):
        Path("sleeper.py").write_text(SLEEPER)
        Path("study.yaml").write_text("trainable: sleeper.py")
        frame = sweeper.run("study.yaml", set={"arm": range(RECIPIENTS + 1), "seconds": seconds})
    taken, best = frame.ended.max() - frame.began.min(), seconds * (1 + math.ceil(RECIPIENTS / GPUS))
    print(f"From the donor's start to the last end: {taken:.1f} s. The best possible: {best:.0f} s.")
    print(f"That is {taken / best - 1:.1%} over.")
