"""Sessions as flat arrays. A history is a range of them, so prefixes are never stored."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from rayrec.data.schema import Events

UNKNOWN = -1
ANONYMOUS = 0
SECOND = 1_000_000
DAY = 86_400 * SECOND


@dataclass(frozen=True)
class Histories:
    """What a model may know for each of several predictions: `events[start:stop]`, a user and a time."""

    events: Events
    starts: np.ndarray
    stops: np.ndarray
    users: np.ndarray
    now: np.ndarray
    asked: np.ndarray | None = None  # for which type of event, if not for the default ones: see `EventTypes`

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: np.ndarray | slice) -> "Histories":
        asked = None if self.asked is None else self.asked[rows]
        return Histories(self.events, self.starts[rows], self.stops[rows], self.users[rows], self.now[rows], asked)

    @property
    def lengths(self) -> np.ndarray:
        return self.stops - self.starts

    def keeping(self, kept: np.ndarray) -> Self:
        """The same histories with only the marked events."""
        kept_before = offsets_of(kept)
        return replace(self, events=self.events[kept], starts=kept_before[self.starts], stops=kept_before[self.stops])


@dataclass(frozen=True)
class Sessions:
    """Session `s` is `events[offsets[s]:offsets[s + 1]]`. Sessions are ordered by their end, oldest first."""

    events: Events
    offsets: np.ndarray
    users: np.ndarray
    reveal_target_time: bool = False
    before_login: np.ndarray | None = None  # how many of each session's events came before its user was known

    def __len__(self) -> int:
        return len(self.users)

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    def session_of(self, positions: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.offsets, positions, side="right") - 1

    def targets(self) -> np.ndarray:
        """The positions of all events that have an event before them."""
        return np.delete(np.arange(self.offsets[-1]), self.offsets[:-1])

    def keeping(self, kept: np.ndarray) -> Self:
        """Only the marked events, without the sessions that this empties."""
        kept_before, starts = offsets_of(kept), self.offsets[:-1]
        stays = np.diff(kept_before[self.offsets]) > 0
        before_login = self.before_login
        if before_login is not None:
            before_login = (kept_before[starts + before_login] - kept_before[starts])[stays]
        offsets = np.append(kept_before[starts[stays]], kept_before[-1])
        return replace(
            self, events=self.events[kept], offsets=offsets, users=self.users[stays], before_login=before_login
        )

    def time_of_asking(self, targets: np.ndarray) -> np.ndarray:
        return self.events.times[targets if self.reveal_target_time else targets - 1]

    def before(self, targets: np.ndarray) -> Histories:
        """The history that leads up to each target."""
        session = self.session_of(targets)
        starts, users = self.offsets[session], self.users[session]
        if self.before_login is not None:
            users = np.where(targets - starts > self.before_login[session], users, ANONYMOUS)
        return Histories(self.events, starts, targets, users, self.time_of_asking(targets))


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
