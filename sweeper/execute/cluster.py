"""A private Ray for one sweep: on loopback, with a token, contacting nothing and leaving nothing."""

import logging
import math
import os
import secrets
import signal
import site
import sys
import tempfile
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path
from unittest.mock import patch

from sweeper.execute.device import environment
from sweeper.planning.slots import Slots

SETTINGS = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this is what keeps Ray on loopback
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "token",
    "RAY_worker_niceness": "0",  # beside other work, nice workers are many times slower
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "RAY_DEDUP_LOGS": "0",
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",
    "TUNE_FORCE_TRIAL_CLEANUP_S": "8",
}
TOKEN = secrets.token_hex(32)  # Ray reads it once a process


@contextmanager
def local(slots: Slots) -> Iterator[Path]:
    """Start Ray, and yield a folder that goes when Ray does."""
    with ExitStack() as undo:
        # Ray puts sockets here, and their paths may have only 103 bytes.
        short = os.environ.get("RAY_TMPDIR") or ("/tmp" if os.name == "posix" else None)
        folder = Path(undo.enter_context(tempfile.TemporaryDirectory(prefix="sweeper-", dir=short)))
        undo.enter_context(patch.dict(os.environ, SETTINGS | environment(slots) | {"RAY_AUTH_TOKEN": TOKEN}))
        undo.enter_context(redirect_stdout(sys.stderr))  # what workers print is progress, not data

        import ray
        from ray._private import ray_constants

        undo.enter_context(
            patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False)
        )  # if ray was imported before
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):  # Ray and Tune leave their own handlers behind
                undo.callback(signal.signal, number, signal.getsignal(number))
        # Without this file in its home, a head asks the clouds' metadata addresses where it is running.
        (folder / "ray_bootstrap_config.yaml").write_text("{}")
        undo.callback(ray.shutdown)
        with patch.dict(os.environ, {"HOME": str(folder), "PYTHONUSERBASE": site.getuserbase()}):
            ray.init(
                address="local",
                num_cpus=slots.count * slots.cpu,
                num_gpus=math.ceil(slots.count / int(1 / slots.gpu)) if slots.gpu else 0,
                include_dashboard=False,
                object_store_memory=100 * 2**20,
                logging_level=logging.CRITICAL,
                _temp_dir=str(folder),
            )
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
        yield folder
