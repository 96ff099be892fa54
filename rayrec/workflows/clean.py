"""Finding what a storage can do without. Nothing that is served, or that a rollback or a refresh needs, is among it."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

from rayrec.artifacts.releases import ReleaseStore
from rayrec.artifacts.run import Run
from rayrec.artifacts.served_runs import runs_in, stores_of
from rayrec.artifacts.traffic import TrafficLog
from rayrec.data.preparation.sweep import GRACE_SECONDS, SHARDS, remove_folder
from rayrec.data.reading.files import files_below
from rayrec.errors import InputError
from rayrec.storage import Location


@dataclass(frozen=True)
class Leftover:
    place: Location
    reason: str
    size: int


def leftovers(storage: Location) -> list[Leftover]:
    if not storage.children():
        raise InputError(f"{storage} holds nothing. Give the storage= of your runs.")
    runs = runs_in(storage)
    found = [*_of_applications(storage), *(one for run in runs for one in _of_run(run)), *_of_cache(storage, runs)]
    return [Leftover(place, reason, sum(info.size for info in files_below(place))) for place, reason in found]


def delete(found: list[Leftover]) -> None:
    for one in found:
        remove_folder(one.place)


def _of_applications(storage: Location) -> Iterator[tuple[Location, str]]:
    for store in ReleaseStore.all_in(storage):
        if history := store.history():  # without one, there is no telling what its replicas need
            yield from ((folder, "a rollout that did not finish") for folder in store.abandoned_bundles())
            days = history[-1].serve.log_days
            yield from ((day, f"logged over {days} days ago") for day in TrafficLog(store).expired(days))


def _of_run(run: Run) -> Iterator[tuple[Location, str]]:
    released = {version for store in stores_of(run) for version in store.versions()}
    for folder in (run.folder / "versions").children():
        if folder.name not in released and _is_idle(folder):
            yield folder, "a former model that no rollback reaches"


def _of_cache(storage: Location, runs: list[Run]) -> Iterator[tuple[Location, str]]:
    needed = {name for run in runs for name in run.needed_shards()}
    for folder in (storage / SHARDS).children():
        if folder.name not in needed and not folder.info().is_file and _is_idle(folder):
            yield folder, "shards that no run builds on"


def _is_idle(folder: Location) -> bool:
    """Whether no command can still be at work on it."""
    return all(info.mtime_ns < time.time_ns() - GRACE_SECONDS * 10**9 for info in files_below(folder))
