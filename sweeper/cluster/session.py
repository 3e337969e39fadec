"""Ray for one sweep: a private one on this machine, or a cluster that is there already."""

import gc
import logging
import os
import secrets
import shutil
import signal
import site
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from importlib import import_module
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from threading import Thread
from typing import Any

from sweeper.contract.errors import InputError, RunError
from sweeper.host import environment, scratch, signals
from sweeper.planning.slots import Node, Slots, rounded_down
from sweeper.worker import device

TUNE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",  # it prints a crash report at SIGTERM
    "RAY_DEDUP_LOGS": "0",
    "RAY_SCHEDULER_EVENTS": "0",
    "RAY_COLOR_PREFIX": "0",
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",
    "TUNE_FORCE_TRIAL_CLEANUP_S": "8",
    "TUNE_MAX_PENDING_TRIALS_PG": "10000",  # the searcher keeps to the slots that there are
}
WORKERS = {"RAY_CHDIR_TO_TRIAL_DIR": "0"}
PRIVATE = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this is what keeps Ray on loopback
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),  # Ray reads it once a process
    "RAY_enable_worker_prestart": "0",  # Tune's actors never use those
    "RAY_prestart_worker_first_driver": "0",
    "RAY_worker_niceness": "0",  # beside other work, nice workers are many times slower
    "RAY_worker_register_timeout_seconds": "300",  # on a busy machine, Ray's own 60 are too few
}
SERVER_WAIT_SECONDS = (30, 60, 120)  # that each try waits for Ray's server
MIN_FREE_BYTES = 2**20
LONGEST_FOLDER = 23
ACCELERATOR = "accelerator_type:"
AUTOSCALER_SECONDS = 20  # it looks at what is wanted every 5


@contextmanager
def private(slots: Slots) -> Iterator[None]:
    """Run a Ray on this machine: on loopback, with a token, contacting nothing and leaving nothing."""
    if len(os.fsencode(scratch.ray_temp_root())) > LONGEST_FOLDER:
        raise InputError(f"RAY_TMPDIR may have {LONGEST_FOLDER} bytes, as Ray puts sockets far below it.")
    gpus = {"CUDA_VISIBLE_DEVICES": ",".join(slots.devices)}  # Ray gives each worker one of these
    variables = PRIVATE | WORKERS | device.environment(slots.cpu) | gpus
    with scratch.janitor(), ExitStack() as exits:
        for seconds in SERVER_WAIT_SECONDS:
            folder = exits.enter_context(scratch.folder(scratch.ray_temp_root()))
            exits.enter_context(_session(variables | {"RAY_gcs_server_port_wait_time_s": str(seconds)}))
            try:
                _start(slots, folder)
                break
            except Exception as error:  # Ray raises a plain Exception when its node is slow to start
                is_disk_full = shutil.disk_usage(folder).free < MIN_FREE_BYTES
                scratch.kill_writers(folder)
                exits.close()
                if is_disk_full:
                    raise RunError(f"Ray can't start, as the disk of {folder.parent} is full.") from None
                if seconds == SERVER_WAIT_SECONDS[-1] or signals.stop_requested():
                    raise RunError(
                        f"Ray did not start on this machine in {len(SERVER_WAIT_SECONDS)} tries. The machine may be too"
                        f" busy, or short of memory. Ray's last error: {_first_line(error)}"
                    ) from None
                print("Ray did not start, so it is tried again.", file=sys.stderr, flush=True)
        yield


def _start(slots: Slots, folder: Path) -> None:
    from sweeper.cluster import ray_internals

    # Without this file in its home, a head asks the clouds' metadata addresses where it is running.
    Path(folder, "ray_bootstrap_config.yaml").write_text("{}")
    import_module("concurrent.futures.thread")  # its hooks must not be added in the middle of Ray's fork
    Thread(target=import_module, args=["sweeper.cluster.tune"], daemon=True).start()  # while Ray starts
    with environment.overridden({"HOME": str(folder), "PYTHONUSERBASE": site.getuserbase()}):
        ray_internals.init_private(
            folder,
            num_cpus=slots.count * slots.per_gpu * slots.cpu,
            num_gpus=len(slots.devices),
            include_dashboard=False,
            object_store_memory=100 * 2**20,
            logging_level=logging.CRITICAL,
        )


@contextmanager
def existing(address: str, cpu: int) -> Iterator[None]:
    """Connect to a cluster. Only a process on one of its nodes can drive it."""
    if "://" in address:
        raise InputError(
            f"--address takes `auto`, or the head's HOST:6379, on a node of the cluster. From elsewhere, use"
            f" sweeper submit --address http://HOST:8265, and not {address}."
        )
    host, _, port = address.rpartition(":")
    if port.isdecimal():
        try:
            socket.create_connection((host, int(port)), timeout=5).close()  # Ray would try for minutes
        except OSError as error:
            raise unreachable(address, error) from None
    with _session({}):
        from sweeper.cluster import ray_internals

        try:
            ray_internals.init(
                address,
                logging_level=logging.CRITICAL,
                runtime_env={"env_vars": WORKERS | device.environment(cpu)},
            )
        except Exception as error:
            raise unreachable(address, error) from None
        yield


def unreachable(address: str, error: Exception) -> InputError:
    """The error for a cluster that Ray's client could not connect to."""
    reason = _first_line(error)
    if "auth" in f"{type(error).__name__} {reason}".lower():
        what = "refused the token" if os.environ.get("RAY_AUTH_TOKEN") else "needs a token"
        return InputError(f"The cluster at {address} {what}. Set RAY_AUTH_TOKEN to the cluster's own.")
    return InputError(f"The cluster at {address} can't be reached: {reason}")


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:200]


@contextmanager
def _session(variables: dict[str, str]) -> Iterator[None]:
    """Import Ray under these variables. On leaving, shut it down and undo what it has changed in this process."""
    with ExitStack() as exits:
        exits.enter_context(environment.overridden(TUNE | variables))
        exits.enter_context(redirect_stdout(sys.stderr))  # what workers print is progress, not data
        if threading.current_thread() is threading.main_thread():
            # Ray and Tune leave handlers behind.
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
                exits.callback(signal.signal, number, signal.getsignal(number))

        import ray

        exits.callback(_shut_down, ray)
        yield


def _shut_down(ray: Any) -> None:
    """Shut Ray down with the collector off. If another thread frees a handle meanwhile, Ray ends the process."""
    with ExitStack() as exits:
        if gc.isenabled():
            gc.disable()
            exits.callback(gc.enable)
        ray.shutdown()


def nodes() -> dict[str, Node]:
    """The nodes that are alive, by id."""
    import ray

    alive = {}
    for node in ray.nodes():
        if node["Alive"]:
            resources = node["Resources"]
            kinds = frozenset(
                name.removeprefix(ACCELERATOR) for name in resources if name.startswith(ACCELERATOR)
            )
            alive[node["NodeID"]] = Node(resources.get("CPU", 0), resources.get("GPU", 0), kinds)
    return alive


def request(slots: Slots, share: float = 1) -> dict[str, float]:
    """Ray's resources for a job that reserves this share of a slot's GPU."""
    kind = {ACCELERATOR + slots.accelerator: 0.001} if slots.accelerator else {}
    amounts = {"CPU": slots.cpu, "GPU": rounded_down(slots.gpu * share), **kind}
    return {name: amount for name, amount in amounts.items() if amount}


def has_autoscaler() -> bool:
    from sweeper.cluster import ray_internals

    return ray_internals.has_autoscaler()


def grows(slots: Slots) -> bool:
    """Whether the autoscaler can add such a slot. Asked for one, it refuses, or is soon launching a node."""
    import ray

    from sweeper.cluster import ray_internals

    group = ray.util.placement_group([request(slots)])
    deadline = time.monotonic() + AUTOSCALER_SECONDS
    try:
        while not group.wait(0.5):
            is_infeasible, is_launching = ray_internals.autoscaler_answer(group)
            if is_infeasible:
                return False
            if time.monotonic() > deadline:
                return is_launching
        return True
    finally:
        ray.util.remove_placement_group(group)


def check_nodes(store: str, driver: str, slots: Slots) -> None:
    """Refuse a node that lacks this sweeper, does not see this driver's heartbeat, or can't use its GPUs."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    ours = version("sweeper")

    # It is sent whole, so that it runs where sweeper is not installed.
    def find_fault(gpus_offered: float) -> str | None:
        try:
            theirs = version("sweeper")
        except PackageNotFoundError:
            theirs = "none"
        if theirs != ours:
            return f"It has sweeper {theirs}, and this is {ours}. Install the same on every node."
        from sweeper.planning import gpus
        from sweeper.worker.runner import open_shared_store

        try:
            open_shared_store(store, driver)
        except Exception as error:
            return str(error)
        usable, faults = gpus.usable() if gpus_offered else ([], [])
        if faults and len(usable) < gpus_offered:
            return " ".join([*faults, "Or set resources.gpu to 0."])
        return None

    gpus_to_use = {id: node.gpus for id, node in nodes().items() if slots.gpu and slots.capacity([node])}
    asked = {
        node["NodeManagerAddress"]: ray.remote(find_fault)
        .options(num_cpus=0, scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=True))
        .remote(gpus_to_use.get(node["NodeID"], 0))
        for node in ray.nodes()
        if node["Alive"] and node["Resources"].get("CPU")
    }
    for address, fault in zip(asked, ray.get(list(asked.values())), strict=True):
        if fault:
            raise InputError(f"The node {address} can't train this sweep. {fault}")
