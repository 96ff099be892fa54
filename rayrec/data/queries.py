"""Evaluation queries: histories with the item that really came next."""

from dataclasses import dataclass

import numpy as np

from rayrec.data.context import Context
from rayrec.data.sessions import UNKNOWN, Histories, Sessions


@dataclass(frozen=True)
class Queries:
    histories: Histories
    targets: np.ndarray  # UNKNOWN for an item outside the catalogue
    sessions: np.ndarray
    is_new: np.ndarray  # the target does not occur in its history
    in_basket: np.ndarray | None = None  # in a log of baskets, the target shares one with the event before it

    @classmethod
    def at(cls, sessions: Sessions, is_target: np.ndarray, context: Context, baskets: bool = False) -> "Queries":
        """One query for each marked event that has an event before it."""
        positions = sessions.targets()
        positions = positions[is_target[positions]]
        targets = sessions.events.items[positions]
        is_new = _first_in_session(sessions)[positions] | (targets == UNKNOWN)
        histories = context.visible(sessions.before(positions))
        in_basket = sessions.events.times[positions] == sessions.events.times[positions - 1] if baskets else None
        return cls(histories, targets, sessions.session_of(positions), is_new, in_basket)

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, rows: np.ndarray | slice) -> "Queries":
        in_basket = None if self.in_basket is None else self.in_basket[rows]
        return Queries(self.histories[rows], self.targets[rows], self.sessions[rows], self.is_new[rows], in_basket)

    def at_most(self, limit: int) -> "Queries":
        """A fixed sample, spread over the whole period."""
        if len(self) <= limit:
            return self
        return self[np.sort(np.random.default_rng(0).choice(len(self), limit, replace=False))]


def _first_in_session(sessions: Sessions) -> np.ndarray:
    session = np.repeat(np.arange(len(sessions)), sessions.lengths)
    _, firsts = np.unique((session << 32) + sessions.events.items, return_index=True)
    is_first = np.zeros(len(session), dtype=bool)
    is_first[firsts] = True
    return is_first
