"""From a log's rows to shards and their summary, on any kind of blocks."""

import uuid
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rayrec.cluster.session import require_visible
from rayrec.data.context import Context
from rayrec.data.event_types import MAX_TYPES, EventTypes
from rayrec.data.forgotten import Digests
from rayrec.data.items import Items
from rayrec.data.preparation import blocks, findings
from rayrec.data.preparation.attributes import described_items
from rayrec.data.preparation.blocks import Blocks, Mark
from rayrec.data.preparation.cleaning import Cleaning
from rayrec.data.preparation.inspection import Inspected, Read, inspect, refuse_two_spellings
from rayrec.data.reading.item_table import ItemTable
from rayrec.data.reading.log import Log
from rayrec.data.rows import EVENT, SCHEMA, events_of, lengths_of
from rayrec.data.sessions import offsets_of
from rayrec.data.shards import PARTS, Part, ShardSummary, write_items
from rayrec.errors import InputError
from rayrec.storage import Location

MARKER = "writing"  # a node that cannot see it would write to a disk of its own
MIN_BASKET_SHARE = 0.2  # of events in shuffled ties, for a log to count as one of baskets


@dataclass(frozen=True)
class Written:
    """What became of one block."""

    files: dict[Part, str]
    queries: dict[Part, int]
    sessions: int
    too_early: int  # events that would be queries, but for training events after them
    checksum: int
    split_checksum: int


def write_shards(
    log: Log,
    test: Log | None,
    item_table: ItemTable | None,
    attempt: Location,
    events_per_shard: int,
    read: Read,
    forgotten: Digests,
) -> ShardSummary:
    """`attempt` is a folder that no other command writes to. Files are named from its parent."""
    config = log.config
    cleaning = _cleaned(log, test, item_table, events_per_shard, read, forgotten)
    items = cleaning.item_counts()["item"]
    unlisted = _count_unlisted(items, item_table) if item_table and config.items_path else 0
    described, spans = Items.none(), _spans(cleaning.sessions)
    if config.infer_columns and "train" in spans and (item_table or log.attributes or config.item_attributes):
        trained_on, logged = (
            cleaning.item_counts(up_to=blocks.TRAIN)["item"].combine_chunks(),
            cleaning.logged_attributes,
        )
        described = described_items(log, item_table, logged, items.combine_chunks(), trained_on, spans["train"][1])
    is_strict = cleaning.timed and config.split_by != "sessions" and config.split != "leave_one_out" and not test
    asked_from = _ends_before(spans) if is_strict else {}
    (attempt / MARKER).write(b"")
    write = partial(_write, attempt=attempt, timed=cleaning.timed, asked_from=asked_from, types=cleaning.types)
    written = list(cleaning.sessions.survey(write))
    (attempt / MARKER).remove()
    queries = {part: sum(block.queries.get(part, 0) for block in written) for part in PARTS}
    checksum = sum(block.checksum for block in written) + described.digest() + cleaning.types.digest()
    return ShardSummary(
        source=config.path or "demo shop",
        synthetic=not config.path,
        columns={str(role): name for role, name in log.columns.items()},
        has_times=cleaning.timed,
        context=Context(config.collapse_repeats, cleaning.types),
        baskets=cleaning.shuffled and cleaning.tied_share >= MIN_BASKET_SHARE,
        asked_from=asked_from,
        min_training_length=config.min_session_length if cleaning.cuts_in_time and not test else 1,
        events=cleaning.events,
        sessions=sum(block.sessions for block in written),
        items=len(items),
        queries=queries,
        dropped=dict(cleaning.dropped),
        findings=[
            *findings.periods(cleaning, spans, queries),
            *findings.overlap(sum(block.too_early for block in written)),
            *findings.artefacts(cleaning),
            *findings.similar_ids(items),
            *findings.unused_orders(cleaning),
            *findings.unlisted_items(unlisted),
            *findings.attributes(described),
            *findings.event_types(cleaning),
        ],
        fingerprint=f"{checksum % 2**64:016x}",
        split_fingerprint=f"{sum(block.split_checksum for block in written) % 2**64:016x}",
        files={part: [block.files[part] for block in written if part in block.files] for part in PARTS},
        **write_items(described, attempt),
    )


def _cleaned(
    log: Log, test: Log | None, item_table: ItemTable | None, events_per_shard: int, read: Read, forgotten: Digests
) -> Cleaning:
    inspected = [inspect(log, read), *([inspect(test, read, len(log.sources))] if test else [])]
    if log.config.point_zero == "refuse":
        refuse_two_spellings(inspected)
    cleaning_of = partial(
        Cleaning,
        item_table=item_table,
        events_per_shard=events_per_shard,
        types=_types_of(inspected),
        forgotten=forgotten,
    )
    cleaning = cleaning_of(inspected.pop(0))  # popped, so that its rows can be freed
    cleaning.remove_artefacts()
    if not test:
        cleaning.filter()
    cleaning.split()
    if test:
        given = cleaning_of(inspected.pop())
        given.remove_artefacts(cleaning)
        cleaning.absorb_test(given)
    elif log.config.known_items_only:
        cleaning.drop_unknown_test_items()
    return cleaning


def _types_of(inspected: list[Inspected]) -> EventTypes:
    """A column with a great many values holds something else."""
    counts, config = sum((one.counts.types for one in inspected), Counter[str]()), inspected[0].log.config
    types = EventTypes.of(sorted(counts) if len(counts) <= MAX_TYPES else [], config)
    return replace(types, usual=types.place(counts.most_common(1)[0][0])) if types.names else types


def _count_unlisted(items: pa.ChunkedArray, item_table: ItemTable) -> int:
    if (count := item_table.positions(items.combine_chunks()).null_count) == len(items):
        ours, theirs = (pc.min(ids).as_py() for ids in (items, item_table.ids))
        raise InputError(
            f"data.items_path: no id of the item table is in the log. It has {theirs!r:.60}, and the log {ours!r:.60}. "
            "Choose another column with data.item_columns.id, or respell the log's with data.expressions.item."
        )
    return count


def _spans(sessions: Blocks) -> dict[Part, tuple[int, int]]:
    """The first and last time of each part."""

    def of_block(block: pa.Table) -> dict[Part, tuple[int, int]]:
        times, parts = events_of(block, "time").to_numpy(), blocks.per_event(block, "part")
        by_part = {part: times[parts == index] for index, part in enumerate(PARTS)}
        return {part: (int(own.min()), int(own.max())) for part, own in by_part.items() if len(own)}

    found = list(sessions.survey(of_block))
    times = {part: [moment for spans in found for moment in spans.get(part, ())] for part in PARTS}
    return {part: (min(own), max(own)) for part, own in times.items() if own}


def _ends_before(spans: dict[Part, tuple[int, int]]) -> dict[Part, int]:
    ends = [last for _, last in spans.values()]
    return {part: max(ends[:index]) for index, part in enumerate(spans) if index}


def _write(
    sessions: pa.Table, attempt: Location, timed: bool, asked_from: dict[Part, int], types: EventTypes
) -> Written:
    require_visible(attempt / MARKER)
    parts, offsets = sessions["part"].to_numpy(), offsets_of(lengths_of(sessions))
    by_part = np.argsort(parts, kind="stable")
    opening_rows = by_part[np.unique(sessions["last_row"].to_numpy()[by_part], return_index=True)[1]]
    has_history = np.ones(offsets[-1], dtype=bool)
    has_history[offsets[opening_rows]] = False
    has_history &= types.are_targets(events_of(sessions, "type").to_numpy())
    event_parts = blocks.per_event(sessions, "part")
    starts = np.array([asked_from.get(part, np.iinfo(np.int64).min) for part in PARTS])
    is_query = has_history & (events_of(sessions, "time").to_numpy() >= starts[event_parts])

    stored, files, block = _as_stored(sessions), {}, uuid.uuid4().hex[:12]
    for index, part in enumerate(PARTS):
        if len(rows := stored.filter(parts == index)):
            file, content = attempt / f"{part}-{block}.parquet", pa.BufferOutputStream()
            pq.write_table(rows, content, write_statistics=False, write_page_checksum=True)
            file.write(content.getvalue())
            files[part] = f"{attempt.name}/{file.name}"
    return Written(
        files,
        queries=dict(zip(PARTS, np.bincount(event_parts[is_query], minlength=len(PARTS)).tolist(), strict=True)),
        sessions=len(opening_rows),
        too_early=int(has_history.sum() - is_query.sum()),
        checksum=blocks.checksum(sessions, timed),
        split_checksum=blocks.split_checksum(sessions),
    )


def _as_stored(sessions: pa.Table) -> pa.Table:
    before_login = blocks.per_session(sessions, blocks.marked(sessions, Mark.BEFORE_LOGIN))
    flat = blocks.flat_events(sessions)
    events = pa.StructArray.from_arrays([flat.field(field.name) for field in EVENT], fields=list(EVENT))
    stored = blocks.with_events(sessions, events, offsets_of(lengths_of(sessions)))
    return stored.append_column("before_login", pa.array(before_login, pa.int32())).select(SCHEMA.names)
