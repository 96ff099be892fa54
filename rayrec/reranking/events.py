"""What the types of a session's events say of a candidate. Types are known by their rates, and never by their names."""

import numpy as np

from rayrec.data.event_types import DEFAULT, EventTypes
from rayrec.data.sessions import Sessions
from rayrec.kernel import kernel

WINDOW = 128
TYPE_FEATURES = (
    *(f"type_{name}" for name in ("rate", "best_rate", "rank", "rivals", "was_asked")),
    *("last_type_rate", "last_was_asked", "best_type_rate"),
)


def answering_types(types: EventTypes) -> np.ndarray:
    """[asked, type]: whether an event of a type is what was asked for."""
    answers = np.eye(len(types.names) + 1, len(types.names), k=-1, dtype=bool)
    answers[DEFAULT] = types.is_target
    return answers


def type_rates(sessions: Sessions, types: EventTypes, items: int) -> np.ndarray:
    """[asked, type]: how likely one of a session's items is to be the target, by the type of its newest event."""
    events = sessions.events
    hits, chances = answering_types(types) @ _count_hits(
        events.items, events.types, sessions.offsets, len(types.names), items
    )
    return ((hits + 0.01) / (chances + 1)).astype(np.float32)


def conversions(sessions: Sessions, types: EventTypes, items: int) -> np.ndarray:
    """[items, asked]: the log of an item's share of events of the type, against all items' share."""
    count, events = len(types.names), sessions.events
    by_type = np.bincount(events.items.astype(np.int64) * count + events.types, minlength=items * count).reshape(
        -1, count
    )
    asked, totals = by_type @ answering_types(types).T, by_type.sum(1, keepdims=True)
    return np.log((asked + 1) / (totals * asked.sum(0) / totals.sum() + 1)).astype(np.float32)


@kernel
def _count_hits(items: np.ndarray, types: np.ndarray, offsets: np.ndarray, count: int, size: int) -> np.ndarray:
    """[2, the next event's type, an item's newest type]: how often such an item came next, and how often it could."""
    counts, newest = np.zeros((2, count, count)), np.full(size, -1, np.int8)
    for session in range(len(offsets) - 1):
        held = np.zeros(count)
        for event in range(offsets[session], offsets[session + 1]):
            item, kind = items[event], types[event]
            counts[1, kind] += held
            if newest[item] >= 0:
                counts[0, kind, newest[item]] += 1
                held[newest[item]] -= 1
            newest[item] = kind
            held[kind] += 1
        newest[items[offsets[session] : offsets[session + 1]]] = -1
    return counts


@kernel
def likeliest_items(
    items: np.ndarray, types: np.ndarray, starts: np.ndarray, stops: np.ndarray, rates: np.ndarray, count: int
) -> np.ndarray:
    """[B, count]: a long session's items by their type's rate and then by their age; filled up with -1."""
    best = np.full((len(starts), count), -1, np.int64)
    for row in range(len(starts)):
        events = np.arange(stops[row] - 1, max(starts[row], stops[row] - WINDOW) - 1, -1)
        chosen = events[np.argsort(-rates[row][types[events]], kind="mergesort")[:count]]
        best[row, : len(chosen)] = items[chosen]
    return best


@kernel
def type_features(
    offsets: np.ndarray,
    candidates: np.ndarray,
    items: np.ndarray,
    types: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    rates: np.ndarray,
    answers: np.ndarray,
    places: np.ndarray,
    is_met: np.ndarray,
) -> np.ndarray:
    """[TYPE_FEATURES, M], from the events' items and types, and not their times, which a request may lack.

    `rates` and `answers` are [B, types].
    """
    table = np.zeros((len(TYPE_FEATURES), len(candidates)), np.float32)
    rate, best_rate, rank, rivals, was_asked, last_rate, last_was_asked, best_of_all = table
    kinds = np.zeros(len(candidates), np.int8)
    for query in range(len(starts)):
        first, last, start, stop = (
            offsets[query],
            offsets[query + 1],
            max(starts[query], stops[query] - WINDOW),
            stops[query],
        )
        places[candidates[first:last]] = np.arange(first, last) + 1
        strengths, held = np.log1p(1000 * rates[query]), np.zeros(rates.shape[1])
        for event in range(stop - 1, start - 1, -1):
            item, kind = items[event], types[event]
            place, is_newest, is_met[item] = places[item] - 1, not is_met[item], True
            held[kind] += is_newest
            if place < 0:
                continue
            if is_newest:
                rate[place], rank[place], kinds[place] = strengths[kind], held[kind] ** -0.5, kind
            best_rate[place] = max(best_rate[place], strengths[kind])
            was_asked[place] = max(was_asked[place], answers[query, kind])
        for place in range(first, last):
            rivals[place] = np.log1p(held[kinds[place]]) * (rank[place] > 0)
        last_rate[first:last], last_was_asked[first:last] = strengths[types[stop - 1]], answers[query, types[stop - 1]]
        best_of_all[first:last] = (strengths * (held > 0)).max()
        places[candidates[first:last]], is_met[items[start:stop]] = 0, False
    return table
