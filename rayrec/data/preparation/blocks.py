"""Vectorised steps on one block of the log. None loops over sessions or events."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rayrec.data.rows import EVENT, SCHEMA, events_of, lengths_of
from rayrec.data.sessions import offsets_of

BLOCK_SCHEMA = SCHEMA.append(pa.field("part", pa.int8()))


def sessionize(rows: pa.Table, idle: int | None, collapse_repeats: bool, prices: pa.Table | None) -> pa.Table:
    """One row per session from all the events of some keys. A pause longer than `idle` starts a new session."""
    rows = rows.filter(pc.is_null(rows["dropped"])) if len(rows) else rows
    if not len(rows):
        return BLOCK_SCHEMA.empty_table()
    keys, users = _codes(rows["key"]), _codes(rows["user"])
    users = _owners(keys, users)
    row, order = rows["row"].to_numpy(), rows["order"].fill_null(0).to_numpy()
    timed = not rows["time"].null_count
    times = rows["time"].to_numpy() if timed else np.zeros_like(row)
    by = pa.table({"key": keys << 32 | users + 1, "time": times, "order": order, "row": row})
    ordered = pc.sort_indices(by, [(name, "ascending") for name in by.column_names]).to_numpy()

    new_key = np.diff(by["key"].to_numpy()[ordered], prepend=-1) != 0
    opens = new_key | (np.diff(times[ordered], prepend=0) > idle) if idle else new_key
    firsts = np.flatnonzero(opens)
    names = rows["key"].take(ordered[firsts]).combine_chunks()
    if idle:
        numbers = np.arange(len(firsts))
        numbers -= np.maximum.accumulate(numbers * new_key[firsts]) - 1
        names = pc.binary_join_element_wise(names, pa.array(numbers).cast(pa.string()), "#")
    owners = users[ordered[firsts]]
    last_rows = np.maximum.reduceat(row[ordered], firsts)
    times = (times if timed else row)[ordered]

    items, paid = rows["item"].take(ordered).combine_chunks(), rows["price"].take(ordered).combine_chunks()
    if prices is not None:
        paid = pc.coalesce(paid, prices["value"].take(pc.index_in(items, prices["item"])).combine_chunks())
    events = pa.StructArray.from_arrays([items, pa.array(times), paid], fields=list(EVENT))
    columns = [
        names,
        pc.unique(rows["user"]).drop_null().take(pa.array(owners, mask=owners < 0)),
        np.maximum.reduceat(times, firsts),
        last_rows,
        pa.ListArray.from_arrays(np.append(firsts, len(rows)).astype(np.int32), events),
        np.zeros(len(firsts), dtype=np.int8),
    ]
    sessions = pa.table(columns, schema=BLOCK_SCHEMA)
    return keep_events(sessions, opens | (np.diff(_codes(items), prepend=-1) != 0)) if collapse_repeats else sessions


def keep_events(sessions: pa.Table, keep: np.ndarray) -> pa.Table:
    """Only the marked events, without the sessions that this empties."""
    offsets = offsets_of(keep)[offsets_of(lengths_of(sessions))]
    events = pc.list_flatten(sessions["events"].combine_chunks()).filter(keep)
    kept = sessions.set_column(
        SCHEMA.names.index("events"), "events", pa.ListArray.from_arrays(offsets.astype(np.int32), events)
    )
    return kept.filter(np.diff(offsets) > 0)


def with_part(sessions: pa.Table, part: np.ndarray | int) -> pa.Table:
    parts = pa.array(np.broadcast_to(part, len(sessions)).astype(np.int8))
    return sessions.drop_columns("part").append_column("part", parts)


def places_from_end(sessions: pa.Table) -> np.ndarray:
    """For each event, how many follow it in its session."""
    lengths = lengths_of(sessions)
    return np.repeat(lengths.cumsum(), lengths) - np.arange(lengths.sum()) - 1


def checksum(sessions: pa.Table, timed: bool) -> int:
    """A sum of hashes of events, so that neither the order of sessions nor their division into blocks matters."""
    hashes = np.repeat(_mix(_text_hashes(sessions["session"]), _text_hashes(sessions["user"])), lengths_of(sessions))
    hashes = _mix(hashes, _text_hashes(events_of(sessions, "item")))
    hashes = _mix(hashes, places_from_end(sessions))
    hashes = _mix(hashes, events_of(sessions, "price").fill_null(-1).to_numpy().view(np.uint32))
    return int(_mix(hashes, events_of(sessions, "time").to_numpy() * timed).sum())


def split_checksum(sessions: pa.Table) -> int:
    return int(_mix(_text_hashes(sessions["session"]), sessions["part"].to_numpy()).sum())


def _codes(texts: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """Numbers in order of first appearance, and -1 for null."""
    return pc.index_in(texts, pc.unique(texts).drop_null()).fill_null(-1).to_numpy().astype(np.int64)


def _owners(keys: np.ndarray, users: np.ndarray) -> np.ndarray:
    """Each event's user. Someone who logs in mid-session owns all of it; a session id that users share is split."""
    highest, lowest = np.full(keys.max() + 1, -1), np.full(keys.max() + 1, len(users))
    np.maximum.at(highest, keys, users)
    np.minimum.at(lowest, keys[users >= 0], users[users >= 0])
    return np.where((highest == lowest)[keys], highest[keys], users)


def _text_hashes(texts: pa.ChunkedArray) -> np.ndarray:
    encoded = texts.combine_chunks().fill_null("").dictionary_encode()
    distinct = pd.util.hash_array(encoded.dictionary.to_numpy(zero_copy_only=False), categorize=False)
    return distinct[encoded.indices.to_numpy()]


def _mix(hashes: np.ndarray, values: np.ndarray) -> np.ndarray:
    return pd.util.hash_array(hashes * np.uint64(0x9E3779B97F4A7C15) + values.astype(np.uint64))
