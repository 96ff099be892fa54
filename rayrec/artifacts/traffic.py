"""An application's traffic log: the lists that it served and the events that it was sent, as Parquet files by day."""

import os
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Literal

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from pyarrow import fs

from rayrec.artifacts import locks
from rayrec.artifacts.releases import ReleaseStore
from rayrec.artifacts.watched import Watched
from rayrec.data.forgotten import Forgotten
from rayrec.data.reading.files import files_below
from rayrec.errors import InputError
from rayrec.storage import Location

TIME = pa.timestamp("us", "UTC")
LISTS = pa.schema(
    {
        "request_id": pa.string(),
        "time": TIME,
        "user": pa.string(),
        "session": pa.string(),
        "experiment": pa.int64(),
        "arm": pa.string(),
        "version": pa.string(),
        "items": pa.list_(pa.string()),
        "history_items": pa.int32(),  # distinct ones
        "unknown_items": pa.int32(),
        "fallback": pa.bool_(),
    }
)
EVENTS = pa.schema(
    dict.fromkeys(("request_id", "user", "session", "item", "event"), pa.string())
    | {"time": TIME, "digest": pa.int64()}
)
Kind = Literal["lists", "events"]
SCHEMAS: dict[Kind, pa.Schema] = {"lists": LISTS, "events": EVENTS}
# An event that was sent with no time gets that of its arrival, so its copies are near it and not at it.
EACH_EVENT_ONCE = """CREATE TEMP TABLE events AS SELECT * EXCLUDE digest FROM sent
    QUALIFY coalesce(time - lag(time) OVER (PARTITION BY digest ORDER BY time) > INTERVAL 1 HOUR, true)"""
MERGED_BYTES = 8 << 20
LOCK_SECONDS, READ_ATTEMPTS = 120, 5


class TrafficLog:
    def __init__(self, store: ReleaseStore) -> None:
        self.store, self._forgotten = store, Watched(Forgotten(store.storage).file, Forgotten(store.storage).digests)

    @property
    def folder(self) -> Location:
        return self.store.folder / "log"

    def append(self, kind: Kind, rows: pa.Table) -> None:
        """Return once the rows would outlive a crash of this machine. Those of forgotten users are left out."""
        self.store.require_present()
        if (forgotten := self._forgotten()).hashes:
            rows = rows.filter(~forgotten.among(rows["user"]))
        self._make_folder()
        _write(self.folder / kind / datetime.now(UTC).date().isoformat() / _new_name(), rows)

    def query[Found](self, ask: Callable[[duckdb.DuckDBPyConnection], Found]) -> Found:
        """Call `ask` with a connection that has the tables `lists` and `events`."""
        for attempts_left in reversed(range(READ_ATTEMPTS)):
            paths = {kind: [info.path for info in self._files(kind)] for kind in SCHEMAS}
            found = {
                kind: ds.dataset(paths[kind], schema, "parquet", self.folder.filesystem)
                for kind, schema in SCHEMAS.items()
            }
            try:
                with connected(found["lists"], found["events"]) as connection:
                    return ask(connection)
            except (duckdb.Error, OSError) as error:
                were_merged = any(set(paths[kind]) - {info.path for info in self._files(kind)} for kind in SCHEMAS)
                if not (were_merged and attempts_left):
                    raise InputError(f"Cannot read {self.folder}: {error}") from None
        raise AssertionError

    def events_after(self, microseconds: int) -> pa.Table:
        """As a click log, with each event once."""
        query = "SELECT user, session, item, event, time FROM events WHERE epoch_us(time) > ? ORDER BY time"
        with self._locked():
            return self.query(lambda connection: connection.sql(query, params=[microseconds]).to_arrow_table())

    def expired(self, days: int) -> list[Location]:
        """The folders of the days that are no longer kept."""
        oldest = (datetime.now(UTC) - timedelta(days)).date().isoformat()
        return [day for kind in SCHEMAS for day in (self.folder / kind).children() if day.name < oldest]

    def tidy(self, days: int) -> None:
        """Delete what has expired, and merge small files. If another process is at it, leave it to that one."""
        if not self.folder.exists():
            return
        with ExitStack() as stack:
            try:
                stack.enter_context(locks.exclusive(self.folder))
            except InputError:
                return
            for day in self.expired(days):
                day.remove()
            self.folder.remove_unfinished_writes()
            for kind in SCHEMAS:
                for files in _groups_to_merge(self._files(kind)):
                    self._merge(kind, [self.folder.at(info.path) for info in files])

    def forget(self, user: str) -> int:
        """Delete the user's rows, those of their sessions from before they logged in, and the events on their lists."""
        with self._locked():
            files = [(self.folder.at(info.path), kind) for kind in SCHEMAS for info in self._files(kind)]
            is_named = pc.field("user") == user
            sessions = self._values("session", files, is_named)
            is_theirs = is_named | (pc.field("user").is_null() & pc.field("session").isin(sessions))
            lists = self._values("request_id", [one for one in files if one[1] == "lists"], is_theirs)
            is_theirs |= pc.field("user").is_null() & pc.field("request_id").isin(lists)
            removed = 0
            for file, kind in files:
                rows = _read(file, kind)
                if len(kept := rows.filter(is_theirs.is_null() | ~is_theirs)) < len(rows):
                    removed += len(rows) - len(kept)
                    _write(file, kept)
            self.folder.remove_unfinished_writes()
            return removed

    def _values(self, column: str, files: list[tuple[Location, Kind]], where: pc.Expression) -> pa.Array:
        both = pa.schema(dict.fromkeys(("request_id", "user", "session"), pa.string()))
        found = ds.dataset([file.path for file, _ in files], both, "parquet", self.folder.filesystem)
        return pc.unique(found.to_table([column], where)[column]).drop_null()

    def _merge(self, kind: Kind, files: list[Location]) -> None:
        """A kill leaves rows in two files, and none in no file."""
        _write(files[0].parent / _new_name(), pa.concat_tables(_read(file, kind) for file in files))
        for file in files:
            file.remove()

    def _files(self, kind: Kind) -> list[fs.FileInfo]:
        found = (info for info in files_below(self.folder / kind) if info.extension == "parquet")
        return sorted(found, key=lambda info: info.path)

    def _make_folder(self) -> None:
        if not self.folder.scheme:
            Path(self.folder.path).mkdir(mode=0o700, exist_ok=True)  # it says what each user did

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Wait until no files are being merged."""
        self._make_folder()
        deadline = time.monotonic() + LOCK_SECONDS
        with ExitStack() as stack:
            while True:
                try:
                    stack.enter_context(locks.exclusive(self.folder))
                    break
                except InputError:
                    if time.monotonic() > deadline:
                        raise
                    time.sleep(0.2)
            yield


def forget_user(storage: Location, user: str) -> int:
    """Remove a user from the logged lists and events of all the storage's applications, and count the rows."""
    logs = map(TrafficLog, ReleaseStore.all_in(storage))
    return sum(log.forget(user) for log in logs if log.folder.exists())


@contextmanager
def connected(lists: ds.Dataset | pa.Table, events: ds.Dataset | pa.Table) -> Iterator[duckdb.DuckDBPyConnection]:
    """Bounded in memory and threads, as it may run beside a replica."""
    with tempfile.TemporaryDirectory(prefix="rayrec-") as spill:
        limits = {"threads": 2, "memory_limit": "1GB", "temp_directory": spill, "autoinstall_known_extensions": False}
        with duckdb.connect(config=limits) as connection:  # type: ignore[arg-type]
            connection.execute("SET TimeZone = 'UTC'").register("lists", lists).register("sent", events)
            yield connection.execute(EACH_EVENT_ONCE)


def _groups_to_merge(files: list[fs.FileInfo]) -> list[list[fs.FileInfo]]:
    """Small files of one day, up to about `MERGED_BYTES` in each group."""
    groups: list[list[fs.FileInfo]] = []
    day, size = "", 0
    for info in (info for info in files if info.size < MERGED_BYTES // 2):
        if (own_day := info.path.rpartition("/")[0]) != day or size > MERGED_BYTES:
            groups.append([])
            day, size = own_day, 0
        groups[-1].append(info)
        size += info.size
    return [group for group in groups if len(group) > 1]


def _new_name() -> str:
    return f"{time.time_ns()}-{uuid.uuid4().hex[:12]}.parquet"


def _read(file: Location, kind: Kind) -> pa.Table:
    return pq.read_table(pa.BufferReader(file.read()), schema=SCHEMAS[kind])


def _write(file: Location, rows: pa.Table) -> None:
    """On a disk, the content is synced before it has its name, or a crash could leave an empty file under that."""
    pq.write_table(rows, content := pa.BufferOutputStream(), compression="zstd")
    aside = file if file.scheme else file.parent / f".{uuid.uuid4().hex}"
    aside.write(content.getvalue())
    if not file.scheme:
        _sync(aside)
        file.filesystem.move(aside.path, file.path)
        _sync(file.parent)


def _sync(place: Location) -> None:
    descriptor = os.open(place.path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
