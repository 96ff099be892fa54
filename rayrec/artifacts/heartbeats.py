"""Replicas note in their store that they are alive, so that a command can see them without reaching their cluster."""

import time
from contextlib import suppress

from pydantic import AwareDatetime, BaseModel, ValidationError

from rayrec.artifacts.releases import ReleaseStore
from rayrec.storage import Location

BEAT_SECONDS, ALIVE_SECONDS, KEPT_SECONDS = 5, 20, 3600


class Heartbeat(BaseModel):
    name: str
    host: str
    pid: int
    ray_address: str
    time: AwareDatetime
    lost_lists: int = 0  # that it served, and could not log

    def write(self, store: ReleaseStore) -> None:
        store.require_present()
        heartbeat_file(store, self.name).write_json(self.model_dump(mode="json"))


def heartbeat_file(store: ReleaseStore, name: str) -> Location:
    return store.folder / "replicas" / f"{name}.json"


def live_replicas(store: ReleaseStore) -> list[Heartbeat]:
    found = []
    for file in (store.folder / "replicas").children():
        with suppress(FileNotFoundError, ValidationError):
            found.append(Heartbeat.model_validate_json(file.read()))
    return [one for one in found if one.time.timestamp() > time.time() - ALIVE_SECONDS]


def remove_old_heartbeats(store: ReleaseStore) -> None:
    """Those of replicas that were killed."""
    for file in (store.folder / "replicas").children():
        with suppress(FileNotFoundError):
            if (file.info().mtime_ns or 0) < time.time_ns() - KEPT_SECONDS * 10**9:
                file.remove()
