"""Every private name of Ray's that sweeper uses. Each has no public equivalent.

tests/cluster/test_ray_internals.py checks them, and pyproject.toml bounds Ray to the versions that pass it.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import ray
from ray._private import node, ray_constants, utils
from ray.autoscaler.v2.sdk import get_cluster_resource_state
from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply
from ray.experimental.internal_kv import internal_kv_get_gcs_client

CHATTY_LOGGERS = ("ray.dashboard.modules.dashboard_sdk", "ray._private.runtime_env.packaging", "ray._common")


def init(address: str, **options: Any) -> None:
    """`ray.init`, without the handler by which Ray would answer SIGTERM with an exit, and no checkpoint."""
    with _replaced(utils, "set_sigterm_handler", _do_nothing):
        ray.init(address, **options)


def init_private(folder: Path, **options: Any) -> None:
    """Start a Ray on loopback, with its files in `folder`, and without two processes that cost a second or more."""
    with ExitStack() as exits:
        # Its variable is read only as ray is imported, which the user's program may have done already.
        exits.enter_context(_replaced(ray_constants, "ENABLE_RAY_CLUSTER", False))
        # Without a dashboard, this one only reports usage.
        exits.enter_context(_replaced(node.Node, "start_api_server", _do_nothing))
        # This one is the autoscaler's.
        exits.enter_context(_replaced(node.Node, "start_monitor", _do_nothing))
        init("local", _temp_dir=str(folder), **options)


def has_autoscaler() -> bool:
    """Whether a node has an instance's id. Ray's launcher and KubeRay give one, and a node started by hand has none."""
    return any(
        state.instance_id for state in get_cluster_resource_state(internal_kv_get_gcs_client()).node_states
    )


def autoscaler_answer(placement_group: Any) -> tuple[bool, bool]:
    """Whether the autoscaler calls this request infeasible, and whether it is launching any node."""
    status = GetClusterStatusReply.FromString(internal_kv_get_gcs_client().get_cluster_status())
    state = status.autoscaling_state
    is_infeasible = any(
        placement_group.id.hex() in gang.details for gang in state.infeasible_gang_resource_requests
    )
    return is_infeasible, bool(state.pending_instance_requests or state.pending_instances)


@contextmanager
def _replaced(owner: object, name: str, value: object) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


def _do_nothing(*_: object, **__: object) -> None:
    pass
