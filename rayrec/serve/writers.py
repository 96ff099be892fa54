"""A replica's writes to its store. They have threads of their own, so a slow storage holds up no answer."""

import asyncio
import hashlib
import logging
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pyarrow as pa

from rayrec.artifacts.releases import Arm, Release
from rayrec.artifacts.traffic import EVENTS, LISTS, TrafficLog
from rayrec.data.sessions import SECOND
from rayrec.errors import InputError
from rayrec.request import Ranking, Request, microseconds
from rayrec.serve.loaded import LoadedRelease
from rayrec.serve.schema import Event, Refusal

logger = logging.getLogger("ray.serve")
LOGGED_ITEMS = 100  # of each list
MAX_HELD_ROWS = 100_000  # while the storage fails
SECONDS_BETWEEN_FILES = 0.1  # of events
WRITE_SECONDS, CHANGE_SECONDS = 10, 60
Row = tuple[Any, ...]


class ListWriter:
    """Lists wait in memory until `flush`. Where too many wait, the oldest are lost."""

    def __init__(self, log: TrafficLog, release: Release) -> None:
        self._log, self._is_on = log, release.serve.log_days > 0
        self._experiment = release.experiment.began if release.experiment else None
        self._rows = deque[Row](maxlen=MAX_HELD_ROWS)
        self._unwritten = LISTS.empty_table()
        self.lost = 0

    def add(self, request_id: str, request: Request, ranking: Ranking, arm: Arm | None) -> None:
        if self._is_on:
            self.lost += len(self._rows) == MAX_HELD_ROWS
            answer, now = ranking.answer, time.time_ns() // 1000
            who = (request.user or None, request.session or None, self._experiment, arm, answer.version)
            history = (len(set(request.items)), len(answer.unknown_items), answer.fallback)
            self._rows.append((request_id, now, *who, ranking.ids[:LOGGED_ITEMS], *history))

    def flush(self) -> None:
        rows = [self._rows.popleft() for _ in range(len(self._rows))]  # the ranking thread goes on adding
        held = pa.concat_tables([self._unwritten, _table(rows, LISTS)]) if rows else self._unwritten
        self._unwritten = held[-MAX_HELD_ROWS:]
        self.lost += len(held) - len(self._unwritten)
        if len(self._unwritten):
            self._log.append("lists", self._unwritten)
            self._unwritten = LISTS.empty_table()


class EventWriter:
    """The events of all waiting requests go into one file, and each request waits until that is stored."""

    def __init__(self, log: TrafficLog) -> None:
        self._log, self._turn = log, asyncio.Lock()
        self._rows: list[Row] = []
        self._next_file: asyncio.Task[bool] | None = None
        self._not_before = 0.0

    async def write(self, rows: list[Row]) -> None:
        if not rows:
            return
        if len(self._rows) + len(rows) > MAX_HELD_ROWS:
            raise _not_stored("events")
        self._rows += rows
        self._next_file = stored = self._next_file or asyncio.create_task(self._write_next_file())
        await asyncio.wait([stored], timeout=WRITE_SECONDS)
        if not (stored.done() and stored.result()):
            raise _not_stored("events")

    async def _write_next_file(self) -> bool:
        async with self._turn:
            await asyncio.sleep(self._not_before - time.monotonic())
            rows, self._rows, self._next_file = self._rows, [], None
            self._not_before = time.monotonic() + SECONDS_BETWEEN_FILES
            try:
                await asyncio.to_thread(lambda: self._log.append("events", _table(rows, EVENTS)))
            except Exception as error:
                logger.warning("Cannot store events: %s", error)
                return False
            return True


class ItemWriter:
    def __init__(self, loaded: LoadedRelease) -> None:
        self._loaded, self._thread = loaded, ThreadPoolExecutor(1)

    async def write(self, rows: list[dict[str, Any]]) -> None:
        try:
            async with asyncio.timeout(CHANGE_SECONDS):
                await asyncio.get_running_loop().run_in_executor(self._thread, self._loaded.change_items, rows)
        except (OSError, InputError) as error:  # a timeout is the first, and a full disk the second
            logger.warning("Cannot store items: %r", error)
            raise _not_stored("items") from None


def event_rows(events: list[Event]) -> list[Row]:
    """Every row gets a session and a time, as a log needs them, and a digest of what the client sent."""
    now, rows = time.time_ns() // 1000, []
    for arrived, event in enumerate(events, start=now):  # a microsecond apart, so that they keep their order
        given = microseconds(event.time) if event.time else None
        sent = (event.request_id or None, event.user or None, event.session or None, event.item, event.event, given)
        digest = int.from_bytes(hashlib.blake2b(repr(sent).encode(), digest_size=8).digest(), signed=True)
        day = time.strftime("%Y-%m-%d", time.gmtime((now if given is None else given) // SECOND))
        session = event.session or (f"{event.user} {day}" if event.user else event.request_id)
        rows.append(
            (*sent[:2], session, event.item, event.event, arrived if given is None else min(given, arrived), digest)
        )
    return rows


def _table(rows: list[Row], schema: pa.Schema) -> pa.Table:
    return pa.table(list(zip(*rows, strict=True)), schema=schema)


def _not_stored(what: str) -> Refusal:
    return Refusal(503, f"The {what} could not be stored. Send them again later.", {"Retry-After": "5"})
