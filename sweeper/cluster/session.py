"""Ray for one sweep: a private one on this machine, or a cluster that is there already."""

import gc
import logging
import os
import secrets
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
from unittest.mock import patch

from sweeper.contract.errors import InputError
from sweeper.host import scratch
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
}
LONGEST_FOLDER = 23
ACCELERATOR = "accelerator_type:"
AUTOSCALER_SECONDS = 20  # it looks at what is wanted every 5


@contextmanager
def private(slots: Slots) -> Iterator[None]:
    """On loopback, with a token, contacting nothing and leaving nothing."""
    if len(os.fsencode(scratch.short())) > LONGEST_FOLDER:
        raise InputError(f"RAY_TMPDIR may have {LONGEST_FOLDER} bytes, as Ray puts sockets far below it.")
    gpus = {"CUDA_VISIBLE_DEVICES": ",".join(slots.devices)}  # Ray gives each worker one of these
    with (
        scratch.janitor(),
        scratch.folder(scratch.short()) as folder,
        _session(PRIVATE | WORKERS | device.environment(slots.cpu) | gpus) as ray,
        patch.object(ray._private.ray_constants, "ENABLE_RAY_CLUSTER", False),  # if ray was imported before
    ):
        # Without this file in its home, a head asks the clouds' metadata addresses where it is running.
        Path(folder, "ray_bootstrap_config.yaml").write_text("{}")
        node = ray._private.node.Node
        import_module("concurrent.futures.thread")  # its hooks must not be added in the middle of Ray's fork
        Thread(target=import_module, args=["sweeper.cluster.tune"], daemon=True).start()  # while Ray starts
        with (
            patch.dict(os.environ, {"HOME": str(folder), "PYTHONUSERBASE": site.getuserbase()}),
            patch.object(node, "start_api_server"),  # without a dashboard it only reports usage
            patch.object(node, "start_monitor"),  # the autoscaler's
        ):
            ray.init(
                address="local",
                num_cpus=slots.count * slots.per_gpu * slots.cpu,
                num_gpus=len(slots.devices),
                include_dashboard=False,
                object_store_memory=100 * 2**20,
                logging_level=logging.CRITICAL,
                _temp_dir=str(folder),
            )
        yield


@contextmanager
def existing(address: str, cpu: int) -> Iterator[None]:
    """Only a process on one of a cluster's nodes can drive it."""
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
    with _session({}) as ray:
        try:
            ray.init(
                address,
                logging_level=logging.CRITICAL,
                runtime_env={"env_vars": WORKERS | device.environment(cpu)},
            )
        except Exception as error:
            raise unreachable(address, error) from None
        yield


def unreachable(address: str, error: Exception) -> InputError:
    reason = str(error).strip().partition("\n")[0][:200]
    if "auth" in f"{type(error).__name__} {reason}".lower():
        what = "refused the token" if os.environ.get("RAY_AUTH_TOKEN") else "needs a token"
        return InputError(f"The cluster at {address} {what}. Set RAY_AUTH_TOKEN to the cluster's own.")
    return InputError(f"The cluster at {address} can't be reached: {reason}")


@contextmanager
def _session(environment: dict[str, str]) -> Iterator[Any]:
    with ExitStack() as undo:
        undo.enter_context(patch.dict(os.environ, TUNE | environment))
        undo.enter_context(redirect_stdout(sys.stderr))  # what workers print is progress, not data
        if threading.current_thread() is threading.main_thread():
            # Ray and Tune leave handlers behind.
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
                undo.callback(signal.signal, number, signal.getsignal(number))

        import ray

        undo.callback(_shut_down, ray)
        undo.enter_context(patch("ray._private.utils.set_sigterm_handler"))  # Ray's would exit with status 15
        yield ray


def _shut_down(ray: Any) -> None:
    """If another thread frees one of Ray's handles meanwhile, Ray ends the whole process, with status 1."""
    with ExitStack() as undo:
        if gc.isenabled():
            gc.disable()
            undo.callback(gc.enable)
        ray.shutdown()


def nodes() -> dict[str, Node]:
    """Those that are alive, by id."""
    import ray

    found = {}
    for node in (node for node in ray.nodes() if node["Alive"]):
        has = node["Resources"]
        kinds = frozenset(name.removeprefix(ACCELERATOR) for name in has if name.startswith(ACCELERATOR))
        found[node["NodeID"]] = Node(has.get("CPU", 0), has.get("GPU", 0), kinds)
    return found


def request(slots: Slots, share: float = 1) -> dict[str, float]:
    """Ray's resources for a job that reserves this share of a slot's GPU."""
    kind = {ACCELERATOR + slots.accelerator: 0.001} if slots.accelerator else {}
    amounts = {"CPU": slots.cpu, "GPU": rounded_down(slots.gpu * share), **kind}
    return {name: amount for name, amount in amounts.items() if amount}


def has_autoscaler() -> bool:
    """Ray's launcher and KubeRay give each node its instance's id. One started by hand has none."""
    from ray.autoscaler.v2.sdk import get_cluster_resource_state
    from ray.experimental.internal_kv import internal_kv_get_gcs_client

    return any(
        node.instance_id for node in get_cluster_resource_state(internal_kv_get_gcs_client()).node_states
    )


def grows(slots: Slots) -> bool:
    """Ask for one slot. The autoscaler either calls that infeasible, or is soon launching a node."""
    import ray
    from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply
    from ray.experimental.internal_kv import internal_kv_get_gcs_client

    group, deadline = ray.util.placement_group([request(slots)]), time.monotonic() + AUTOSCALER_SECONDS
    try:
        while not group.wait(0.5):
            state = GetClusterStatusReply.FromString(
                internal_kv_get_gcs_client().get_cluster_status()
            ).autoscaling_state
            if any(group.id.hex() in gang.details for gang in state.infeasible_gang_resource_requests):
                return False
            if time.monotonic() > deadline:
                return bool(state.pending_instance_requests or state.pending_instances)
        return True
    finally:
        ray.util.remove_placement_group(group)


def check_nodes(store: str, driver: str, slots: Slots) -> None:
    """Refuse a node that lacks this sweeper, does not see this driver's heartbeat, or can't use its GPUs."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    ours = version("sweeper")

    def look(gpus_offered: float) -> str | None:  # sent whole, so that it runs where sweeper is not installed
        try:
            theirs = version("sweeper")
        except PackageNotFoundError:
            theirs = "none"
        if theirs != ours:
            return f"It has sweeper {theirs}, and this is {ours}. Install the same on every node."
        from sweeper.planning import gpus
        from sweeper.worker.attempt import open_shared

        try:
            open_shared(store, driver)
        except Exception as error:
            return str(error)
        usable, faults = gpus.usable() if gpus_offered else ([], [])
        if faults and len(usable) < gpus_offered:
            return " ".join([*faults, "Or set resources.gpu to 0."])
        return None

    gpus_to_use = {id: node.gpus for id, node in nodes().items() if slots.gpu and slots.on([node])}
    asked = {
        node["NodeManagerAddress"]: ray.remote(look)
        .options(num_cpus=0, scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=True))
        .remote(gpus_to_use.get(node["NodeID"], 0))
        for node in ray.nodes()
        if node["Alive"] and node["Resources"].get("CPU")
    }
    for address, fault in zip(asked, ray.get(list(asked.values())), strict=True):
        if fault:
            raise InputError(f"The node {address} can't train this sweep. {fault}")
