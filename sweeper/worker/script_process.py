"""A user's script as a child process. It reports through a file, and can't outlive its worker."""

import json
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from importlib.util import decode_source
from pathlib import Path
from typing import Any, BinaryIO

from sweeper.contract.secrets import QUIET, scrub
from sweeper.contract.trial import metric_name
from sweeper.planning.script import PYTHON, Script
from sweeper.planning.snapshot import Snapshot
from sweeper.space.command import fill
from sweeper.worker.recording import RecordedTrial

SITE = Path(__file__).parents[1] / "script"
LAUNCHER = SITE / "sweeper_script.py"
CHANGED = "{} has changed since the sweep was planned."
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


def run(
    script: Script, config: dict[str, Any], planned_paths: Mapping[str, Path], trial: RecordedTrial
) -> None:
    """Run the command until it exits. `planned_paths` are the trial's inputs, where the search space has them."""
    scratch = trial.outputs.parent
    texts = {
        snapshot.paths[name]: text
        for snapshot in script.snapshots
        for name, text in snapshot.texts.items()
        if text or snapshot.paths[name].name != "__init__.py"
    }
    inputs = {path: trial.inputs[name] for name, path in planned_paths.items()}
    locate = _place_files(script, texts, inputs, scratch)

    files = {name: scratch / name for name in ("config.json", "sources.json", "reports", "log")}
    files["config.json"].write_text(json.dumps(config))
    sources = {
        "texts": {str(locate(path).resolve()): text for path, text in texts.items()},
        "inputs": [str(locate(path)) for path in inputs],
        "folder": str(locate(script.folder)),
    }
    files["sources.json"].write_text(json.dumps(sources))
    command = _launched(fill(script.command, config, str(files["config.json"])))
    _check_named_files(script, command, locate)

    with files["reports"].open("w+b") as reports, files["log"].open("wb") as log:
        try:
            with _child(command, locate(script.folder), _environment(files, trial), log) as child:
                exit_code = _follow(child, reports, trial)
        finally:
            unread = [json.loads(line).get("step") for line in reports if line.endswith(b"\n")]
            if unread:  # it trained on until the stop reached it
                trial.info["trained_to"] = str(unread[-1] or trial.step + len(unread))
            _keep_output(files["log"], trial)
    if exit_code:
        raise _exit_error(exit_code, files["log"])
    if not trial.curves:
        trial.warnings.append("The command reported no metric. Call sweeper.report({...}) in it.")


def hashed_code_variables(snapshots: Sequence[Snapshot], folder: Path) -> dict[str, str]:
    """The variables under which a new Python imports these snapshots' texts, and is otherwise left alone."""
    if not snapshots:
        return {}
    texts = {
        os.path.realpath(snapshot.paths[name]): text
        for snapshot in snapshots
        for name, text in snapshot.texts.items()
    }
    file = folder / "sources.json"
    file.write_text(json.dumps({"texts": texts}))
    return {"PYTHONPATH": _python_path(SITE), "SWEEPER_SOURCES": str(file)}


def _python_path(*folders: Path) -> str:
    return os.pathsep.join(filter(None, (*map(str, folders), os.environ.get("PYTHONPATH"))))


def _follow(child: "subprocess.Popen[bytes]", reports: BinaryIO, trial: RecordedTrial) -> int:
    """Pass a script's reports on to its trial until it exits, and return its exit code."""
    while True:
        with suppress(subprocess.TimeoutExpired):
            child.wait(POLL_SECONDS)
        _relay(reports, trial)
        trial.on_report()
        if child.returncode is not None:
            return child.returncode


def _keep_output(log: Path, trial: RecordedTrial) -> None:
    with log.open(errors="replace") as raw, (trial.outputs / OUTPUT).open("w") as kept:
        while lines := raw.readlines(2**20):
            kept.write(scrub("".join(lines)))


def _exit_error(exit_code: int, log: Path) -> ScriptError:
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - TAIL_BYTES))
        output = file.read().decode(errors="replace")
    how = f"was killed by signal {-exit_code}" if exit_code < 0 else f"exited with status {exit_code}"
    last_line = output.strip().rpartition("\n")[2]
    return ScriptError(f"The command {how}. {last_line[:300]}".strip(), output)


def _place_files(
    script: Script, texts: Mapping[Path, str], inputs: Mapping[Path, Path], scratch: Path
) -> Callable[[Path], Path]:
    """Return where each of the user's paths is on this node. One that lacks them gets a copy of what is hashed."""
    if script.folder.is_dir() and all(path.exists() for path in (*texts, *inputs)):
        for path, copy in inputs.items():
            if path != copy:
                raise ScriptError(CHANGED.format(path))
        return lambda path: path

    def locate(path: Path) -> Path:
        return scratch / "folder" / path.relative_to(path.anchor)

    locate(script.folder).mkdir(parents=True)
    for path in (*texts, *inputs):
        locate(path).parent.mkdir(parents=True, exist_ok=True)
    for path, text in texts.items():
        locate(path).write_text(text, "utf-8")
    for path, copy in inputs.items():
        if copy.is_dir():
            shutil.copytree(copy, locate(path), dirs_exist_ok=True)
        else:
            # The store keeps no modes, and it may be the program.
            Path(shutil.copy(copy, locate(path))).chmod(0o755)
    return locate


def _check_named_files(script: Script, command: list[str], locate: Callable[[Path], Path]) -> None:
    """Refuse an edit to a Python file that the command reads from the disk, as `torchrun` reads its script."""
    named = [snapshot for snapshot in script.snapshots if snapshot.file]
    if str(LAUNCHER) in command:
        del named[:1]
    for snapshot in named:
        path = snapshot.paths["__main__"]
        if decode_source(locate(path).read_bytes()) != snapshot.texts["__main__"]:
            raise ScriptError(CHANGED.format(path))


def _launched(command: list[str]) -> list[str]:
    """Return the command as it is run. A plain `python` is sweeper's own, and its script gets the hashed text."""
    program, *arguments = command
    first = next((at for at, word in enumerate(arguments) if not word.startswith("-")), None)
    if PYTHON.fullmatch(Path(program).name) and first is not None and arguments[first].endswith(".py"):
        arguments.insert(first, str(LAUNCHER))
    return [sys.executable if program in ("python", "python3") else program, *arguments]


def _environment(files: Mapping[str, Path], trial: RecordedTrial) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("RAY_", "TUNE_"))}
    # A script's own runs go here, and not beside the sweep's. A new database takes seconds, so a worker has one.
    database = trial.outputs.parent.parent / "script.db"
    settings = {
        "PYTHONPATH": _python_path(SITE, SITE / "stand_ins"),
        "PATH": os.pathsep.join((str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath))),
        "PYTHONUNBUFFERED": "1",
        "MLFLOW_TRACKING_URI": f"sqlite:///{database}",
        "SWEEPER_TRIAL": trial.id,
        "SWEEPER_OUTPUTS": str(trial.outputs),
        "SWEEPER_NEEDS": json.dumps({name: str(path) for name, path in trial.needs.items()}),
        "SWEEPER_CONFIG": str(files["config.json"]),
        "SWEEPER_SOURCES": str(files["sources.json"]),
        "SWEEPER_REPORTS": str(files["reports"]),
    }
    return inherited | QUIET | settings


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
    """Report each whole line that is new. A metric with no step, or with one that goes back, takes its own next."""
    while (line := reports.readline()).endswith(b"\n"):
        message = json.loads(line)
        trial.warnings += message.get("warnings", ())
        trial.script_lacked_memory |= message.get("lacked_memory", False)
        by_step: dict[int, dict[str, float]] = {}
        for reported_name, value in message.get("metrics", {}).items():
            name, step = metric_name(reported_name), message.get("step")
            last = trial.curves[name].steps[-1] if name in trial.curves else -1
            if step is None or step < last:
                step = last + 1
            by_step.setdefault(step, {})[name] = value
        for step, metrics in sorted(by_step.items()):
            trial.report(metrics, step)
    reports.seek(-len(line), os.SEEK_CUR)
