"""Prepared shards: their format, and loading them into flat arrays.

A folder holds Parquet files with one row per session, and `manifest.json`, which lists them by part and is written
last. Under leave-one-out a session has a row in several parts, with that part's events.
"""

from dataclasses import dataclass, replace
from typing import Literal, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pydantic import BaseModel

from rayrec.data.catalogue import Catalogue, Shape, Vocabulary
from rayrec.data.queries import Queries
from rayrec.data.sessions import DAY, Events, Sessions, offsets_of
from rayrec.storage import Location, read_versioned

FORMAT = 1
Part = Literal["train", "valid", "test"]
PARTS: tuple[Part, ...] = get_args(Part)
EVENT = pa.struct([("item", pa.string()), ("time", pa.int64()), ("price", pa.float32())])
SCHEMA = pa.schema(
    [
        ("session", pa.string()),
        ("user", pa.string()),
        ("end", pa.int64()),  # with `last_row`, a session's unique place in the order of sessions
        ("last_row", pa.int64()),
        ("events", pa.list_(EVENT)),
    ]
)
SESSION_ORDER = [("end", "ascending"), ("last_row", "ascending")]


class ShardSummary(BaseModel):
    format: int = FORMAT
    source: str
    synthetic: bool
    columns: dict[str, str]
    has_times: bool
    events: int
    sessions: int
    items: int
    queries: dict[Part, int]
    dropped: dict[str, int]
    fingerprint: str
    split_fingerprint: str  # of which session is in which part
    files: dict[Part, list[str]]

    def one_line(self) -> str:
        label = " (synthetic)" if self.synthetic else ""
        dropped = "".join(f"; dropped {count:,} for {reason}" for reason, count in self.dropped.items())
        return (
            f"{self.source}{label}: {self.events:,} events, {self.sessions:,} sessions, {self.items:,} items{dropped}"
        )


@dataclass(frozen=True)
class Fold:
    """Sessions to learn from, and the later queries to judge on."""

    catalogue: Catalogue
    train: Sessions
    held_out: Queries


@dataclass(frozen=True)
class Shards:
    folder: Location
    summary: ShardSummary

    @classmethod
    def open(cls, folder: Location) -> "Shards":
        return cls(folder, ShardSummary(**read_versioned(folder / "manifest.json", FORMAT)))

    def fold(self, held_out: Part | None, reveal_target_time: bool = False) -> Fold:
        """Learn from the parts before `held_out`, or from all. Parts after it are not read."""
        learned = PARTS[: PARTS.index(held_out)] if held_out else PARTS
        table = self._read(learned)
        items, users = Vocabulary.of(events_of(table, "item")), Vocabulary.of(table["user"])
        train = sessions_of(table, items, users, reveal_target_time)
        catalogue = describe(train, items, users, self.summary.has_times)
        if held_out is None:
            return Fold(catalogue, train, Queries.at(train, np.zeros(train.offsets[-1], dtype=bool)))
        later = self._read((held_out,))
        earlier = table.filter(pc.is_in(table["last_row"], later["last_row"]))
        return Fold(catalogue, train, queries_of(earlier, later, catalogue, reveal_target_time))

    def queries(self, catalogue: Catalogue, reveal_target_time: bool) -> Queries:
        """Every prefix of every session, in the indices of another log's catalogue."""
        sessions = replace(self.in_terms_of(self._read(PARTS), catalogue), reveal_target_time=reveal_target_time)
        return Queries.at(sessions, np.ones(sessions.offsets[-1], dtype=bool))

    def in_terms_of(self, table: pa.Table, catalogue: Catalogue) -> Sessions:
        """Some of this log's rows as a model trained on another log must see them."""
        sessions = sessions_of(table, catalogue.items, catalogue.users)
        if self.summary.has_times and catalogue.shape.days:
            return sessions
        after_training = np.full_like(sessions.events.times, catalogue.last_time + 1)
        return replace(sessions, events=replace(sessions.events, times=after_training))

    def read_file(self, name: str) -> pa.Table:
        return pq.read_table(pa.BufferReader((self.folder / name).read()), schema=SCHEMA)

    def _read(self, parts: tuple[Part, ...]) -> pa.Table:
        tables = [self.read_file(name) for part in parts for name in self.summary.files[part]]
        # 64-bit offsets, as the ids of a large log pass 2 GB. The sort is stable, so parts stay in order.
        wide = SCHEMA.set(
            4, pa.field("events", pa.large_list(pa.struct([("item", pa.large_string()), *list(EVENT)[1:]])))
        )
        return pa.concat_tables([SCHEMA.empty_table(), *tables]).cast(wide).sort_by(SESSION_ORDER)


def events_of(table: pa.Table, field: str) -> pa.ChunkedArray:
    return pc.struct_field(pc.list_flatten(table["events"]), field)


def lengths_of(table: pa.Table) -> np.ndarray:
    return pc.list_value_length(table["events"]).to_numpy()


def sessions_of(table: pa.Table, items: Vocabulary, users: Vocabulary, reveal_target_time: bool = False) -> Sessions:
    """Flat arrays from shard rows. Neighbouring rows of one session are joined."""
    opens = np.flatnonzero(np.diff(table["last_row"].to_numpy(), prepend=-1))
    offsets = offsets_of(lengths_of(table))
    events = Events(
        items.encode(events_of(table, "item")),
        events_of(table, "time").to_numpy(),
        events_of(table, "price").to_numpy(),
    )
    user_indices = users.encode(table["user"].take(opens)) + 1  # UNKNOWN becomes ANONYMOUS
    return Sessions(events, np.append(offsets[opens], offsets[-1]), user_indices, reveal_target_time)


def queries_of(earlier: pa.Table, later: pa.Table, catalogue: Catalogue, reveal_target_time: bool = False) -> Queries:
    """Queries for the events of `later`, whose sessions may have begun in `earlier`."""
    table = pa.concat_tables([earlier, later])
    order = pc.sort_indices(table, SESSION_ORDER).to_numpy()
    table = table.take(order)
    sessions = sessions_of(table, catalogue.items, catalogue.users, reveal_target_time)
    return Queries.at(sessions, np.repeat(order >= len(earlier), lengths_of(table)))


def describe(train: Sessions, items: Vocabulary, users: Vocabulary, has_times: bool) -> Catalogue:
    events = train.events
    days = len(np.unique(events.times // DAY)) if has_times else 0
    shape = Shape(len(items), len(users), days, has_prices=bool(np.isfinite(events.prices).any()))
    return Catalogue(items, users, np.bincount(events.items, minlength=len(items)), shape, int(events.times.max()))
