"""Building the Serve application, and rolling it out."""

import logging
import sys
import time
import urllib.request
from typing import Any

import ray
from ray import serve
from ray.serve.config import AutoscalingConfig

from rayrec.artifacts.releases import Release, ReleaseStore
from rayrec.cluster.internals import haproxy_metrics_need_token, serve_client
from rayrec.cluster.session import is_private, require_shared
from rayrec.config.compose import settings_from
from rayrec.errors import Failure, InputError
from rayrec.serve.access import is_loopback, key_digest
from rayrec.serve.replica import MAX_BATCH_SIZE, Replica
from rayrec.serve.staging import stage
from rayrec.storage import Location

# Serve's controller passes these on to its proxies and replicas, so they also work on a head that was started bare.
FAST_INGRESS = {
    "RAY_SERVE_THROUGHPUT_OPTIMIZED": "1",
    "RAY_SERVE_ENABLE_HA_PROXY": "1",
    "RAY_SERVE_HAPROXY_NBTHREAD": "1",
}
DEPLOYMENT = "recommender"
QUEUED_PER_REPLICA = 128
READY_SECONDS = 60


def build(arguments: dict[str, Any]) -> serve.Application:
    """The entry point of Serve config files: `run` names a run or bundle, and other keys are settings."""
    settings = settings_from({key: value for key, value in arguments.items() if key != "run"})
    store = ReleaseStore.of(settings)
    return _application(store, stage(store, arguments["run"], settings.serve))


def roll_out(store: ReleaseStore, release: Release) -> str:
    """Deploy beside the old replicas, wait until the new ones answer, and return the address."""
    config = release.serve
    require_shared(store.folder)
    logging.getLogger("ray.serve").setLevel(logging.ERROR)
    if serve_client() is None:
        # Two private servers on one machine would want the same port for HAProxy's metrics, so the system picks one.
        any_port = is_private() and haproxy_metrics_need_token()  # without a token, HAProxy refuses port 0
        variables = FAST_INGRESS | ({"RAY_SERVE_HAPROXY_METRICS_PORT": "0"} if any_port else {})
        controller = {"runtime_env": {"env_vars": variables}} if sys.platform == "linux" else None
        serve.start(http_options={"host": config.host, "port": config.port}, controller_options=controller)
    host, port = _listening_on()
    asked = config.model_dump(include={"host", "port"}, exclude_defaults=True)
    if not asked.items() <= {"host": host, "port": port}.items():
        raise InputError(f"Serve already listens on {host}:{port} in this cluster, and its first address holds.")
    try:
        serve.run(_application(store, release), name=config.app, route_prefix=config.route)
    except serve.exceptions.RayServeException as error:
        raise InputError(f"{str(error).splitlines()[-1]} See serve.app and serve.route.") from None
    except RuntimeError as error:
        raise Failure(f"The new replicas did not start, and any old ones keep serving. {error}") from None
    reachable = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    address = f"http://{f'[{reachable}]' if ':' in reachable else reachable}:{port}{config.route.rstrip('/')}"
    _wait_until_ready(address)
    return address


def running_store(app: str) -> ReleaseStore | None:
    client = serve_client()
    applications = client.get_serve_details()["applications"] if client else {}
    deployment = applications.get(app, {}).get("deployments", {}).get(DEPLOYMENT)
    return deployment and ReleaseStore(Location.of(deployment["deployment_config"]["user_config"]["shelf"]))


def _application(store: ReleaseStore, release: Release) -> serve.Application:
    config, (host, _) = release.serve, _listening_on()
    if config.gpus and not ray.cluster_resources().get("GPU") and is_loopback(host):
        raise InputError("serve.gpus is set, but this cluster has no GPU.")
    # Replicas listen where the proxy does. On loopback only this node's proxy can reach them, so they stay here.
    here = {"num_cpus": 0, "label_selector": {"ray.io/node-id": ray.get_runtime_context().get_node_id()}}
    usual_maximum = max(int(ray.cluster_resources().get("CPU", 0)) // 2, 2, config.min_replicas)
    deployment = serve.deployment(
        Replica,
        name=DEPLOYMENT,
        user_config={"shelf": str(store.folder)},
        ray_actor_options=(here if is_loopback(host) else {"num_cpus": 0.5}) | {"num_gpus": config.gpus},
        max_ongoing_requests=2 * MAX_BATCH_SIZE,
        max_queued_requests=QUEUED_PER_REPLICA,
        max_surge_percent=100,  # otherwise an update stops the old replica first
        logging_config={"enable_access_log": False},
        autoscaling_config=AutoscalingConfig(
            min_replicas=config.min_replicas,
            max_replicas=config.max_replicas or usual_maximum,
            target_ongoing_requests=MAX_BATCH_SIZE // 2,
            look_back_period_s=15,
            upscale_delay_s=5,
            downscale_delay_s=config.downscale_delay_s,
        ),
    )
    return deployment.bind(store, release, key_digest(host, config.public))


def _listening_on() -> tuple[str, int]:
    """The cluster's real address, which may not be the one asked for."""
    options = serve_client().http_config
    return options.host, options.port


def _wait_until_ready(address: str) -> None:
    """The proxy learns of healthy replicas a moment after Serve does."""
    deadline, direct = time.monotonic() + READY_SECONDS, urllib.request.build_opener(urllib.request.ProxyHandler({}))
    while True:
        try:
            return direct.open(f"{address}/ready", timeout=5).close()
        except OSError as error:
            if time.monotonic() > deadline:
                raise Failure(f"{address} does not answer: {error}") from None
            time.sleep(0.1)
