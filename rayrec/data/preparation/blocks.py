"""A log in blocks, and vectorised steps on one block of sessions. None loops over sessions or events."""

from collections.abc import Callable, Iterator
from enum import IntFlag
from typing import Protocol, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rayrec.data.forgotten import Digests
from rayrec.data.rows import EVENT, SCHEMA, events_of, lengths_of
from rayrec.data.sessions import offsets_of

Step = Callable[[pa.Table], pa.Table]
DISCARDED, TRAIN, VALID, TEST = -1, 0, 1, 2
BLOCK_EVENT = pa.struct([*EVENT, ("marks", pa.uint8())])
BLOCK_SCHEMA = pa.schema(
    [
        *map(SCHEMA.field, ("session", "user", "end", "last_row")),
        ("first_row", pa.int64()),
        ("events", pa.list_(BLOCK_EVENT)),
        ("part", pa.int8()),
    ]
)


class Blocks(Protocol):
    """Tables that may be too many for one process. No function is given an empty one."""

    def survey[T](self, look: Callable[[pa.Table], T]) -> Iterator[T]:
        """Something small about each block."""

    def map(self, step: Step) -> Self: ...

    def grouped(self, key: str, count: int) -> Self:
        """As `count` blocks, with all rows of one key in the same."""

    def union(self, other: Self) -> Self: ...


class Mark(IntFlag):
    """What is known of an event while its log is prepared."""

    TIED = 1  # nothing but its row puts it after the event before it
    COPY = 2  # an earlier event is the same in every way
    EVEN_COPY = 4  # the second, fourth, … of such events
    BEFORE_LOGIN = 8


def marked(sessions: pa.Table, mark: Mark) -> np.ndarray:
    return (events_of(sessions, "marks").to_numpy() & mark.value) != 0


def flat_events(sessions: pa.Table) -> pa.StructArray:
    return pc.list_flatten(sessions["events"].combine_chunks())


def with_events(sessions: pa.Table, events: pa.StructArray, offsets: np.ndarray) -> pa.Table:
    return with_column(sessions, "events", pa.ListArray.from_arrays(offsets.astype(np.int32), events))


def with_fields(sessions: pa.Table, events: pa.StructArray, **fields: pa.Array) -> pa.Table:
    """The sessions with as many other events, in which some fields are replaced."""
    arrays = [fields.get(field.name, events.field(field.name)) for field in BLOCK_EVENT]
    changed = pa.StructArray.from_arrays(arrays, fields=list(BLOCK_EVENT))
    return with_events(sessions, changed, offsets_of(lengths_of(sessions)))


def with_column(sessions: pa.Table, name: str, values: pa.Array | pa.ChunkedArray) -> pa.Table:
    return sessions.set_column(sessions.column_names.index(name), name, values)


def with_part(sessions: pa.Table, part: np.ndarray | int) -> pa.Table:
    return with_column(sessions, "part", pa.array(np.broadcast_to(part, len(sessions)).astype(np.int8)))


def keep_events(sessions: pa.Table, keep: np.ndarray) -> pa.Table:
    """Only the marked events, without the sessions that this empties."""
    offsets = offsets_of(keep)[offsets_of(lengths_of(sessions))]
    return with_events(sessions, flat_events(sessions).filter(keep), offsets).filter(np.diff(offsets) > 0)


def drop_marked(sessions: pa.Table, mark: Mark) -> pa.Table:
    return keep_events(sessions, ~marked(sessions, mark))


def keep_lengths(sessions: pa.Table, least: int = 1, most: float = np.inf) -> pa.Table:
    return sessions.filter((least <= lengths_of(sessions)) & (lengths_of(sessions) <= most))


def drop_users(sessions: pa.Table, forgotten: Digests) -> pa.Table:
    return sessions.filter(~forgotten.among(sessions["user"]))


def keep_items(sessions: pa.Table, items: pa.ChunkedArray, part: int) -> pa.Table:
    """Of one part, only the events on these items."""
    is_listed = pc.is_in(events_of(sessions, "item"), items.combine_chunks()).to_numpy()
    return keep_events(sessions, is_listed | (per_event(sessions, "part") != part))


def collapse_repeats(sessions: pa.Table) -> pa.Table:
    """The first event of each run of one item and type. It gets the marks of the last, which tell of a login."""
    is_first = np.diff(places_from_end(sessions), prepend=0) >= 0
    starts_run = is_first | (np.diff(codes(events_of(sessions, "item")), prepend=-1) != 0)
    starts_run |= np.diff(events_of(sessions, "type").to_numpy(), prepend=0) != 0
    marks = events_of(sessions, "marks").filter(np.append(starts_run[1:], True)).combine_chunks()
    kept = keep_events(sessions, starts_run)
    return with_fields(kept, flat_events(kept), marks=marks)


def per_event(sessions: pa.Table, column: str) -> np.ndarray:
    return np.repeat(sessions[column].to_numpy(), lengths_of(sessions))


def per_session(sessions: pa.Table, values: np.ndarray, reduction: np.ufunc = np.add) -> np.ndarray:
    return reduction.reduceat(values, offsets_of(lengths_of(sessions))[:-1], dtype=np.int64)


def places_from_end(sessions: pa.Table) -> np.ndarray:
    """For each event, how many follow it in its session."""
    lengths = lengths_of(sessions)
    return np.repeat(lengths.cumsum(), lengths) - np.arange(lengths.sum()) - 1


def checksum(sessions: pa.Table, timed: bool) -> int:
    """A sum of hashes of events, so that neither the order of sessions nor their division into blocks matters."""
    hashes = np.repeat(mix(text_hashes(sessions["session"]), text_hashes(sessions["user"])), lengths_of(sessions))
    hashes = mix(hashes, text_hashes(events_of(sessions, "item")))
    hashes = mix(hashes, places_from_end(sessions))
    hashes = mix(hashes, events_of(sessions, "price").fill_null(-1).to_numpy().view(np.uint32))
    hashes = mix(hashes, events_of(sessions, "time").to_numpy() * timed)
    return int((hashes * (2 * events_of(sessions, "type").to_numpy().astype(np.uint64) + 1)).sum())


def split_checksum(sessions: pa.Table) -> int:
    return int(mix(text_hashes(sessions["session"]), sessions["part"].to_numpy()).sum())


def codes(texts: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Numbers in order of first appearance, and -1 for null."""
    return _encoded(texts).indices.fill_null(-1).to_numpy().astype(np.int64)


def text_hashes(texts: pa.Array | pa.ChunkedArray) -> np.ndarray:
    encoded = _encoded(texts.fill_null(""))
    distinct = pd.util.hash_array(encoded.dictionary.to_numpy(zero_copy_only=False), categorize=False)
    return distinct[encoded.indices.to_numpy()]


def mix(hashes: np.ndarray, values: np.ndarray) -> np.ndarray:
    return pd.util.hash_array(hashes * np.uint64(0x9E3779B97F4A7C15) + values.astype(np.uint64))


def _encoded(texts: pa.Array | pa.ChunkedArray) -> pa.DictionaryArray:
    return (texts.combine_chunks() if isinstance(texts, pa.ChunkedArray) else texts).dictionary_encode()
