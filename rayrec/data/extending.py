"""Adding the newest days of a log to the shards of its earlier ones."""

import hashlib
import uuid
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rayrec.data.preparation.blocks import mix, text_hashes
from rayrec.data.rows import EVENT, SCHEMA, events_of, joined, lengths_of
from rayrec.data.sessions import DAY, offsets_of
from rayrec.data.shards import PARTS, Shards, write_items
from rayrec.data.streaming import ItemCounts

SMALL_BLOCK_EVENTS = 1_000_000


def period_of(shards: Shards) -> tuple[int, int]:
    """The times of the first and the last event."""
    extremes = [pc.min_max(events_of(table, "time")).as_py() for _, table in shards.tables()]
    return min(one["min"] for one in extremes), max(one["max"] for one in extremes)


def extended(earlier: Shards, newer: Shards, continues: bool) -> tuple[Shards, int | None] | None:
    """Shards beside the earlier ones, with all events of both in one part, and the time of the first that was added.

    None if the newer ones add no event and change no item table.

    With `continues`, a session's newer events follow its earlier ones, as where each user has one sequence.
    """
    identity = (earlier.summary.fingerprint, earlier.summary.files, newer.summary.fingerprint, continues)
    fingerprint = hashlib.sha256(repr(identity).encode()).hexdigest()[:24]
    folder, attempt = earlier.folder.parent / fingerprint, uuid.uuid4().hex[:12]
    types = earlier.summary.context.types.including(newer.summary.context.types)
    fresh, own = joined(table for _, table in newer.tables()), newer.summary.context.types
    is_wanted = np.ones(lengths_of(fresh).sum(), bool)
    if own.names and not types.names:  # where every event counts as a click, a removal must not
        is_wanted = np.array(own.weights)[events_of(fresh, "type").to_numpy()] > 0
    fresh = _unknown_to(earlier, _retyped(fresh, types.places_of(own)), is_wanted)
    described = newer.items().over(earlier.items())
    if not len(fresh) and (not described.is_listed.any() or described.digest() == earlier.items().digest()):
        return None
    first_added = pc.min(events_of(fresh, "time")).as_py()
    files: list[str] = []
    counts, sessions, last_identity = ItemCounts(), 0, 0

    def write(rows: pa.Table) -> None:
        nonlocal sessions
        files.append(f"{attempt}/train-{len(files)}.parquet")
        pq.write_table(rows, content := pa.BufferOutputStream(), write_statistics=False, write_page_checksum=True)
        (folder / files[-1]).write(content.getvalue())
        counts.add(events_of(rows, "item"))
        sessions += len(rows)

    rows = SCHEMA.empty_table()
    for block in earlier.blocks():
        if len(rows):
            write(rows)
        rows = joined(table for _, table in block.tables())
        last_identity = max(last_identity, pc.max(rows["last_row"]).as_py())
        if continues:
            places = pc.index_in(fresh["session"], rows["session"].combine_chunks())
            known = _identified(fresh, rows["last_row"].take(places)).filter(places.is_valid())
            rows, fresh = joined([rows, known]), fresh.filter(places.is_null())
    fresh = _identified(fresh.sort_by("last_row"), pa.array(last_identity + 1 + np.arange(len(fresh))))
    for block_rows in [joined([rows, fresh])] if lengths_of(rows).sum() < SMALL_BLOCK_EVENTS else [rows, fresh]:
        if len(block_rows):
            write(block_rows)

    items, popularity = counts.totals()
    events = int(popularity.sum())
    changes = {
        "events": events,
        "sessions": sessions,
        "items": len(items),
        "queries": dict.fromkeys(PARTS, 0) | {"train": events - sessions},
        "files": {part: [] for part in PARTS} | {"train": files},
        "fingerprint": fingerprint[:16],
        "asked_from": {},
        "context": replace(earlier.summary.context, types=types),
    } | write_items(described, folder / attempt)
    summary = earlier.summary.model_copy(update=newer.summary.model_dump(include={"source", "dropped"}) | changes)
    (folder / "manifest.json").write_json(summary.model_dump())
    return Shards(folder, summary), first_added


def _unknown_to(earlier: Shards, rows: pa.Table, is_wanted: np.ndarray) -> pa.Table:
    """The rows' wanted events, without those that the earlier shards have too, as where two exports overlap."""
    first, hashes = pc.min(events_of(rows, "time")).as_py(), _event_hashes(rows)
    is_kept, offsets = is_wanted.copy(), offsets_of(lengths_of(rows))
    for _, table in earlier.tables():
        is_kept &= ~np.isin(hashes, _event_hashes(table.filter(pc.greater_equal(table["end"], first))))
    kept_before = offsets_of(is_kept)
    logins = offsets[:-1] + rows["before_login"].fill_null(0).to_numpy()
    events = pc.list_flatten(rows["events"]).combine_chunks().filter(is_kept)
    columns = {name: rows[name] for name in SCHEMA.names} | {
        "events": pa.ListArray.from_arrays(kept_before[offsets].astype(np.int32), events),
        "before_login": (kept_before[logins] - kept_before[offsets[:-1]]).astype(np.int32),
    }
    return pa.table(columns, schema=SCHEMA).filter(np.diff(kept_before[offsets]) > 0)


def _event_hashes(rows: pa.Table) -> np.ndarray:
    """An event is known by its item, time and type, as exports number sessions anew. A bare date needs its session."""
    times = events_of(rows, "time").to_numpy()
    keys = pc.replace_substring_regex(rows["session"], r"#\d+$", "")  # which numbers a user's sessions within one log
    owners = np.repeat(text_hashes(keys), lengths_of(rows)) * (times % DAY == 0)
    types = events_of(rows, "type").fill_null(0).to_numpy()
    return mix(mix(mix(text_hashes(events_of(rows, "item")), times), types), owners)


def _retyped(rows: pa.Table, places: np.ndarray) -> pa.Table:
    events = {field.name: events_of(rows, field.name).combine_chunks() for field in EVENT}
    events["type"] = pa.array(places[events["type"].to_numpy()])
    flat = pa.StructArray.from_arrays(list(events.values()), fields=list(EVENT))
    lists = pa.ListArray.from_arrays(offsets_of(lengths_of(rows)).astype(np.int32), flat)
    return rows.set_column(SCHEMA.names.index("events"), "events", lists)


def _identified(rows: pa.Table, identities: pa.Array | pa.ChunkedArray) -> pa.Table:
    return rows.set_column(SCHEMA.names.index("last_row"), "last_row", identities)
