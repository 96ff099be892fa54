"""What a replica does between requests. Each chore has a loop of its own, so one that hangs holds up no other."""

import asyncio
import logging
import os
import socket
import uuid
from collections.abc import Callable
from datetime import UTC, datetime

import ray

from rayrec.artifacts.heartbeats import BEAT_SECONDS, Heartbeat, heartbeat_file, remove_old_heartbeats
from rayrec.artifacts.releases import ReleaseStore
from rayrec.artifacts.traffic import TrafficLog
from rayrec.serve.loaded import LoadedRelease
from rayrec.serve.writers import ListWriter

logger = logging.getLogger("ray.serve")
POLL_SECONDS, FLUSH_SECONDS, TIDY_SECONDS = 1, 2, 300


class Upkeep:
    def __init__(self, store: ReleaseStore, loaded: LoadedRelease, lists: ListWriter) -> None:
        self._store, self._lists, self._log_days = store, lists, loaded.release.serve.log_days
        self._name, self._ray_address = uuid.uuid4().hex[:12], ray.get_runtime_context().gcs_address
        self._ending = asyncio.Event()
        chores = {
            "follow the store": (loaded.catch_up, POLL_SECONDS),
            "log the served lists": (lists.flush, FLUSH_SECONDS),
            "note that this replica is alive": (self._beat, BEAT_SECONDS),
        }
        self._loops = [asyncio.create_task(self._repeat(purpose, *chore)) for purpose, chore in chores.items()]
        self._tidying = asyncio.create_task(self._tidy_now_and_then())

    async def finish(self) -> None:
        self._ending.set()
        self._tidying.cancel()
        await asyncio.wait(self._loops)
        await _attempt("log the served lists", self._lists.flush)
        await _attempt("note that this replica has ended", heartbeat_file(self._store, self._name).remove)

    async def _repeat(self, purpose: str, chore: Callable[[], None], seconds: float) -> None:
        ending = asyncio.create_task(self._ending.wait())
        while not ending.done():
            await _attempt(purpose, chore)
            await asyncio.wait([ending], timeout=seconds)

    async def _tidy_now_and_then(self) -> None:
        """In another process, which spares this one the memory and the GIL."""
        while True:
            await asyncio.sleep(TIDY_SECONDS)
            await _attempt("remove old heartbeats", lambda: remove_old_heartbeats(self._store))
            try:
                await ray.remote(num_cpus=0)(TrafficLog.tidy).remote(TrafficLog(self._store), self._log_days)
            except Exception as error:
                logger.warning("Cannot tidy the traffic log: %s", error)

    def _beat(self) -> None:
        where = {"host": socket.gethostname(), "pid": os.getpid(), "ray_address": self._ray_address}
        Heartbeat(name=self._name, time=datetime.now(UTC), lost_lists=self._lists.lost, **where).write(self._store)


async def _attempt(purpose: str, chore: Callable[[], None]) -> None:
    try:
        await asyncio.to_thread(chore)
    except Exception as error:
        logger.warning("Cannot %s: %s", purpose, error)
