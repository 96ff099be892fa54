"""Every use of a private name of Ray. Check each against Ray's source when its version changes."""

import json
import re
import sys
from typing import Any, NamedTuple

import ray

FIRST_VERSION_PENDING = ("pending_launches", "pending_nodes")


class Autoscaler(NamedTuple):
    """What an autoscaler last reported."""

    exists: bool
    is_launching: bool
    infeasible: list[dict[str, float]]  # requests that no node it may add could meet; its first version never says


def autoscaler() -> Autoscaler:
    from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply

    gcs = ray._private.worker.global_worker.gcs_client
    reply = GetClusterStatusReply.FromString(gcs.get_cluster_status(timeout_s=10))
    state, nodes = reply.autoscaling_state, reply.cluster_resource_state.node_states
    first_version = gcs.internal_kv_get(ray._private.ray_constants.DEBUG_AUTOSCALING_STATUS.encode(), None)
    report = json.loads(first_version or "{}").get("autoscaler_report", {})
    # Nodes that were started by hand have no type, and the first version reports each as "node_ID".
    types = [node.ray_node_type_name or node.instance_id for node in nodes] + list(report.get("active_nodes", ()))
    gangs = [request for gang in state.infeasible_gang_resource_requests for request in gang.requests]
    pending = (state.pending_instance_requests, state.pending_instances, *map(report.get, FIRST_VERSION_PENDING))
    return Autoscaler(
        exists=any(name and not re.fullmatch("node_[0-9a-f]{56}", name) for name in types),
        is_launching=any(pending),
        infeasible=[dict(request.resources_bundle) for request in (*state.infeasible_resource_requests, *gangs)],
    )


def free_resources() -> dict[str, dict[str, float]]:
    """By node id."""
    return ray._private.state.available_resources_per_node()


def stay_on_loopback() -> None:
    """This process read RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER when it imported Ray, which may have been long ago."""
    ray._private.ray_constants.ENABLE_RAY_CLUSTER = False


def started_process_ids() -> list[int]:
    """The processes of the Ray that this process started."""
    return [info.process.pid for group in ray._private.worker._global_node.all_processes.values() for info in group]


def vital_process_ids() -> dict[str, int]:
    """Those of them that it cannot run without, and that nothing restarts, by name."""
    processes = ray._private.worker._global_node.all_processes
    return {name: processes[name][0].process.pid for name in ("raylet", "gcs_server")}


def serve_client() -> Any:
    """The client of Serve's controller, or None where Serve is not running."""
    from ray.serve.context import _get_global_client

    return _get_global_client(raise_if_no_controller_running=False)


def forget_serve_client() -> None:
    """Serve keeps its client for as long as the job's id is the same, as it is on every new private Ray."""
    if context := sys.modules.get("ray.serve.context"):
        context._disconnect()


def haproxy_metrics_need_token() -> bool:
    from ray.serve._private.haproxy import haproxy_metrics_auth_required

    return haproxy_metrics_auth_required()
