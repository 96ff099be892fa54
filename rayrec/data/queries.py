"""Evaluation queries: histories with the item that really came next."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rayrec.data.context import Context
from rayrec.data.event_types import UNTYPED, EventTypes
from rayrec.data.sessions import ANONYMOUS, UNKNOWN, Histories, Sessions
from rayrec.data.visits import NextVisits


@dataclass(frozen=True)
class Queries:
    histories: Histories
    targets: np.ndarray  # UNKNOWN for an item outside the catalogue
    sessions: np.ndarray
    is_new: np.ndarray  # the target does not occur in its history
    in_basket: np.ndarray | None = None  # in a log of baskets, the target shares one with the event before it
    target_types: np.ndarray | None = None  # in a log that has types
    is_new_to_user: np.ndarray | None = None  # in a log with users: nor does it occur in their training sessions
    types: EventTypes = UNTYPED
    next_visits: NextVisits | None = None  # of the same period, however few of the queries are taken

    @classmethod
    def at(cls, sessions: Sessions, is_target: np.ndarray, context: Context, baskets: bool = False) -> "Queries":
        """One query for each marked event of a predicted type that has an event before it."""
        positions, events = sessions.targets(), sessions.events
        positions = positions[is_target[positions]]
        positions = positions[context.types.are_queried(events.types[positions])]
        targets = events.items[positions]
        return cls(
            context.visible(sessions.before(positions)),
            targets,
            sessions.session_of(positions),
            is_new=_first_in_session(sessions)[positions] | (targets == UNKNOWN),
            in_basket=events.times[positions] == events.times[positions - 1] if baskets else None,
            target_types=events.types[positions] if context.types.names else None,
            types=context.types,
        )

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, rows: np.ndarray | slice) -> "Queries":
        by_query: dict[str, Any] = {
            name: values[rows] for name, values in vars(self).items() if isinstance(values, np.ndarray | Histories)
        }
        return replace(self, **by_query)

    def at_most(self, limit: int) -> "Queries":
        """A fixed sample, spread over the whole period."""
        if len(self) <= limit:
            return self
        return self[np.sort(np.random.default_rng(0).choice(len(self), limit, replace=False))]

    def after(self, train: Sessions, next_visits: NextVisits | None) -> "Queries":
        """With what the users' training sessions say of them."""
        users = self.histories.users.astype(np.int64)
        if not users.any():
            return self
        theirs = train.keeping(np.repeat(np.isin(train.users, users[users != ANONYMOUS]), train.lengths))
        had = (np.repeat(theirs.users.astype(np.int64), theirs.lengths) << 32) + theirs.events.items
        is_own = np.isin((users << 32) + self.targets, had)
        return replace(self, is_new_to_user=self.is_new & ~is_own, next_visits=next_visits)

    def naming_their_type(self, is_named: np.ndarray | bool = True) -> "Queries":
        """Asked as by a request whose `target` is the type of the event that came."""
        if self.target_types is None:
            return self
        return replace(
            self, histories=replace(self.histories, asked=self.types.asking_for(self.target_types) * is_named)
        )


def _first_in_session(sessions: Sessions) -> np.ndarray:
    session = np.repeat(np.arange(len(sessions)), sessions.lengths)
    _, firsts = np.unique((session << 32) + sessions.events.items, return_index=True)
    is_first = np.zeros(len(session), dtype=bool)
    is_first[firsts] = True
    return is_first
