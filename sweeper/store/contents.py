"""What a manifest says of a trial, and the files that go with it."""

import time
from pathlib import Path
from typing import Any

from sweeper.contract.secrets import scrub
from sweeper.contract.trial import Curve, Trial
from sweeper.store import codec
from sweeper.store.commits import Commits, paths
from sweeper.store.objects import DamagedError
from sweeper.store.records import Commit

CURVES = "curves.safetensors"
STATE = "state.safetensors"
OUTPUTS = "outputs/"


def header(trial: Trial, step: int) -> dict[str, Any]:
    """The fields that every manifest has, for a trial at this step."""
    return {
        "step": step,
        "time": time.time_ns() // 10**6,
        "info": {str(name): scrub(str(value)) for name, value in trial.info.items()},
        "warnings": list(map(scrub, trial.warnings)),
    }


def files(trial: Trial) -> dict[str, bytes | Path]:
    """A trial's curves and outputs, by their names in a manifest."""
    return {CURVES: codec.encode_curves(trial.curves), **outputs(trial.outputs)}


def outputs(folder: Path) -> dict[str, Path]:
    inside = sorted(path for path in folder.rglob("*") if path.is_file())
    return {OUTPUTS + path.relative_to(folder).as_posix(): path for path in inside}


def curves(commits: Commits, commit: Commit) -> dict[str, Curve]:
    return codec.decode_curves(commits.read(commit, CURVES))


def fetch_outputs(commits: Commits, commit: Commit, folder: Path) -> None:
    """Download a commit's outputs into a folder."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, path in paths(commit).items():
        if name.startswith(OUTPUTS):
            target = (folder / name.removeprefix(OUTPUTS)).resolve()
            if not target.is_relative_to(folder.resolve()):
                raise DamagedError(
                    f"A manifest in {commits.objects.location} names a file outside its trial: {name}"
                )
            commits.download(commit, name, path, target)


def step_of(file: str) -> int:
    """The step in the file name of a checkpoint's or kept weights' manifest."""
    return int(file.partition(".")[0])
