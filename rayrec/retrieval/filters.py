"""Which items a history may be answered with."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rayrec.data.sessions import Histories, offsets_of


@dataclass(frozen=True)
class Filter:
    exclude_seen: bool = False
    exclude: np.ndarray | None = None
    candidates: np.ndarray | None = None
    penalties: np.ndarray | None = None  # for every item, 0 or -inf


class Pairs(NamedTuple):
    """Some items for each of a batch's rows, laid flat."""

    rows: np.ndarray
    items: np.ndarray

    @classmethod
    def of(cls, lists: dict[int, np.ndarray]) -> "Pairs":
        rows = np.repeat(list(lists), [len(items) for items in lists.values()])
        return cls(rows, np.concatenate(list(lists.values())))


def seen_items(histories: Histories, filters: Sequence[Filter]) -> Pairs:
    """The items of those histories whose filter excludes them."""
    lengths = histories.lengths * np.array([rule.exclude_seen for rule in filters])
    events = np.arange(lengths.sum()) + np.repeat(histories.starts - offsets_of(lengths)[:-1], lengths)
    return Pairs(np.repeat(np.arange(len(lengths)), lengths), histories.events.items[events])
