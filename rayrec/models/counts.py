"""Neighbour counts, shared by the counting models and the reranker.

Every step looks at a bounded number of events, so time and memory are linear however long a session is.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from rayrec.data.sessions import Sessions
from rayrec.kernel import kernel

REACH = 8  # events further apart than this in a session say nothing about each other
NEXT, AFTER, BEFORE, RECENCY_WEIGHTED = range(4)


class Occurrences(NamedTuple):
    """The training sessions, and each item's newest places in them."""

    items: np.ndarray
    offsets: np.ndarray
    starts: np.ndarray  # item i owns the rows starts[i]:starts[i + 1] of `places`
    places: np.ndarray  # rows of (event, session), newest first

    @classmethod
    def of(cls, sessions: Sessions, catalogue_size: int, per_item: int) -> "Occurrences":
        items = sessions.events.items
        counts = np.minimum(np.bincount(items, minlength=catalogue_size), per_item)
        starts = np.concatenate([[0], counts.cumsum()])
        return cls(items, sessions.offsets, starts, _newest_places(items, sessions.offsets, starts))


class Neighbours(NamedTuple):
    """Each item's strongest neighbours, with their four kinds of rate per click of the item."""

    starts: np.ndarray
    items: np.ndarray
    rates: np.ndarray

    @classmethod
    def of(cls, sessions: Sessions, catalogue_size: int, per_item: int) -> "Neighbours":
        return cls(*_count_neighbours(Occurrences.of(sessions, catalogue_size, per_item=5000), per_item))


class Stored(nn.Module):
    """Keeps a named tuple of arrays as buffers, so that it is saved with a model's weights."""

    def __init__(self, kind: Any) -> None:
        super().__init__()
        self.kind = kind
        self.per_item = {"starts": None} if "starts" in kind._fields else {}
        for name in kind._fields:
            self.register_buffer(name, torch.zeros(0))

    def put(self, arrays: Any) -> None:
        for name, array in arrays._asdict().items():
            setattr(self, name, torch.tensor(array))

    def forward(self) -> Any:
        return self.kind(*(self.get_buffer(name).numpy() for name in self.kind._fields))


@kernel
def _newest_places(items: np.ndarray, offsets: np.ndarray, starts: np.ndarray) -> np.ndarray:
    places = np.empty((starts[-1], 2), dtype=np.int32)
    free = starts[:-1].copy()
    for session in range(len(offsets) - 2, -1, -1):
        for event in range(offsets[session + 1] - 1, offsets[session] - 1, -1):
            item = items[event]
            if free[item] < starts[item + 1]:
                places[free[item], 0], places[free[item], 1] = event, session
                free[item] += 1
    return places


@kernel
def _count_neighbours(log: Occurrences, per_item: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    size, sessions = len(log.starts) - 1, len(log.offsets) - 1
    room = np.minimum(np.diff(log.starts) * 2 * REACH, per_item).sum()
    starts, kept, rates = np.zeros(size + 1, np.int64), np.empty(room, np.int32), np.empty((room, 4), np.float32)
    sums, touched = np.zeros((size, 4), np.float32), np.empty(size, np.int32)
    for item in range(size):
        count, clicks, recent_clicks = 0, 1.0, 0.5  # priors that shrink a rare item's rates
        for row in range(log.starts[item], log.starts[item + 1]):
            event, session = log.places[row, 0], log.places[row, 1]
            recency = 0.5 ** (8 * (1 - session / sessions))
            clicks, recent_clicks = clicks + 1, recent_clicks + recency
            for other in range(
                max(event - REACH, log.offsets[session]), min(event + REACH + 1, log.offsets[session + 1])
            ):
                if other == event:
                    continue
                neighbour, closeness = log.items[other], 1 / abs(other - event)
                if sums[neighbour, RECENCY_WEIGHTED] == 0:
                    touched[count], count = neighbour, count + 1
                sums[neighbour, NEXT] += other == event + 1
                sums[neighbour, AFTER if other > event else BEFORE] += closeness
                sums[neighbour, RECENCY_WEIGHTED] += recency * closeness * (1 if other > event else 0.5)
        found = touched[:count]
        strength = sums[found, AFTER] + 0.5 * sums[found, BEFORE] + 2 * sums[found, RECENCY_WEIGHTED]
        best = found[np.argsort(-strength)[:per_item]]
        starts[item + 1] = starts[item] + len(best)
        kept[starts[item] : starts[item + 1]] = best
        rates[starts[item] : starts[item + 1]] = sums[best] / np.array([clicks, clicks, clicks, recent_clicks])
        sums[found] = 0
    return starts, kept[: starts[-1]], rates[: starts[-1]]


@kernel
def vote(
    log: Occurrences, recent: np.ndarray, fade: float, similarity: np.ndarray, votes: np.ndarray, voted: np.ndarray
) -> int:
    """Let the training sessions that share items with `recent` (distinct, newest first) vote for their items.

    `similarity` is zeroed scratch space, one entry per session. Adds to `votes`, lists the items that had none in
    `voted`, and returns how many those are.
    """
    for age, item in enumerate(recent):
        previous = -1
        for row in range(log.starts[item], log.starts[item + 1]):
            session = log.places[row, 1]
            if session != previous:
                similarity[session] += fade**age
            previous = session
    count = 0
    for item in recent:
        for row in range(log.starts[item], log.starts[item + 1]):
            event, session = log.places[row, 0], log.places[row, 1]
            if similarity[session] == 0:
                continue  # a session votes once, around its match with the newest click
            first, stop = max(event - REACH, log.offsets[session]), min(event + REACH + 1, log.offsets[session + 1])
            weight = similarity[session] ** 3 * (0.2 + session / len(similarity)) / np.sqrt(stop - first)
            similarity[session] = 0
            for other in range(first, stop):
                if other != event:
                    neighbour = log.items[other]
                    if votes[neighbour] == 0:
                        voted[count], count = neighbour, count + 1
                    votes[neighbour] += weight / (2 + other - event if other > event else 3 + 1.5 * (event - other))
    return count


@kernel
def newest_distinct(history: np.ndarray, limit: int) -> np.ndarray:
    """Up to `limit` distinct items, newest first, from the last 4 × `limit` events."""
    found, count = np.empty(limit, np.int32), 0
    for item in history[::-1][: 4 * limit]:
        if count < limit and item not in found[:count]:
            found[count], count = item, count + 1
    return found[:count]
