"""A user's script as a child process. It reports through a file, and can't outlive its worker."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO

from sweeper.contract.secrets import QUIET, scrub
from sweeper.contract.trial import metric_name
from sweeper.planning.script import PYTHON, Script
from sweeper.space.command import fill
from sweeper.worker.recording import RecordedTrial

SITE = Path(__file__).parents[1] / "script"
OUTPUT = "output.log"
POLL_SECONDS, GRACE_SECONDS, TAIL_BYTES = 0.05, 3, 20_000
# It leads the script's process group, and kills the group once its input closes, however the worker ends.
GUARD = (
    "import os, signal; signal.signal(15, signal.SIG_IGN); os.write(1, b'.'); os.read(0, 1); os.killpg(0, 9)"
)


class ScriptError(Exception):
    def __init__(self, message: str, output: str = "") -> None:
        super().__init__(message)
        self.output = output


def run(script: Script, config: dict[str, Any], written: Mapping[str, Path], trial: RecordedTrial) -> None:
    """`written` are the trial's inputs, where the search space has them."""
    scratch = trial.outputs.parent
    sources = {
        source.path: source.text
        for s in script.snapshots
        for source in s.sources.values()
        if source.text or not source.is_package
    }
    moved = _place(script, sources, {path: trial.inputs[name] for name, path in written.items()}, scratch)
    files = {name: scratch / name for name in ("config.json", "sources.json", "reports", "log")}
    files["config.json"].write_text(json.dumps(config))
    texts = {str(moved(path).resolve()): text for path, text in sources.items()}
    places = {"inputs": [str(moved(path)) for path in written.values()], "folder": str(moved(script.folder))}
    files["sources.json"].write_text(json.dumps({"texts": texts, **places}))
    command = _launched(fill(script.command, config, str(files["config.json"])))
    with files["reports"].open("w+b") as reports, files["log"].open("wb") as log:
        try:
            with _child(command, moved(script.folder), _environment(files, trial), log) as child:
                status = None
                while status is None:
                    with suppress(subprocess.TimeoutExpired):
                        status = child.wait(POLL_SECONDS)
                    _relay(reports, trial)
                    trial.reported()
        finally:
            if unread := [json.loads(line).get("step") for line in reports if line.endswith(b"\n")]:
                # It trained on until the stop reached it.
                trial.info["trained_to"] = str(unread[-1] or trial.step + len(unread))
            with files["log"].open(errors="replace") as raw, (trial.outputs / OUTPUT).open("w") as kept:
                kept.writelines(scrub("".join(lines)) for lines in iter(lambda: raw.readlines(2**20), []))
    if status:
        with files["log"].open("rb") as tail:
            tail.seek(max(0, files["log"].stat().st_size - TAIL_BYTES))
            output = tail.read().decode(errors="replace")
        how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        raise ScriptError(f"The command {how}. {output.strip().rpartition(chr(10))[2][:300]}".strip(), output)
    if not trial.curves:
        trial.warnings.append("The command reported no metric. Call sweeper.report({...}) in it.")


def _place(
    script: Script, sources: Mapping[Path, str], inputs: Mapping[Path, Path], scratch: Path
) -> Callable[[Path], Path]:
    """Where each of its paths is on this node. A node that lacks the user's folder gets a copy of what is hashed."""
    if script.folder.is_dir() and all(path.exists() for path in (*sources, *inputs)):
        if changed := [path for path, copy in inputs.items() if path != copy]:
            raise ScriptError(f"{changed[0]} has changed since the sweep was planned.")
        return lambda path: path

    def moved(path: Path) -> Path:
        return scratch / "folder" / path.relative_to(path.anchor)

    for path in (script.folder / "any", *sources, *inputs):
        moved(path).parent.mkdir(parents=True, exist_ok=True)
    for path, text in sources.items():
        moved(path).write_text(text, "utf-8")
    for path, copy in inputs.items():
        if copy.is_dir():
            shutil.copytree(copy, moved(path), dirs_exist_ok=True)
        else:
            # The store keeps no modes, and it may be the program.
            Path(shutil.copy(copy, moved(path))).chmod(0o755)
    return moved


def _launched(command: list[str]) -> list[str]:
    """A plain `python` is the one that sweeper runs on. Its script goes through a launcher of the hashed text."""
    program, *arguments = command
    options = next((at for at, word in enumerate(arguments) if not word.startswith("-")), 0)
    if PYTHON.fullmatch(Path(program).name) and "".join(arguments[options : options + 1]).endswith(".py"):
        arguments.insert(options, str(SITE / "sweeper_script.py"))
    return [sys.executable if program in ("python", "python3") else program, *arguments]


def _environment(files: Mapping[str, Path], trial: RecordedTrial) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("RAY_", "TUNE_"))}
    own = {
        "PYTHONPATH": os.pathsep.join(filter(None, (str(SITE), os.environ.get("PYTHONPATH")))),
        "PATH": os.pathsep.join((str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath))),
        "PYTHONUNBUFFERED": "1",
        "MLFLOW_TRACKING_URI": f"sqlite:///{Path(_own_mlflow(trial.outputs.parent.parent).name, 'script.db')}",
        "SWEEPER_TRIAL": trial.id,
        "SWEEPER_OUTPUTS": str(trial.outputs),
        "SWEEPER_NEEDS": json.dumps({name: str(path) for name, path in trial.needs.items()}),
    }
    return (
        inherited
        | QUIET
        | own
        | {f"SWEEPER_{path.stem.upper()}": str(path) for path in files.values() if path.stem != "log"}
    )


@cache
def _own_mlflow(scratch: Path) -> "tempfile.TemporaryDirectory[str]":
    """A script's own runs go here, and not beside the sweep's. A new database takes seconds, so a worker has one."""
    return tempfile.TemporaryDirectory(dir=scratch)


@contextmanager
def _child(
    command: list[str], folder: Path, env: dict[str, str], log: BinaryIO
) -> Iterator["subprocess.Popen[bytes]"]:
    pipe = subprocess.PIPE
    with subprocess.Popen([sys.executable, "-ISc", GUARD], stdin=pipe, stdout=pipe, process_group=0) as guard:
        os.read(guard.stdout.fileno(), 1)  # type: ignore[union-attr]
        options: Any = {"cwd": folder, "env": env, "stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        child = subprocess.Popen(command, process_group=guard.pid, **options)
        try:
            yield child
        finally:
            with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(guard.pid, signal.SIGTERM)
                child.wait(GRACE_SECONDS)
    child.wait()


def _relay(reports: BinaryIO, trial: RecordedTrial) -> None:
    """A metric with no step, or with one that goes back, takes its own next."""
    while (line := reports.readline()).endswith(b"\n"):
        message = json.loads(line)
        trial.warnings += message.get("warnings", ())
        trial.script_lacked_memory |= message.get("lacked_memory", False)
        by_step: dict[int, dict[str, float]] = {}
        for given, value in message.get("metrics", {}).items():
            curve, step = trial.curves.get(name := metric_name(given)), message.get("step")
            last = curve.steps[-1] if curve else -1
            by_step.setdefault(last + 1 if step is None or step < last else step, {})[name] = value
        for step, metrics in sorted(by_step.items()):
            trial.report(metrics, step)
    reports.seek(-len(line), os.SEEK_CUR)
