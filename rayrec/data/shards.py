"""Prepared shards: their format, and loading them into flat arrays.

A folder holds Parquet files with one row per session, and `manifest.json`, which lists them by part and is written
last. A sequence that the split cuts through has a row in several parts, with that part's events.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError

from rayrec.data.attributes import PRICE, Attributes, as_decimals
from rayrec.data.catalogue import Catalogue, Shape, Vocabulary, trending_counts
from rayrec.data.context import Context
from rayrec.data.items import Items
from rayrec.data.queries import Queries
from rayrec.data.rows import SCHEMA, Rows
from rayrec.data.sessions import DAY, Events, Sessions
from rayrec.data.visits import NextVisits
from rayrec.errors import InputError
from rayrec.formats import FORMAT, migrated, read_document
from rayrec.storage import Location

Part = Literal["train", "valid", "test"]
PARTS: tuple[Part, ...] = get_args(Part)


def number_of(part: Part | None) -> int:
    """How many parts come before it. All come before `None`."""
    return PARTS.index(part) if part else len(PARTS)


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
    item_files: list[str] = []
    attributes: list[str] = []  # those that models learn from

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

    def without(self, is_left_out: np.ndarray) -> tuple[Sessions, Catalogue]:
        """`train` less the marked events, and the catalogue with their counts taken off. No item's index changes."""
        catalogue, kept = self.catalogue, self.train.keeping(~is_left_out)
        left_out = np.bincount(self.train.events.items[is_left_out], minlength=len(catalogue.items))
        popularity = catalogue.popularity - left_out
        trending = trending_counts(kept.events, len(popularity)) if catalogue.shape.days else popularity
        return kept, replace(catalogue, popularity=popularity, trending=trending)

    def holding_out(self, is_held_out: np.ndarray) -> "Fold":
        """A fold within `train`, whose queries are the marked events."""
        train, catalogue = self.without(is_held_out)
        return Fold(catalogue, train, held_out_queries(self.train, is_held_out, train, catalogue.context))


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
        return self.fold_of(self._read(PARTS[: number_of(held_out) + 1]), held_out, reveal_target_time)

    def fold_of(
        self, rows: Rows, held_out: Part | None, reveal_target_time: bool, items: Vocabulary | None = None
    ) -> Fold:
        """The same from some of the rows. The items with events are `items`, or else those that are learned from."""
        last = number_of(held_out)
        parts, identities = (rows.session_columns[name].to_numpy() for name in ("part", "last_row"))
        is_learned = parts < last
        if self.summary.min_training_length > 1:
            _, session = np.unique(identities, return_inverse=True)
            is_learned &= np.bincount(session, rows.lengths * is_learned)[session] >= self.summary.min_training_length
        is_asked = np.isin(identities, identities[parts == last])  # with their rows in earlier parts
        learned, asked = (rows.take(rows.session_order(among)) for among in (is_learned, is_asked))
        del rows
        described, users = self.items(), Vocabulary.of(learned.session_columns["user"])
        items = described.catalogue_after(items or Vocabulary.of(learned.events.items))
        train = learned.sessions(items, users, reveal_target_time)
        is_target = np.repeat(asked.session_columns["part"].to_numpy() == last, asked.lengths)
        if held_out in self.summary.asked_from:
            is_target &= asked.events.times >= self.summary.asked_from[held_out]
        context = replace(self.summary.context, types=self.summary.context.types.as_learned(train.events.types))
        queries = held_out_queries(
            asked.sessions(items, users, reveal_target_time), is_target, train, context, self.summary.baskets
        )
        catalogue = catalogue_of(train, items, users, self.summary.has_times, context, described.attributes_of(items))
        return Fold(catalogue, train, queries)

    def items(self) -> Items:
        try:
            return Items.from_files({name.partition("/")[2]: self._bytes(name) for name in self.summary.item_files})
        except (pa.ArrowInvalid, OSError, SafetensorError):
            raise self._damaged("of items", "damaged") from None

    def queries(self, catalogue: Catalogue, reveal_target_time: bool) -> Queries:
        """Every prefix of every session, in the indices of another log's catalogue."""
        rows = self._read(PARTS)
        sessions = self.in_terms_of(rows.take(rows.session_order()), catalogue, reveal_target_time)
        baskets = self.summary.baskets and self.summary.has_times and catalogue.shape.days > 0
        return Queries.at(sessions, np.ones(sessions.offsets[-1], dtype=bool), catalogue.context, baskets)

    def in_terms_of(self, rows: Rows, catalogue: Catalogue, reveal_target_time: bool = False) -> Sessions:
        """Some of this log's rows as a model trained on another log must see them."""
        sessions = rows.sessions(catalogue.items, catalogue.users, reveal_target_time)
        types = catalogue.context.types.places_of(self.summary.context.types)[sessions.events.types]
        times = sessions.events.times
        if not (self.summary.has_times and catalogue.shape.days):
            times = np.full_like(times, catalogue.last_time + 1)
        return replace(sessions, events=replace(sessions.events, times=times, types=types))

    def without(self, part: Part) -> "Shards":
        return self._with_files(self.summary.files | {part: []})

    def blocks(self) -> list["Shards"]:
        """Small shards that add up to these, each with a random sample of the sessions, whole."""
        by_block: dict[str, dict[Part, list[str]]] = {}
        for part, names in self.summary.files.items():
            for name in names:  # PART-BLOCK.parquet
                by_block.setdefault(name.rpartition("-")[2], {one: [] for one in PARTS})[part].append(name)
        return [self._with_files(files) for files in by_block.values()]

    def tables(self, parts: tuple[Part, ...] = PARTS) -> Iterator[tuple[int, pa.Table]]:
        """Each file's rows, with the number of its part."""
        return ((number_of(part), self.read_file(name)) for part in parts for name in self.summary.files[part])

    def read_file(self, name: str) -> pa.Table:
        content = pa.BufferReader(self._bytes(name))
        try:
            return pq.read_table(content, schema=SCHEMA, page_checksum_verification=True)
        except (pa.ArrowInvalid, OSError):
            raise self._damaged(name, "damaged") from None

    def _bytes(self, name: str) -> bytes:
        try:
            return (self.folder / name).read()
        except FileNotFoundError:
            raise self._damaged(name, "missing") from None

    def _damaged(self, name: str, state: str) -> InputError:
        return InputError(f"The shard {name} is {state}. Delete {self.folder}, and rayrec prepares the log again.")

    def _read(self, parts: tuple[Part, ...]) -> Rows:
        return Rows.of(self.tables(parts))

    def _with_files(self, files: dict[Part, list[str]]) -> "Shards":
        return Shards(self.folder, self.summary.model_copy(update={"files": files}))


def held_out_queries(
    sessions: Sessions, is_held_out: np.ndarray, train: Sessions, context: Context, baskets: bool = False
) -> Queries:
    next_visits = NextVisits.of(sessions, is_held_out, context.types.are_targets(sessions.events.types), train)
    return Queries.at(sessions, is_held_out, context, baskets).after(train, next_visits)


def write_items(items: Items, attempt: Location) -> dict[str, Any]:
    """Write the items into a subfolder of some shards. The result is for their summary."""
    files, encoder = items.to_files(), items.attributes.encoder
    for name, content in files.items():
        (attempt / name).write(content)
    return {
        "item_files": [f"{attempt.name}/{name}" for name in files],
        "attributes": list(encoder.kinds) if encoder else [],
    }


def catalogue_of(
    train: Sessions,
    items: Vocabulary,
    users: Vocabulary,
    has_times: bool,
    context: Context,
    attributes: Attributes | None = None,
) -> Catalogue:
    events, attributes = train.events, attributes or Attributes.none(len(items))
    days = len(np.unique(events.times // DAY)) if has_times else 0
    is_priced = np.isfinite(events.prices)
    if is_priced.any() and attributes.kinds.get(PRICE, "number") == "number":
        prices = _newest_prices(events, is_priced, len(items))
        attributes = attributes.with_column(PRICE, "number", pc.coalesce(attributes.columns.get(PRICE, prices), prices))
    shape = Shape(
        len(items), len(users), days, bool(is_priced.any()), attributes.vectors.shape[1], len(context.types.names)
    )
    popularity = np.bincount(events.items, minlength=len(items))
    last_time = int(events.times.max())
    trending = trending_counts(events, len(items)) if has_times else popularity.astype(np.float32)
    return Catalogue(items, users, popularity, shape, last_time, context, attributes, trending)


def _newest_prices(events: Events, is_priced: np.ndarray, size: int) -> pa.Array:
    items, times = events.items[is_priced], events.times[is_priced]
    latest, prices = np.full(size, times.min()), np.full(size, np.nan, np.float32)
    np.maximum.at(latest, items, times)
    is_latest = times == latest[items]
    prices[items[is_latest]] = events.prices[is_priced][is_latest]
    return as_decimals(pa.array(prices, from_pandas=True))
