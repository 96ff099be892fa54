"""Deploying from a command: checks that need no Ray, then the rollout."""

import signal
import socket
import time
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import psutil

from rayrec.artifacts.releases import Release, ReleaseStore
from rayrec.artifacts.served_runs import last_release_of, make_current, run_that_gave
from rayrec.cluster.session import is_private, ray_session
from rayrec.config.serving import ServeConfig
from rayrec.config.settings import Settings
from rayrec.console import output
from rayrec.errors import Failure, InputError
from rayrec.serve.access import is_public, key_digest
from rayrec.serve.staging import restage, stage
from rayrec.storage import Location


@dataclass(frozen=True)
class Application:
    """The application that a command names, as it is before that command."""

    store: ReleaseStore
    history: list[Release]
    running: bool = False
    deployed: Release | None = None  # what the cluster runs, whatever another server has since written to the store

    @classmethod
    def find(cls, settings: Settings) -> "Application":
        """A running one keeps its store, so that no change of `storage` loses its history or unavailable items."""
        if not is_private():
            from rayrec.serve.app import deployed

            with ray_session():
                if found := deployed(settings.serve.app):
                    store, target = found
                    history = store.history()
                    # The replicas of an interrupted rollout may still be starting.
                    if target and all(release.rollout < target.rollout for release in history):
                        history.append(target)
                    return cls(store, history, running=True, deployed=target)
        store = ReleaseStore.of(settings)
        return cls(store, store.history())

    def next_config(self, asked: ServeConfig) -> ServeConfig:
        """The command's own words, over the application's settings, over those of the run."""
        last = self.deployed or next(reversed(self.history), None)
        own = asked.model_dump(exclude_unset=True)
        values = (last.serve if last else asked).model_dump() | own
        checked = ServeConfig.parse(values | {"public": is_public(asked, last, self.running)}, "serve")
        if not self.running:  # otherwise the cluster's address holds, and is checked in the rollout
            key_digest(checked.host, checked.public)
        if is_private():
            _require_free_port(checked)
        return ServeConfig.model_construct(set(own), **dict(checked))


def check_deployment(settings: Settings) -> None:
    """Refuse now what `deploy` would refuse after a long job."""
    Application.find(settings).next_config(settings.serve)


def deploy(settings: Settings, path: Location) -> None:
    """On a cluster, return once healthy. A private Ray ends with this command, so there it stays until Ctrl-C."""
    with _cluster():
        application = Application.find(settings)
        config = application.next_config(settings.serve)
        _serve(application.store, stage(application.store, path, config), settings)


def roll_back(settings: Settings) -> None:
    """Serve the release before the current one. The run goes back first, so a killed rollback can be repeated."""
    with _cluster():
        application = Application.find(settings)
        store, history = application.store, application.history
        earlier = [release for release in history if release.version != history[-1].version]
        if not earlier:
            raise InputError(f"{store.folder} records no earlier release to go back to.")
        release = restage(store, earlier[-1], application.next_config(settings.serve))
        restore_run(store, history[-1], earlier)
        _serve(store, release, settings)


def restore_run(store: ReleaseStore, rejected: Release, earlier: list[Release]) -> None:
    """The run of a rejected release goes back to the last of its own models among the earlier releases.

    So does one that was refreshed since, because a refresh builds on the rejected model.
    """
    run = run_that_gave(rejected, store)
    if run is None:
        return
    own = last_release_of(run, earlier)
    if own is None:
        output.print(f"{run.folder} keeps its current model, as no earlier release came from that run.")
        return
    try:
        make_current(run, store.bundle(own.version))
    except OSError as error:  # a read-only run must not keep a bad model on the server
        output.print(f"{run.folder} keeps the rejected model, as it cannot be written: {error}")
    else:
        output.print(f"The current model of {run.folder} is {own.version} again.")


def _cluster() -> AbstractContextManager[None]:
    """One connection for all steps. A private Ray is started only after the checks."""
    return nullcontext() if is_private() else ray_session()


def _require_free_port(config: ServeConfig) -> None:
    family = socket.AF_INET6 if ":" in config.host else socket.AF_INET
    try:
        socket.create_server((config.host, config.port), family=family).close()
    except OSError as error:
        raise InputError(
            f"Cannot listen on {config.host}:{config.port}: {error.strerror}. Choose another serve.port, "
            "or set RAY_ADDRESS to deploy onto a server that is running."
        ) from None


def _serve(store: ReleaseStore, release: Release, settings: Settings) -> None:
    from rayrec.serve.app import roll_out

    with ray_session():
        if is_private():
            signal.signal(signal.SIGTERM, signal.default_int_handler)  # as systemd and Docker stop it; Ray would abort
        address = roll_out(store, release, settings.resources.device)
        output.print(f"Serving {release.model} {release.version} at {address}/recommend")
        output.print(f"Releases and {len(store.unavailable()):,} unavailable items are kept in {store.folder}")
        if is_private():
            _stay_while_ray_runs()


def _stay_while_ray_runs() -> None:
    """Fail when Ray does, so that whatever supervises this command starts it again."""
    import ray

    from rayrec.cluster.internals import vital_process_ids

    output.print(f"Ctrl-C stops it. To deploy onto it, set RAY_ADDRESS={ray.get_runtime_context().gcs_address}")
    vital = {name: psutil.Process(pid) for name, pid in vital_process_ids().items()}
    try:
        while not (ended := [name for name, process in vital.items() if not _is_alive(process)]):
            time.sleep(0.5)
    except KeyboardInterrupt:
        output.print("Stopping.")
        return
    raise Failure(f"Ray's {ended[0]} has ended, so the server stops. The same command starts it again.")


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
