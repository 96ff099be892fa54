"""Reaching Ray: the cluster that we run on, or a private one that talks to nothing else."""

import logging
import os
import secrets
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from rayrec.errors import InputError
from rayrec.storage import Location

logger = logging.getLogger(__name__)

JOB_FOLDERS = "/runtime_resources/working_dir_files/"
PRIVATE_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this keeps the node on 127.0.0.1
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}


def is_private() -> bool:
    """Whether Ray would live and die with this command. Inside a job, Ray sets the address."""
    return not os.environ.get("RAY_ADDRESS")


@contextmanager
def ray_session() -> Iterator[None]:
    """Ray is up inside the block. A session that was already open stays open."""
    import ray

    from rayrec.cluster import internals
    from rayrec.cluster.reaper import MARK

    if ray.is_initialized():
        yield
        return
    with ExitStack() as stack:
        options = {"logging_level": logging.ERROR, "log_to_driver": False}
        if is_private():
            internals.stay_on_loopback()
            home, mark = stack.enter_context(_home_without_probes()), uuid.uuid4().hex
            with environment(PRIVATE_ENVIRONMENT | {"HOME": home, MARK: mark}):
                context = ray.init(address="local", **options)
            reaper = [sys.executable, "-m", "rayrec.cluster.reaper", mark, *map(str, internals.started_process_ids())]
            stack.enter_context(subprocess.Popen(reaper, stdin=subprocess.PIPE, start_new_session=True))
            logger.info("Started a private Ray. Dashboard: http://%s (token: ~/.ray/auth_token)", context.dashboard_url)
        else:
            if os.environ["RAY_ADDRESS"].startswith(("http://", "https://")):
                raise InputError(
                    f"RAY_ADDRESS={os.environ['RAY_ADDRESS']} is a dashboard, which only takes jobs. Run this as "
                    "`ray job submit -- python -m rayrec COMMAND …`, or on a node of the cluster with RAY_ADDRESS=auto."
                )
            try:
                ray.init(**options)
            except (ConnectionError, ValueError) as error:
                raise InputError(f"No Ray answers at RAY_ADDRESS={os.environ['RAY_ADDRESS']}: {error}") from None
        stack.callback(ray.shutdown)
        stack.callback(internals.forget_serve_client)
        yield


def require_shared(storage: Location) -> None:
    """Refuse a folder that another node of the cluster cannot see, or that would not outlive the job."""
    import ray

    if not storage.scheme and JOB_FOLDERS in storage.path:
        raise InputError(
            f"{storage} is inside this job's copy of its --working-dir, which Ray deletes. "
            "Give an absolute path or a URI."
        )
    here = ray.get_runtime_context().get_node_id()
    others = [node for node in ray.nodes() if node["Alive"] and node["NodeID"] != here]
    if storage.scheme or not others:
        return
    probe = storage / f".probe-{uuid.uuid4().hex}"
    probe.write(b"")
    try:
        exists = ray.remote(num_cpus=0)(lambda path: Path(path).exists())
        seen = ray.get(
            [exists.options(label_selector={"ray.io/node-id": n["NodeID"]}).remote(probe.path) for n in others]
        )
    finally:
        probe.remove()
    if not all(seen):
        raise _unseen(others[seen.index(False)]["NodeManagerAddress"], storage)


def require_visible(written: Location) -> None:
    """On a node that may have joined since `require_shared`, refuse to go on unless the file is there."""
    if not written.exists():
        import ray

        raise _unseen(ray.util.get_node_ip_address(), written.parent)


def _unseen(node: str, folder: Location) -> InputError:
    return InputError(
        f"The node {node} cannot see {folder}. "
        "On several nodes, set storage= or RAYREC_STORAGE to a shared folder or an s3:// or gs:// URI."
    )


@contextmanager
def environment(values: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name, None)
            if value is not None:
                os.environ[name] = value


@contextmanager
def _home_without_probes() -> Iterator[str]:
    """A Ray head probes cloud metadata addresses unless its home has a bootstrap file.

    So it gets a stand-in with that file, and links to the real home's credentials, caches and token.
    """
    (Path.home() / ".ray").mkdir(mode=0o700, parents=True, exist_ok=True)
    with suppress(FileExistsError):  # Ray reads its token through a link, but will not create one there
        (token := Path.home() / ".ray" / "auth_token").touch(mode=0o600, exist_ok=False)
        token.write_text(secrets.token_hex(32))
    with tempfile.TemporaryDirectory(prefix="rayrec-") as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        for entry in Path.home().iterdir():
            if entry.name != "ray_bootstrap_config.yaml":
                Path(home, entry.name).symlink_to(entry)
        yield home
