"""What a manifest says of a trial, and the files that go with it."""

import time
from pathlib import Path
from typing import Any

from sweeper.contract.secrets import scrub
from sweeper.contract.trial import Trial
from sweeper.store import codec

CURVES, STATE, OUTPUTS = "curves.safetensors", "state.safetensors", "outputs/"


def header(trial: Trial, step: int) -> dict[str, Any]:
    return {
        "step": step,
        "time": time.time_ns() // 10**6,
        "info": {str(name): scrub(str(value)) for name, value in trial.info.items()},
        "warnings": list(map(scrub, trial.warnings)),
    }


def files(trial: Trial) -> dict[str, bytes | Path]:
    return {CURVES: codec.encode_curves(trial.curves), **outputs(trial.outputs)}


def outputs(folder: Path) -> dict[str, Path]:
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    return {OUTPUTS + path.relative_to(folder).as_posix(): path for path in paths}
