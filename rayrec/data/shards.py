"""Prepared shards: their format, and loading them into flat arrays.

A folder holds Parquet files with one row per session, and `manifest.json`, which lists them by part and is written
last. Under leave-one-out a session has a row in several parts, with that part's events.
"""

from dataclasses import dataclass, replace
from typing import Literal, get_args

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel

from rayrec.data.catalogue import Catalogue, Shape, Vocabulary
from rayrec.data.context import Context
from rayrec.data.queries import Queries
from rayrec.data.rows import SCHEMA, Rows
from rayrec.data.sessions import DAY, Sessions
from rayrec.formats import FORMAT, migrated, read_document
from rayrec.storage import Location

Part = Literal["train", "valid", "test"]
PARTS: tuple[Part, ...] = get_args(Part)


class ShardSummary(BaseModel):
    format: int = FORMAT
    source: str
    synthetic: bool
    columns: dict[str, str]
    has_times: bool
    context: Context = Context()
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
        return cls(folder, ShardSummary(**migrated(read_document(folder / "manifest.json"), {})))

    def fold(self, held_out: Part | None, reveal_target_time: bool = False) -> Fold:
        """Learn from the parts before `held_out`, or from all. Parts after it are not read."""
        last = PARTS.index(held_out) if held_out else len(PARTS)
        rows = self._read(PARTS[: last + 1])
        order = rows.session_order()
        parts, identities = (rows.session_columns[name].to_numpy()[order] for name in ("part", "last_row"))
        is_asked = np.isin(identities, identities[parts == last])  # under leave-one-out, their earlier rows too
        learned, asked = rows.take(order[parts < last]), rows.take(order[is_asked])
        del rows
        items, users = Vocabulary.of(learned.events.items), Vocabulary.of(learned.session_columns["user"])
        train = learned.sessions(items, users, reveal_target_time)
        is_target = np.repeat(parts[is_asked] == last, asked.lengths)
        queries = Queries.at(asked.sessions(items, users, reveal_target_time), is_target, self.summary.context)
        return Fold(catalogue_of(train, items, users, self.summary.has_times, self.summary.context), train, queries)

    def queries(self, catalogue: Catalogue, reveal_target_time: bool) -> Queries:
        """Every prefix of every session, in the indices of another log's catalogue."""
        rows = self._read(PARTS)
        sessions = self.in_terms_of(rows.take(rows.session_order()), catalogue, reveal_target_time)
        return Queries.at(sessions, np.ones(sessions.offsets[-1], dtype=bool), catalogue.context)

    def in_terms_of(self, rows: Rows, catalogue: Catalogue, reveal_target_time: bool = False) -> Sessions:
        """Some of this log's rows as a model trained on another log must see them."""
        sessions = rows.sessions(catalogue.items, catalogue.users, reveal_target_time)
        if self.summary.has_times and catalogue.shape.days:
            return sessions
        after_training = np.full_like(sessions.events.times, catalogue.last_time + 1)
        return replace(sessions, events=replace(sessions.events, times=after_training))

    def read_file(self, name: str) -> pa.Table:
        return pq.read_table(pa.BufferReader((self.folder / name).read()), schema=SCHEMA)

    def _read(self, parts: tuple[Part, ...]) -> Rows:
        files = self.summary.files
        return Rows.of((number, self.read_file(name)) for number, part in enumerate(parts) for name in files[part])


def catalogue_of(train: Sessions, items: Vocabulary, users: Vocabulary, has_times: bool, context: Context) -> Catalogue:
    events = train.events
    days = len(np.unique(events.times // DAY)) if has_times else 0
    shape = Shape(len(items), len(users), days, has_prices=bool(np.isfinite(events.prices).any()))
    popularity = np.bincount(events.items, minlength=len(items))
    return Catalogue(items, users, popularity, shape, int(events.times.max()), context)
