"""A storage's runs and applications at a glance."""

from contextlib import suppress
from datetime import datetime

from pydantic import BaseModel

from rayrec.artifacts.bundle import Manifest, find_bundle
from rayrec.artifacts.releases import ReleaseStore
from rayrec.artifacts.run import Run
from rayrec.artifacts.served_runs import runs_in
from rayrec.config.settings import Settings
from rayrec.errors import InputError
from rayrec.serve.status.application import ApplicationStatus, application_status, data_until
from rayrec.storage import Location
from rayrec.workflows.deploy import Application


class RunStatus(BaseModel):
    name: str
    status: str = "damaged"
    model: str | None = None
    version: str | None = None  # of its current model
    data_until: datetime | None = None
    tested_recall: float | None = None  # at 20


class Status(BaseModel):
    storage: str
    runs: list[RunStatus]
    applications: list[ApplicationStatus]
    problems: list[str]  # why an application is left out


def status(settings: Settings) -> Status:
    """With `serve.app`, of that application alone, wherever the cluster says that its store is."""
    storage, named = Location.of(settings.storage), "app" in settings.serve.model_fields_set
    stores = [Application.find(settings).store] if named else ReleaseStore.all_in(storage)
    applications, problems = [], []
    for store in stores:
        try:
            applications += [application_status(store, release) for release in store.history()[-1:]]
        except InputError as error:
            problems.append(f"{store.folder.name}: {error}")
    if named and not (applications or problems):
        raise InputError(f"Nothing has been deployed from {stores[0].folder}.")
    runs = list(map(_run_status, runs_in(storage)))
    return Status(storage=str(storage), runs=runs, applications=applications, problems=problems)


def _run_status(run: Run) -> RunStatus:
    found = RunStatus(name=run.folder.name)
    with suppress(ValueError):
        summary = run.summary()
        found.status, found.tested_recall = summary.get("status", "running"), summary.get("test", {}).get("recall@20")
        manifest = Manifest.read(find_bundle(run.folder))
        found.model, found.version = manifest.model, manifest.version
        found.data_until = data_until(manifest.last_time, manifest.shape.days)
    return found
