"""Prepared shards: their format, and loading them into flat arrays.

A folder holds Parquet files with one row per session, and `manifest.json`, which lists them by part and is written
last. A sequence that the split cuts through has a row in several parts, with that part's events.
"""

from dataclasses import dataclass, replace
from typing import Literal, get_args

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel, ValidationError

from rayrec.data.catalogue import Catalogue, Shape, Vocabulary
from rayrec.data.context import Context
from rayrec.data.queries import Queries
from rayrec.data.rows import SCHEMA, Rows
from rayrec.data.sessions import DAY, Sessions
from rayrec.errors import InputError
from rayrec.formats import FORMAT, migrated, read_document
from rayrec.storage import Location

Part = Literal["train", "valid", "test"]
PARTS: tuple[Part, ...] = get_args(Part)


class Finding(BaseModel):
    """Something about a log that bears on its figures."""

    kind: str
    count: int
    text: str
    setting: str  # which changes it

    def __str__(self) -> str:
        return f"{self.text} See {self.setting}."


class ShardSummary(BaseModel):
    format: int = FORMAT
    source: str
    synthetic: bool
    columns: dict[str, str]
    has_times: bool
    context: Context = Context()
    baskets: bool = False  # events that share a time have no order
    asked_from: dict[Part, int] = {}  # when the parts before it end. A part's earlier events are history, not targets
    min_training_length: int = 1  # a shorter sequence is not trained on, although a later part continues it
    events: int
    sessions: int
    items: int
    queries: dict[Part, int]
    dropped: dict[str, int]
    findings: list[Finding] = []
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
        manifest = folder / "manifest.json"
        try:
            return cls(folder, ShardSummary(**migrated(read_document(manifest), {})))
        except ValidationError:
            raise InputError(f"{manifest} is damaged.") from None

    def fold(self, held_out: Part | None, reveal_target_time: bool = False) -> Fold:
        """Learn from the parts before `held_out`, or from all. Parts after it are not read."""
        last = PARTS.index(held_out) if held_out else len(PARTS)
        rows = self._read(PARTS[: last + 1])
        parts, identities = (rows.session_columns[name].to_numpy() for name in ("part", "last_row"))
        is_learned = parts < last
        if self.summary.min_training_length > 1:
            _, session = np.unique(identities, return_inverse=True)
            is_learned &= np.bincount(session, rows.lengths * is_learned)[session] >= self.summary.min_training_length
        is_asked = np.isin(identities, identities[parts == last])  # with their rows in earlier parts
        learned, asked = (rows.take(rows.session_order(among)) for among in (is_learned, is_asked))
        del rows
        items, users = Vocabulary.of(learned.events.items), Vocabulary.of(learned.session_columns["user"])
        train = learned.sessions(items, users, reveal_target_time)
        is_target = np.repeat(asked.session_columns["part"].to_numpy() == last, asked.lengths)
        if held_out in self.summary.asked_from:
            is_target &= asked.events.times >= self.summary.asked_from[held_out]
        context, baskets = self.summary.context, self.summary.baskets
        queries = Queries.at(asked.sessions(items, users, reveal_target_time), is_target, context, baskets)
        return Fold(catalogue_of(train, items, users, self.summary.has_times, context), train, queries)

    def queries(self, catalogue: Catalogue, reveal_target_time: bool) -> Queries:
        """Every prefix of every session, in the indices of another log's catalogue."""
        rows = self._read(PARTS)
        sessions = self.in_terms_of(rows.take(rows.session_order()), catalogue, reveal_target_time)
        baskets = self.summary.baskets and self.summary.has_times and catalogue.shape.days > 0
        return Queries.at(sessions, np.ones(sessions.offsets[-1], dtype=bool), catalogue.context, baskets)

    def in_terms_of(self, rows: Rows, catalogue: Catalogue, reveal_target_time: bool = False) -> Sessions:
        """Some of this log's rows as a model trained on another log must see them."""
        sessions = rows.sessions(catalogue.items, catalogue.users, reveal_target_time)
        if self.summary.has_times and catalogue.shape.days:
            return sessions
        after_training = np.full_like(sessions.events.times, catalogue.last_time + 1)
        return replace(sessions, events=replace(sessions.events, times=after_training))

    def read_file(self, name: str) -> pa.Table:
        try:
            content = pa.BufferReader((self.folder / name).read())
        except FileNotFoundError:
            raise self._damaged(name, "missing") from None
        try:
            return pq.read_table(content, schema=SCHEMA, page_checksum_verification=True)
        except (pa.ArrowInvalid, OSError):
            raise self._damaged(name, "damaged") from None

    def _damaged(self, name: str, state: str) -> InputError:
        return InputError(f"The shard {name} is {state}. Delete {self.folder}, and rayrec prepares the log again.")

    def _read(self, parts: tuple[Part, ...]) -> Rows:
        files = self.summary.files
        return Rows.of((number, self.read_file(name)) for number, part in enumerate(parts) for name in files[part])


def catalogue_of(train: Sessions, items: Vocabulary, users: Vocabulary, has_times: bool, context: Context) -> Catalogue:
    events = train.events
    days = len(np.unique(events.times // DAY)) if has_times else 0
    shape = Shape(len(items), len(users), days, has_prices=bool(np.isfinite(events.prices).any()))
    popularity = np.bincount(events.items, minlength=len(items))
    return Catalogue(items, users, popularity, shape, int(events.times.max()), context)
