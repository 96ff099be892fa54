"""Building the Serve application, and rolling it out."""

import logging
import sys
import time
import urllib.request
from typing import Any

import ray
from ray import serve
from ray.serve.config import AutoscalingConfig, AutoscalingPolicy

from rayrec.artifacts.releases import Release, ReleaseStore
from rayrec.cluster.internals import haproxy_metrics_need_token, serve_client
from rayrec.cluster.session import is_private, require_shared
from rayrec.config.compose import settings_from
from rayrec.config.plugins import RegisteredModels
from rayrec.config.serving import ServeConfig
from rayrec.errors import Failure, InputError
from rayrec.serve.access import KEY_VARIABLE, Guard, is_loopback, is_public, key_digest
from rayrec.serve.batching import MAX_BATCH_SIZE
from rayrec.serve.experiments import beside
from rayrec.serve.replica import MAX_WAITING, Replica
from rayrec.serve.scaling import replicas_needed
from rayrec.serve.staging import stage
from rayrec.serve.uploads import MAX_UPLOADS
from rayrec.storage import Location

logger = logging.getLogger(__name__)

# Serve's controller passes these on to its proxies and replicas, so they also work on a head that was started bare.
FAST_INGRESS = {
    "RAY_SERVE_THROUGHPUT_OPTIMIZED": "1",
    "RAY_SERVE_ENABLE_HA_PROXY": "1",
    "RAY_SERVE_HAPROXY_NBTHREAD": "1",
}
# By default a proxy that takes 15 s to start, as on a busy machine, is killed and started again.
PATIENT_START = {"RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S": "60"}
DEPLOYMENT = "recommender"
# Serve counts a stalled upload as ongoing, so its limit lies beyond all of the replica's own.
MAX_ONGOING = MAX_UPLOADS + sum(MAX_WAITING.values()) + MAX_BATCH_SIZE
READY_SECONDS = 120


def build(arguments: dict[str, Any]) -> serve.Application:
    """The entry point of Serve config files: `run` names a run or bundle, and other keys are settings."""
    settings = settings_from({key: value for key, value in arguments.items() if key != "run"})
    store = ReleaseStore.of(settings)
    last = next(reversed(store.history()), None)
    public = is_public(settings.serve, last, running=False)
    staged = stage(store, arguments["run"], settings.serve.model_copy(update={"public": public}))
    release = beside(last, staged, settings.serve.share, by_run=True)
    return _application(store, store.begin_rollout(release), settings.resources.device)


def roll_out(store: ReleaseStore, release: Release, device: str = "auto") -> str:
    """Deploy beside the old replicas, wait until the new ones answer, record the release, and return the address."""
    config = release.serve
    require_shared(store.folder)
    logging.getLogger("ray.serve").setLevel(logging.ERROR)
    if serve_client() is None:
        _start_serve(config)
    host, port = _listening_on()
    asked = config.model_dump(include={"host", "port"}, exclude_unset=True)
    if not asked.items() <= {"host": host, "port": port}.items():
        raise InputError(f"Serve already listens on {host}:{port} in this cluster, and its first address holds.")
    release = store.begin_rollout(release)
    application = _application(store, release, device)
    logger.info("Starting replicas of %s %s.", release.model, release.version)
    try:
        serve.run(application, name=config.app, route_prefix=config.route)
    except serve.exceptions.RayServeException as error:
        raise InputError(f"{str(error).splitlines()[-1]} See serve.app and serve.route.") from None
    except RuntimeError as error:
        cause = _replicas_error(config.app) or error
        raise Failure(f"The new replicas did not start, and any old ones keep serving. {cause}") from None
    except ray.exceptions.RayActorError as error:
        raise Failure(f"Ray Serve ended during the rollout. {error}") from None
    except KeyboardInterrupt:
        if not is_private():
            logger.warning("The cluster may still finish this rollout, and record it. /info says what is served.")
        raise
    reachable = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    address = f"http://{f'[{reachable}]' if ':' in reachable else reachable}:{port}{config.route.rstrip('/')}"
    _wait_until_ready(address)
    store.record(release)
    return address


def deployed(app: str) -> tuple[ReleaseStore, Release | None] | None:
    """The store of an application on this cluster, and the release of its last rollout unless that failed."""
    client = serve_client()
    details = client.get_serve_details()["applications"].get(app, {}) if client else {}
    deployment = details.get("deployments", {}).get(DEPLOYMENT)
    if not deployment:
        return None
    label = deployment["deployment_config"]["user_config"]
    release = label.get("release") if details["status"] != "DEPLOY_FAILED" else None
    return ReleaseStore(Location.of(label["shelf"])), release and Release(**release)


def _start_serve(config: ServeConfig) -> None:
    variables = PATIENT_START | _job_environment().get("env_vars", {})
    if sys.platform == "linux":
        # Two private servers on one machine would want the same port for HAProxy's metrics, so the system picks one.
        any_port = is_private() and haproxy_metrics_need_token()  # without a token, HAProxy refuses port 0
        variables |= FAST_INGRESS | ({"RAY_SERVE_HAPROXY_METRICS_PORT": "0"} if any_port else {})
    try:
        serve.start(
            http_options={"host": config.host, "port": config.port},
            controller_options={"runtime_env": {"env_vars": variables}},
        )
    except (ray.exceptions.RayActorError, TimeoutError) as error:
        if serve_client() is None:
            raise Failure(f"Ray Serve did not start. {error}") from None
        logger.info("Serve's proxy did not start at once. Waiting for the next one.")


def _job_environment() -> dict[str, Any]:
    """The job's runtime environment, which Serve keeps and shows, without the key.

    The key is blanked, since an actor inherits each variable that it does not set.
    """
    environment = dict(ray.get_runtime_context().runtime_env)
    if KEY_VARIABLE in environment.get("env_vars", {}):
        environment["env_vars"] = environment["env_vars"] | {KEY_VARIABLE: ""}
    return environment


def _application(store: ReleaseStore, release: Release, device: str) -> serve.Application:
    config, (host, _) = release.serve, _listening_on()
    if config.gpus and not ray.cluster_resources().get("GPU") and is_loopback(host):
        raise InputError("serve.gpus is set, but this cluster has no GPU.")
    # Replicas listen where the proxy does. On loopback only this node's proxy can reach them, so they stay here.
    here = {"num_cpus": 0, "label_selector": {"ray.io/node-id": ray.get_runtime_context().get_node_id()}}
    placement = here if is_loopback(host) else {"num_cpus": config.cpus}
    usual_maximum = max(int(ray.cluster_resources().get("CPU", 0)) // 2, 2, config.min_replicas)
    deployment = serve.deployment(
        Replica,
        name=DEPLOYMENT,
        user_config={"shelf": str(store.folder), "release": release.model_dump()},
        ray_actor_options=placement | {"num_gpus": config.gpus, "runtime_env": _job_environment()},
        max_ongoing_requests=MAX_ONGOING,
        max_queued_requests=MAX_WAITING["light"],
        max_surge_percent=100,  # otherwise an update stops the old replica first
        logging_config={"enable_access_log": False},
        autoscaling_config=AutoscalingConfig(
            min_replicas=config.min_replicas,
            max_replicas=config.max_replicas or usual_maximum,
            target_ongoing_requests=MAX_BATCH_SIZE // 2,
            policy=AutoscalingPolicy(policy_function=replicas_needed),
            look_back_period_s=15,
            upscale_delay_s=5,
            downscale_delay_s=config.downscale_delay_s,
        ),
    )
    guard = Guard(key_digest(host, config.public), is_loopback(host))
    return deployment.bind(store, release, guard, device, RegisteredModels())


def _replicas_error(app: str) -> str | None:
    """The last line of a failed replica's traceback, which `serve.run` leaves out."""
    application = serve.status().applications.get(app)
    deployment = application and application.deployments.get(DEPLOYMENT)
    return deployment and deployment.message.strip().rpartition("\n")[2]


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
