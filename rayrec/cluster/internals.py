"""Every use of a private name of Ray. Check each against Ray's source when its version changes."""

from typing import Any

import ray


def stay_on_loopback() -> None:
    """This process read RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER when it imported Ray, which may have been long ago."""
    ray._private.ray_constants.ENABLE_RAY_CLUSTER = False


def started_process_ids() -> list[int]:
    """The processes of the Ray that this process started."""
    return [info.process.pid for group in ray._private.worker._global_node.all_processes.values() for info in group]


def serve_client() -> Any:
    """The client of Serve's controller, or None where Serve is not running."""
    from ray.serve.context import _get_global_client

    return _get_global_client(raise_if_no_controller_running=False)


def haproxy_metrics_need_token() -> bool:
    from ray.serve._private.haproxy import haproxy_metrics_auth_required

    return haproxy_metrics_auth_required()
