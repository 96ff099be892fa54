"""Deploying from a command: checks that need no Ray, then the rollout."""

import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass

import psutil

from rayrec.artifacts.heartbeats import live_replicas
from rayrec.artifacts.releases import Release, ReleaseStore
from rayrec.artifacts.served_runs import last_release_of, make_current, run_that_gave
from rayrec.cluster.session import environment, is_private, ray_session
from rayrec.config.serving import ServeConfig
from rayrec.config.settings import Settings
from rayrec.console import output
from rayrec.errors import Failure, InputError
from rayrec.serve.access import is_loopback, is_public, key_digest
from rayrec.serve.experiments import beside, require_current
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

    def require_deployed(self) -> None:
        if not self.history:
            raise InputError(
                f"Nothing has been deployed from {self.store.folder}. Give the storage= and serve.app= of the server."
            )

    def next_config(self, asked: ServeConfig) -> ServeConfig:
        """The command's own words, over the application's settings, over those of the run."""
        last = self.deployed or next(reversed(self.history), None)
        own = asked.model_dump(exclude_unset=True)
        values = (last.serve if last else asked).model_dump() | {"share": None} | own
        checked = ServeConfig.parse(values | {"public": is_public(asked, last, self.running)}, "serve")
        if not self.running:  # otherwise the cluster's address holds, and is checked in the rollout
            key_digest(checked.host, checked.public)
        if is_private():
            _require_free_port(checked)
        return ServeConfig.model_construct(set(own), **dict(checked))

    def next_release(self, path: Location, config: ServeConfig) -> Release:
        last = next(reversed(self.history), None)
        release = beside(last, stage(self.store, path, config), config.share)
        if last and last.experiment and not release.experiment:
            self.protect_experiment(config)
            output.print(f"This ends the experiment with {last.model} {last.version}.")
        return release

    def protect_experiment(self, config: ServeConfig) -> None:
        """A nightly refresh must not end one unasked."""
        if self.running and self.history and self.history[-1].experiment and config.share is None:
            raise InputError(
                f"{config.app} is running an experiment. End it with `rayrec promote` or `rayrec rollback`, "
                "or give serve.share, with which this model takes the new arm's place."
            )


@contextmanager
def before_deploying(settings: Settings) -> Iterator[None]:
    """Around a long job with `deploy=true`: refuse now what `deploy` would refuse then, and use the server's Ray."""
    if not settings.deploy:
        yield
        return
    with _beside_its_server(settings):
        application = Application.find(settings)
        config = application.next_config(settings.serve)
        application.protect_experiment(config)
        require_current(next(reversed(application.history), None), config.share)
        yield


def deploy(settings: Settings, path: Location) -> None:
    """On a cluster, return once healthy. A private Ray ends with this command, so there it stays until Ctrl-C."""
    with _beside_its_server(settings), _cluster():
        application = Application.find(settings)
        config = application.next_config(settings.serve)
        _serve(application.store, application.next_release(path, config), settings)


def roll_back(settings: Settings) -> None:
    """Serve the release before the current one. The run goes back first, so a killed rollback can be repeated."""
    with _server(settings):
        application = Application.find(settings)
        store, history = application.store, application.history
        earlier = [release for release in history if release.version != history[-1].version and not release.experiment]
        earlier += [release.experiment.current for release in history[-1:] if release.experiment]
        if not earlier:
            raise InputError(f"{store.folder} records no earlier release to go back to.")
        release = restage(store, earlier[-1], application.next_config(settings.serve))
        if release.version != history[-1].version:  # which an experiment may have in both arms
            restore_run(store, history[-1], earlier)
        _serve(store, release, settings)


def promote(settings: Settings) -> None:
    """Give every user the new arm of the experiment."""
    with _server(settings):
        application = Application.find(settings)
        store, history = application.store, application.history
        if not history or not history[-1].experiment:
            raise InputError(
                f"{store.folder} records no experiment. One begins with `rayrec serve RUN serve.share=0.1`."
            )
        config = application.next_config(settings.serve)
        _serve(store, restage(store, history[-1], config, restored=False), settings)


def stop(settings: Settings) -> None:
    """End the application once its requests are answered. Its store stays, so `serve` goes on from there."""
    with _server(settings):
        application = Application.find(settings)
        if not application.running:
            elsewhere = next((one.ray_address for one in live_replicas(application.store)), None)
            where = f"It runs on the Ray at {elsewhere}: set RAY_ADDRESS." if elsewhere else "See `rayrec status`."
            raise InputError(f"{settings.serve.app} is not running here. {where}")
        from ray import serve

        serve.delete(settings.serve.app)
        output.print(f"Stopped {settings.serve.app}. Its releases and logs stay in {application.store.folder}")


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


def _beside_its_server(settings: Settings) -> AbstractContextManager[None]:
    """In the block, use the private Ray that already runs the application, unless the command names a port."""
    return environment({} if "port" in settings.serve.model_fields_set else _private_server(settings))


@contextmanager
def _server(settings: Settings) -> Iterator[None]:
    with environment(_private_server(settings)), _cluster():
        yield


def _private_server(settings: Settings) -> dict[str, str]:
    """Without RAY_ADDRESS, one for the private Ray of this machine on which the application runs, if it does."""
    for replica in live_replicas(ReleaseStore.of(settings)) if is_private() else []:
        is_here = replica.host == socket.gethostname() and psutil.pid_exists(replica.pid)
        if is_here and is_loopback(replica.ray_address.rpartition(":")[0]):
            return {"RAY_ADDRESS": replica.ray_address}
    return {}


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
        if experiment := release.experiment:
            others = f"{experiment.current.model} {experiment.current.version}"
            output.print(f"It answers {experiment.share * 100:g}% of the users, and {others} the others.")
        output.print(f"Console: {address}/console")
        output.print(f"Releases and the unavailable items ({len(store.unavailable()):,}) are kept in {store.folder}")
        if is_private():
            _stay_while_ray_runs()


def _stay_while_ray_runs() -> None:
    """Fail when Ray does, so that whatever supervises this command starts it again."""
    import ray

    from rayrec.cluster.internals import vital_process_ids

    output.print(f"Ctrl-C stops it. Its Ray is at RAY_ADDRESS={ray.get_runtime_context().gcs_address}")
    vital = {name: psutil.Process(pid) for name, pid in vital_process_ids().items()}
    done = threading.Event()
    threading.Thread(target=_notice_last_stop, args=(done,), daemon=True).start()  # asking a dead Ray may hang
    try:
        with suppress(KeyboardInterrupt):
            while not done.wait(0.5):
                if ended := [name for name, process in vital.items() if not _is_alive(process)]:
                    raise Failure(f"Ray's {ended[0]} has ended, so the server stops. The same command starts it again.")
    finally:
        done.set()
    output.print("Stopping.")


def _notice_last_stop(done: threading.Event) -> None:
    """Set the event once `stop` has ended the last application."""
    from rayrec.cluster.internals import serve_client

    client, empty_for = serve_client(), 0
    while not done.wait(2):
        with suppress(Exception):
            empty_for = 0 if client.get_serve_details()["applications"] else empty_for + 1
        if empty_for > 1:  # by when that command has had its answer
            done.set()


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
