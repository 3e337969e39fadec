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
from sweeper.planning.plan import Plan
from sweeper.space.load import is_shipped
from sweeper.store.records import Submission
from sweeper.store.store import Store

JOB = "SWEEPER_JOB"
START_SECONDS = 120


@contextmanager
def client(address: str) -> Iterator[Any]:
    from ray.job_submission import JobSubmissionClient

    if not address.startswith(("http://", "https://")):
        raise InputError(
            f"--address takes the cluster's dashboard, such as http://HOST:8265, and not {address}."
        )
    if os.environ.get("RAY_AUTH_TOKEN"):
        os.environ.setdefault("RAY_AUTH_MODE", "token")
    for name in ("ray.dashboard.modules.dashboard_sdk", "ray._private.runtime_env.packaging", "ray._common"):
        logging.getLogger(name).setLevel(logging.WARNING)
    # Ray would let these variables win over the address that it is given.
    hidden = {
        name: os.environ.pop(name) for name in ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS") if name in os.environ
    }
    try:
        yield JobSubmissionClient(address)
    except InputError:
        raise
    except Exception as error:
        raise unreachable(address, error) from None
    finally:
        os.environ.update(hidden)


def submit(plan: Plan, scale: str | None, overrides: Sequence[str], address: str) -> Submission:
    """Returns once the job is at work, or has finished. No secret is sent: the cluster has its own."""
    name, store = plan.sweep.name, plan.store
    if store.drivers(name):
        raise InputError(f"{name} is running already. Stop it with sweeper stop, or --set name=another.")
    submission = Submission(address=scrub(address), job=f"sweeper-{uuid.uuid4().hex[:12]}", time=time.time())
    with client(address) as jobs, tempfile.TemporaryDirectory(prefix="sweeper-") as folder:
        file = bundle(plan, Path(folder))
        options = [*(["--scale", scale] if scale else []), *(f"--set={text}" for text in overrides)]
        settings = {"SWEEPER_STORE": store.location, JOB: submission.job, "RAY_JOB_STOP_WAIT_TIME_S": "20"}
        store.sweeps.put(name, submission)
        jobs.submit_job(
            entrypoint=shlex.join(
                ["python", "-m", "sweeper", "run", "--address", "auto", *options, f"./{file}"]
            ),
            submission_id=submission.job,
            runtime_env={"working_dir": folder, "env_vars": settings},
        )
        deadline = time.monotonic() + START_SECONDS
        while time.monotonic() < deadline and not _at_work(store, name):
            info = jobs.get_job_info(submission.job)
            if info.status.is_terminal():
                if info.driver_exit_code in (0, 1) and name in store.sweeps.names():
                    break
                raise InputError(
                    f"The job could not start:\n{jobs.get_job_logs(submission.job)[-2000:] or info.message}"
                )
            time.sleep(0.5)
    return submission


def _at_work(store: Store, name: str) -> bool:
    """Whether its driver has checked the cluster, and announced the sweep."""
    return any(beat.settled for beat in store.drivers(name))


def bundle(plan: Plan, folder: Path) -> Path:
    """Copy the search space, the code that it reaches and the data that it names, and nothing else."""
    home = plan.space.file.parent.resolve()
    texts = {}
    for snapshot in plan.snapshots:  # a file keeps its place, and the modules that it imports go beside it
        for name, source in snapshot.sources.items():
            base = (snapshot.root if snapshot.file else home).joinpath(*name.split("."))
            beside = base / "__init__.py" if source.is_package else base.with_name(f"{base.name}.py")
            if source.path.exists():  # a namespace package has no file
                texts[source.path if source.path == snapshot.file or plan.script else beside] = source.text
    spaces = [file.resolve() for file in plan.space.files if not is_shipped(file)]
    top = Path(os.path.commonpath([home, *(path.parent for path in (*texts, *spaces))]))
    near = (file for file in plan.files if not file.url and file.path.is_relative_to(top))
    data = {*spaces, *(path for file in near for path in file.contents().values())}

    def place(path: Path) -> Path:
        (folder / path.relative_to(top)).parent.mkdir(parents=True, exist_ok=True)
        return folder / path.relative_to(top)

    for path in data:
        shutil.copy(path, place(path))
    for path, text in texts.items():
        place(path).write_bytes(path.read_bytes() if path in data else text.encode())
    return shutil.copyfile(plan.space.file, place(home / plan.space.file.name)).relative_to(folder)


def stop(submission: Submission) -> bool:
    """Whether it was still going."""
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
