"""Users' sessions, as the past of their later ones and as what a list from no clicks is judged by."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from rayrec.data.schema import Events
from rayrec.data.sessions import ANONYMOUS, DAY, UNKNOWN, Histories, Sessions, offsets_of
from rayrec.kernel import kernel

MAX_EVENTS = 2000  # of each user, the newest
MAX_NEXT_VISITS = 20_000


class Visits(NamedTuple):
    """User u's events are those at `firsts[u]:firsts[u + 1]`, oldest first, each with its session's end."""

    firsts: np.ndarray
    items: np.ndarray
    ends: np.ndarray
    types: np.ndarray

    @classmethod
    def of(cls, sessions: Sessions, users: int) -> "Visits":
        events, owners = sessions.events, np.repeat(sessions.users, sessions.lengths)
        ends = np.repeat(np.maximum.reduceat(events.times, sessions.offsets[:-1]), sessions.lengths)
        order = np.lexsort((ends, owners))
        counts = np.bincount(owners, minlength=users + 1)
        newer = np.repeat(counts.cumsum(), counts) - np.arange(len(order)) - 1
        order = order[(newer < MAX_EVENTS) & (owners[order] != ANONYMOUS)]
        firsts = offsets_of(np.bincount(owners[order], minlength=users + 1))
        return cls(firsts, events.items[order], ends[order], events.types[order])

    def before(self, users: np.ndarray, moments: np.ndarray) -> np.ndarray:
        """[B, 2]: for each user, the range of the events whose session ended before a moment."""
        return _before(self.firsts, self.ends, users, moments)

    def as_histories(self, histories: Histories) -> Histories:
        """For queries with no events, their users' earlier ones."""
        starts, stops = self.before(histories.users, histories.now).T.copy()
        prices = np.broadcast_to(np.float32(np.nan), self.items.shape)
        return replace(histories, events=Events(self.items, self.ends, prices, self.types), starts=starts, stops=stops)

    def without(self, users: np.ndarray) -> "Visits":
        counts = np.diff(self.firsts)
        stays = ~np.isin(np.arange(len(counts)), users)
        return Visits(offsets_of(counts * stays), *(values[np.repeat(stays, counts)] for values in self[1:]))


@dataclass(frozen=True)
class NextVisits:
    """Known users' held-out visits. The distinct targets of visit v are `items[visits == v]`, and may be UNKNOWN."""

    histories: Histories  # with no events
    visits: np.ndarray
    items: np.ndarray
    train: Sessions  # which the users' own items come from

    @classmethod
    def of(
        cls, asked: Sessions, is_held_out: np.ndarray, is_target: np.ndarray, train: Sessions
    ) -> "NextVisits | None":
        """A visit is the first day of a session's held-out events, if its user is known from the start."""
        session, times = np.repeat(np.arange(len(asked)), asked.lengths), asked.events.times
        starts = np.full(len(asked), np.iinfo(np.int64).max)
        np.minimum.at(starts, session[is_held_out], times[is_held_out])
        is_known = asked.users != ANONYMOUS
        if asked.before_login is not None:
            is_known &= asked.before_login == 0
        counted = np.flatnonzero(is_held_out & is_target & is_known[session] & (times - DAY < starts[session]))
        chosen = np.unique(session[counted])
        if len(chosen) < 2:
            return None
        chosen = np.sort(np.random.default_rng(0).permutation(chosen)[:MAX_NEXT_VISITS])
        counted = counted[np.isin(session[counted], chosen)]
        visits, items = np.searchsorted(chosen, session[counted]), asked.events.items[counted]
        is_first = items == UNKNOWN
        is_first[np.unique((visits << 32) + items, return_index=True)[1]] = True
        nothing = np.zeros(len(chosen), np.int64)
        histories = Histories(asked.events[:0], nothing, nothing, asked.users[chosen], starts[chosen])
        return cls(histories, visits[is_first], items[is_first], train)

    def __len__(self) -> int:
        return len(self.histories)

    def among(self, is_kept: np.ndarray) -> "NextVisits":
        stays = is_kept[self.visits]
        visits = offsets_of(is_kept)[self.visits[stays]]
        return replace(self, histories=self.histories[is_kept], visits=visits, items=self.items[stays])

    def hits(self, rows: np.ndarray, lists: np.ndarray) -> np.ndarray:
        """Which of the items [rows, C] are among their visit's targets."""
        return np.isin((rows[:, None] << 32) + lists, (self.visits << 32) + self.items) & (lists >= 0)


@kernel
def _before(firsts: np.ndarray, ends: np.ndarray, users: np.ndarray, moments: np.ndarray) -> np.ndarray:
    ranges = np.empty((len(users), 2), np.int64)
    for row, user in enumerate(users):
        first = firsts[user]
        ranges[row] = first, first + np.searchsorted(ends[first : firsts[user + 1]], moments[row])
    return ranges
