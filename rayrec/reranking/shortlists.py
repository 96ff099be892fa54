"""The reranker's candidates: the model's best, the session's own items, and those that similar sessions vote for."""

from typing import NamedTuple

import numpy as np

from rayrec.data.event_types import DEFAULT
from rayrec.data.sessions import Histories
from rayrec.kernel import kernel, scratch
from rayrec.models.counts import REACH, Occurrences, newest_distinct, vote
from rayrec.retrieval.candidates import Candidates
from rayrec.retrieval.exact import Retrieval

FROM_MODEL, FROM_SESSION, FROM_VOTES = 72, 32, 32
CANDIDATES = FROM_MODEL + FROM_SESSION + FROM_VOTES  # beside any that users and event types add
HISTORY, VOTING_ITEMS, SESSIONS_PER_ITEM = 128, 6, 64
FADE = 0.75  # an item's weight against the next newer one's


class Shortlists(NamedTuple):
    """B queries' M candidates, laid flat. Query q has those at `offsets[q]:offsets[q + 1]`, the model's best first."""

    offsets: np.ndarray  # [B + 1]
    queries: np.ndarray  # [M], whose candidate each one is
    slots: np.ndarray  # [M], its place in that query's list
    items: np.ndarray  # [M]
    scores: np.ndarray  # [M], the model's
    votes: np.ndarray  # [M]
    history: np.ndarray  # [B, HISTORY], the newest events' items, newest first and filled up with -1
    recent: np.ndarray  # [B, FROM_SESSION], the distinct ones among them, likewise
    width: int  # the most candidates that a query can have
    histories: Histories
    earlier: np.ndarray | None  # [B, 2], the range of each user's earlier events

    @classmethod
    def of(
        cls,
        log: Occurrences,
        histories: Histories,
        head: Candidates,
        retrieval: Retrieval,
        extra: list[np.ndarray],
        earlier: np.ndarray | None,
    ) -> "Shortlists":
        """`head` has the model's best items, and `retrieval` the scores of any others, such as the `extra` [B, ·]."""
        others = np.hstack(extra) if extra else np.empty((len(histories), 0), np.int64)
        size, sessions = len(log.starts) - 1, len(log.offsets) - 1
        room = scratch("sessions", sessions, np.float32), scratch("sums", size, np.float32), places_in(size)
        items, scores, votes, history, recent = _gather(
            log, histories.events.items, histories.starts, histories.stops, head.items, head.scores, others, room
        )
        scores = np.where(np.isnan(scores), retrieval.scores_of(items).cpu().numpy(), scores)
        is_listed = scores > -np.inf
        if retrieval.is_cold is not None:
            is_listed &= ~retrieval.is_cold[items]
        queries = is_listed.nonzero()[0]
        offsets = queries.searchsorted(np.arange(len(items) + 1))
        slots = np.arange(len(queries)) - offsets[queries]
        listed = items[is_listed], scores[is_listed], votes[is_listed]
        return cls(offsets, queries, slots, *listed, history, recent, items.shape[1], histories, earlier)

    @property
    def asked(self) -> np.ndarray:
        return asked_in(self.histories)

    def padded(self, values: np.ndarray, fill: float) -> np.ndarray:
        """From a value for each candidate, [M, …], to [B, width, …]."""
        table = np.full((len(self.history), self.width, *values.shape[1:]), fill, values.dtype)
        table[self.queries, self.slots] = values
        return table


def places_in(catalogue_size: int) -> np.ndarray:
    """Scratch space for each item's place among a query's candidates, from 1."""
    return scratch("places", catalogue_size, np.int32)


def asked_in(histories: Histories) -> np.ndarray:
    return np.full(len(histories), DEFAULT) if histories.asked is None else histories.asked


@kernel
def _gather(
    log: Occurrences,
    events: np.ndarray,
    starts: np.ndarray,
    stops: np.ndarray,
    head: np.ndarray,
    head_scores: np.ndarray,
    others: np.ndarray,
    room: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each query's candidates, their scores (NaN where `head` has none) and votes, its history and recent items."""
    rows, width = len(starts), CANDIDATES + others.shape[1]
    items, scores = np.full((rows, width), -1, np.int64), np.full((rows, width), np.nan, np.float32)
    item_votes = np.zeros((rows, width), np.float32)
    histories, recents = np.full((rows, HISTORY), -1, np.int32), np.full((rows, FROM_SESSION), -1, np.int32)
    similarity, votes, slots = room
    voted = np.empty(VOTING_ITEMS * SESSIONS_PER_ITEM * 2 * REACH, np.int32)
    for row in range(rows):
        history = events[max(starts[row], stops[row] - HISTORY) : stops[row]]
        recent = newest_distinct(history, FROM_SESSION)
        histories[row, : len(history)], recents[row, : len(recent)] = history[::-1], recent
        supported = voted[: vote(log, recent[:VOTING_ITEMS], FADE, similarity, votes, voted)]
        count, most_voted = 0, _most_voted(supported, votes)
        for item in np.concatenate((head[row, :FROM_MODEL], recent.astype(np.int64), most_voted, others[row])):
            if item >= 0 and not slots[item]:
                items[row, count], item_votes[row, count], slots[item] = item, votes[item], count + 1
                count += 1
        for place, item in enumerate(head[row]):
            if item >= 0 and slots[item]:
                scores[row, slots[item] - 1] = head_scores[row, place]
        slots[items[row, :count]], votes[supported] = 0, 0
    return items, scores, item_votes, histories, recents


@kernel
def _most_voted(items: np.ndarray, votes: np.ndarray) -> np.ndarray:
    best, values = np.full(FROM_VOTES, -1, np.int64), np.zeros(FROM_VOTES, np.float32)
    for item in items:
        place = FROM_VOTES - 1
        if votes[item] > values[place]:
            while place and votes[item] > values[place - 1]:
                best[place], values[place], place = best[place - 1], values[place - 1], place - 1
            best[place], values[place] = item, votes[item]
    return best
