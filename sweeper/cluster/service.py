"""A sweep as a job on a cluster, through Ray's Jobs API."""

import logging
import os
import shlex
import shutil
import tempfile
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sweeper.cluster.session import unreachable
from sweeper.contract.errors import InputError
from sweeper.contract.secrets import scrub
from sweeper.host import environment
from sweeper.planning.plan import Plan
from sweeper.space.load import is_shipped
from sweeper.store.records import Submission
from sweeper.store.store import Store

JOB = "SWEEPER_JOB"
START_SECONDS = 120


@contextmanager
def client(address: str) -> Iterator[Any]:
    """A client of the cluster's Jobs API. Any error of its own becomes a message."""
    from ray.job_submission import JobSubmissionClient

    from sweeper.cluster import ray_internals

    if not address.startswith(("http://", "https://")):
        raise InputError(
            f"--address takes the cluster's dashboard, such as http://HOST:8265, and not {address}."
        )
    if os.environ.get("RAY_AUTH_TOKEN"):
        os.environ.setdefault("RAY_AUTH_MODE", "token")
    for name in ray_internals.CHATTY_LOGGERS:
        logging.getLogger(name).setLevel(logging.WARNING)
    try:
        # Ray would let these variables win over the address that it is given.
        with environment.overridden({"RAY_ADDRESS": None, "RAY_API_SERVER_ADDRESS": None}):
            yield JobSubmissionClient(address)
    except InputError:
        raise
    except Exception as error:
        raise unreachable(address, error) from None


def submit(plan: Plan, scale: str | None, overrides: Sequence[str], address: str) -> Submission:
    """Submit a sweep, and return once its job is at work or has finished. No secret is sent with it."""
    name, store = plan.space.name, plan.store
    if store.drivers(name):
        raise InputError(f"{name} is running already. Stop it with sweeper stop, or --set name=another.")
    submission = Submission(address=scrub(address), job=f"sweeper-{uuid.uuid4().hex[:12]}", time=time.time())
    command = ["python", "-m", "sweeper", "run", "--address", "auto"]
    if scale:
        command += ["--scale", scale]
    command += [f"--set={text}" for text in overrides]
    variables = {"SWEEPER_STORE": store.location, JOB: submission.job, "RAY_JOB_STOP_WAIT_TIME_S": "20"}
    with client(address) as jobs, tempfile.TemporaryDirectory(prefix="sweeper-") as folder:
        file = bundle(plan, Path(folder))
        store.sweeps.put(name, submission)
        jobs.submit_job(
            entrypoint=shlex.join([*command, f"./{file}"]),
            submission_id=submission.job,
            runtime_env={"working_dir": folder, "env_vars": variables},
        )
        deadline = time.monotonic() + START_SECONDS
        while time.monotonic() < deadline and not _at_work(store, name):
            info = jobs.get_job_info(submission.job)
            if info.status.is_terminal():
                if info.driver_exit_code in (0, 1) and name in store.sweeps.names():
                    break
                output = jobs.get_job_logs(submission.job)[-2000:] or info.message
                raise InputError(f"The job could not start:\n{output}")
            time.sleep(0.5)
    return submission


def _at_work(store: Store, name: str) -> bool:
    """Whether its driver has checked the cluster, and announced the sweep."""
    return any(beat.settled for beat in store.drivers(name))


def bundle(plan: Plan, folder: Path) -> Path:
    """Copy the search space, the code that it reaches and the data that it names, and nothing else."""
    home = plan.space.file.parent.resolve()
    texts = _code_to_send(plan, home)
    spaces = [file.resolve() for file in plan.space.files if not is_shipped(file)]
    top = Path(os.path.commonpath([home, *(path.parent for path in (*texts, *spaces))]))
    near = (file for file in plan.files if not file.url and file.path.is_relative_to(top))
    data = {*spaces, *(path for file in near for path in file.contents().values())}

    def target(path: Path) -> Path:
        copy = folder / path.relative_to(top)
        copy.parent.mkdir(parents=True, exist_ok=True)
        return copy

    for path in data:
        shutil.copy(path, target(path))
    for path, text in texts.items():
        if path not in data:
            target(path).write_bytes(text.encode())
    return shutil.copyfile(plan.space.file, target(home / plan.space.file.name)).relative_to(folder)


def _code_to_send(plan: Plan, home: Path) -> dict[Path, str]:
    """The user's modules by path. A trainable's file keeps its place, and the modules that it imports go beside it."""
    texts = {}
    for snapshot in plan.snapshots:
        for name, path in snapshot.paths.items():
            if not path.exists():  # a namespace package has no file
                continue
            if path != snapshot.file and not plan.trainable.script:
                base = (snapshot.root if snapshot.file else home).joinpath(*name.split("."))
                path = base / path.name if path.name == "__init__.py" else base.with_name(f"{base.name}.py")
            texts[path] = snapshot.texts[name]
    return texts


def stop(submission: Submission) -> bool:
    """Stop a submitted job. It returns whether that was still going."""
    with client(submission.address) as jobs:
        return bool(jobs.stop_job(submission.job))


def logs(submission: Submission, follow: bool) -> Iterator[str]:
    with client(submission.address) as jobs:
        shown = 0
        while True:
            ended = not follow or jobs.get_job_status(submission.job).is_terminal()
            text = jobs.get_job_logs(submission.job)
            yield text[shown:]
            shown = len(text)
            if ended:
                return
            time.sleep(2)
