"""Deploying from a command: checks that need no Ray, then the rollout."""

import signal
import socket
import threading

from rayrec.artifacts.releases import Release, ReleaseStore
from rayrec.cluster.session import is_private, ray_session
from rayrec.config.serving import ServeConfig
from rayrec.config.settings import Settings
from rayrec.console import output
from rayrec.errors import InputError
from rayrec.serve.access import KEY_VARIABLE, key_digest


def check_address(config: ServeConfig) -> None:
    key_digest(config.host, config.public)
    if is_private():
        try:
            socket.create_server(
                (config.host, config.port), family=socket.AF_INET6 if ":" in config.host else socket.AF_INET
            ).close()
        except OSError as error:
            raise InputError(
                f"Cannot listen on {config.host}:{config.port}: {error.strerror}. Choose another serve.port, "
                "or set RAY_ADDRESS to deploy onto a server that is running."
            ) from None


def store_for(settings: Settings) -> ReleaseStore:
    """A running application keeps its store, so that no change of `storage` loses its history or unavailable items."""
    if is_private():
        return ReleaseStore.of(settings)
    from rayrec.serve.app import running_store

    with ray_session():
        return running_store(settings.serve.app) or ReleaseStore.of(settings)


def deploy(store: ReleaseStore, release: Release, rolled_back: bool = False) -> None:
    """On a cluster, return once healthy. A private Ray ends with this command, so there it stays until Ctrl-C."""
    import ray

    from rayrec.serve.app import roll_out

    release = _guarded(store, release)
    with ray_session():
        address = roll_out(store, release)
        store.record(release, rolled_back)
        model, version = next(iter(release.versions.items()))
        output.print(f"Serving {model} {version} at {address}/recommend")
        output.print(f"Releases and {len(store.unavailable()):,} unavailable items are kept in {store.folder}")
        if is_private():
            signal.signal(signal.SIGTERM, signal.default_int_handler)  # as systemd and Docker stop it; Ray would abort
            output.print(f"Ctrl-C stops it. To deploy onto it, set RAY_ADDRESS={ray.get_runtime_context().gcs_address}")
            try:
                threading.Event().wait()
            except KeyboardInterrupt:
                output.print("Stopping.")


def _guarded(store: ReleaseStore, release: Release) -> Release:
    """A command that merely lacks the key, as one from cron may, must not open a server that had one."""
    keyed = key_digest(release.serve.host, release.serve.public) is not None
    if not keyed and not release.serve.public and any(live.keyed for live in store.history()[-1:]):
        raise InputError(
            f"{release.serve.app} was deployed with a key. Set {KEY_VARIABLE}, or serve.public=true to drop the key."
        )
    return release.model_copy(update={"keyed": keyed})
