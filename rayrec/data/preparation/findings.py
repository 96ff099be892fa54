"""What a user should know about their log before they trust its figures, in plain words."""

import re
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayrec.data.event_types import MAX_TYPES
from rayrec.data.items import Items
from rayrec.data.preparation.cleaning import Cleaning
from rayrec.data.preparation.reasons import REASONS
from rayrec.data.reading.columns import plain
from rayrec.data.shards import Finding, Part

PART_NAMES = {"train": "Training", "valid": "Validation", "test": "The test"}
LIKE_AN_ORDER = re.compile(r"order|seq|step|position|rank|line(no|num|id|$)|index|time|date|^(year|month|day|hour)$")


def periods(
    cleaning: Cleaning, spans: Mapping[Part, tuple[int, int]], queries: Mapping[Part, int]
) -> Iterator[Finding]:
    setting = "data.test_path" if cleaning.config.test_path else "data.split"
    if not cleaning.timed:
        text = "The log has no times, so its rows are taken to be in order, oldest first."
        yield Finding(kind="no_times", count=cleaning.events, text=text, setting="data.columns.time")
        return
    for part, span in spans.items():
        first, last = (str(np.datetime64(moment, "us").astype("datetime64[D]")) for moment in span)
        text = f"{PART_NAMES[part]} runs from {first} to {last}, with {queries[part]:,} events to predict."
        yield Finding(kind=f"{part}_period", count=queries[part], text=text, setting=setting)


def overlap(count: int) -> Iterator[Finding]:
    if count:
        text = f"{count:,} held-out events came before training ends. They are history, and are not predicted."
        yield Finding(kind="overlap", count=count, text=text, setting="data.split_by")


def artefacts(cleaning: Cleaning) -> Iterator[Finding]:
    """Ties, bots, guests, and all that was dropped."""
    if (tied := cleaning.ties.events) and (cleaning.timed or cleaning.shuffled or cleaning.are_ties_sorted):
        fate = {
            (True, True): "The export has sorted them by id, so they are shuffled and their order earns nothing.",
            (True, False): "The export has sorted them by id, and they keep that order, which flatters the figures.",
            (False, True): "They are shuffled.",
            (False, False): "They keep the order of their rows, which must be the real one.",
        }[cleaning.are_ties_sorted, cleaning.shuffled]
        shared = "share their time with another of their session" if cleaning.timed else "have no time"
        text = f"{tied:,} events ({cleaning.tied_share:.0%}) {shared}. {fate}"
        yield Finding(kind="ties", count=tied, text=text, setting="data.ties")
    if cleaning.timed and (copies := cleaning.tally.copies):
        text = f"{copies:,} events have the same item and time as another of their session, and are kept."
        yield Finding(kind="kept_duplicates", count=copies, text=text, setting="data.duplicates")
    if guests := cleaning.log.typing.guests:
        text = f"User {' and '.join(map(repr, guests))} is taken to be anonymous guests, not one person."
        yield Finding(kind="guests", count=len(guests), text=text, setting="data.guests")
    for reason, count in cleaning.dropped.items():
        text = f"Dropped {count:,} {REASONS[reason].what}."
        if reason == "long_session":
            text += f" There are {cleaning.bots:,} longer than {cleaning.limit:,} events, up to {cleaning.longest:,}."
        yield Finding(kind=reason, count=count, text=text, setting=REASONS[reason].setting)


def similar_ids(items: pa.ChunkedArray) -> Iterator[Finding]:
    bare = pc.utf8_lower(pc.utf8_normalize(items, "NFKC"))
    bare = pc.replace_substring_regex(bare, r"^0+|\.0$|[-_\p{Z}]", "")
    groups = pa.table({"bare": bare, "item": items}).group_by("bare")
    groups = groups.aggregate([("item", "count"), ("item", "min"), ("item", "max")])
    if len(alike := groups.filter(pc.greater(groups["item_count"], 1)).sort_by("bare")):
        count, example = pc.sum(alike["item_count"]).as_py(), alike.slice(0, 1).to_pylist()[0]
        text = (
            f"{count:,} item ids differ from another only in case, spacing or leading zeros, such as "
            f"{example['item_min']!r:.60} and {example['item_max']!r:.60}. They are taken as different items."
        )
        yield Finding(kind="similar_ids", count=count, text=text, setting="data.expressions.item")


def unused_orders(cleaning: Cleaning) -> Iterator[Finding]:
    """Only where the order of events rests on that of the rows."""
    names = [name for name in cleaning.log.unused_columns if LIKE_AN_ORDER.search(plain(name))]
    if names and (cleaning.ties.events or not cleaning.timed):
        text = f"Unused columns may tell the order of events: {', '.join(names):.200}."
        yield Finding(kind="unused_order", count=len(names), text=text, setting="data.columns.order and .time")


def unlisted_items(count: int) -> Iterator[Finding]:
    if count:
        text = f"{count:,} of the log's items are not in the item table."
        yield Finding(kind="unlisted_items", count=count, text=text, setting="data.item_columns.id")


def attributes(items: Items) -> Iterator[Finding]:
    kinds, encoder = items.attributes.kinds, items.attributes.encoder
    learned = encoder.kinds if encoder else {}
    if learned:
        text = f"Models may learn from {', '.join(f'{name} ({kind})' for name, kind in learned.items()):.300}."
        yield Finding(kind="attributes", count=len(learned), text=text, setting="data.item_attributes")
    if others := [name for name in kinds if name not in learned]:
        text = f"Requests can filter by {', '.join(others):.300}, which models do not learn from."
        yield Finding(kind="unlearned_attributes", count=len(others), text=text, setting="data.item_attributes")
    if count := len(items.attributes.unavailable):
        text = f"{count:,} items are marked as unavailable. They are tested, and never served."
        yield Finding(kind="unavailable", count=count, text=text, setting="data.item_columns.available")


def event_types(cleaning: Cleaning) -> Iterator[Finding]:
    types, counts = cleaning.types, cleaning.type_counts
    if len(counts) > MAX_TYPES:
        text = f"Column {cleaning.log.columns['event']!r} has more than {MAX_TYPES} values, so events get no types."
        yield Finding(kind="too_many_types", count=len(counts), text=text, setting="data.columns.event and data.events")
    elif len(types.names) > 1:
        predicted, history = (
            ", ".join(
                f"{name} ({counts[name]:,})"
                for name, own in zip(types.names, types.is_target, strict=True)
                if own == wanted
            )
            for wanted in (True, False)
        )
        text = f"Events to predict: {predicted}." + f" Only history: {history}." * bool(history)
        yield Finding(kind="event_types", count=len(types.names), text=text, setting="data.target_events")
