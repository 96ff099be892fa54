"""Events that share a time: whether an export has sorted them by id, and taking their order away."""

from dataclasses import dataclass
from math import factorial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayrec.data.preparation import blocks
from rayrec.data.preparation.blocks import Mark
from rayrec.data.rows import events_of, lengths_of
from rayrec.data.sessions import offsets_of

# Sorting shows as runs of tied events whose ids only rise or only fall. For runs of each length, this is the share
# beyond chance that proves it. Where times are exact, ties are not clicks, and a few sorted baskets are proof enough.
# Where times are days, most ties are clicks, and people do page through lists in the order of their ids.
RUN_LENGTHS = (2, 3, 5, 8)
PROOF_WITH_EXACT_TIMES = np.array([0.3, 0.2, 0.1, 0.01])
PROOF_WITH_COARSE_TIMES = np.array([0.8, 0.5, 0.4, 0.25])
CHANCE = np.array([1 / 2, *(2 / factorial(length) for length in RUN_LENGTHS[1:])])


@dataclass(frozen=True)
class Ties:
    events: int  # that share their time with another
    runs: np.ndarray  # [run lengths]
    sorted_runs: np.ndarray  # [collations, run lengths]; of two events, the rising ones

    @classmethod
    def of(cls, sessions: pa.Table) -> "Ties":
        is_tied = blocks.marked(sessions, Mark.TIED)
        shared = is_tied | np.append(is_tied[1:], False)
        items = events_of(sessions, "item").filter(shared).combine_chunks().dictionary_encode()
        ids, is_tied = items.indices.to_numpy(), is_tied[shared]
        moves = ~is_tied | (np.diff(ids, prepend=-1) != 0)  # the same item twice says nothing of an order
        ids, is_step = ids[moves], is_tied[moves]
        sorted_runs = []
        for ranks in _ranks(items.dictionary):
            rises = np.diff(ranks[ids], prepend=0) > 0
            rising, falling = _count_runs(is_step & rises), _count_runs(is_step & ~rises)
            sorted_runs.append([rising[0], *(rising + falling)[1:]])
        return cls(int(shared.sum()), _count_runs(is_step), np.array(sorted_runs))

    def __add__(self, other: "Ties") -> "Ties":
        return Ties(self.events + other.events, self.runs + other.runs, self.sorted_runs + other.sorted_runs)

    def are_sorted(self, exact_times: bool) -> bool:
        expected = CHANCE * self.runs
        surplus = self.sorted_runs - expected
        surplus[:, 0] = np.abs(surplus[:, 0])
        proof = PROOF_WITH_EXACT_TIMES if exact_times else PROOF_WITH_COARSE_TIMES
        is_no_accident = surplus > 3 * np.sqrt(expected) + 3
        return bool(np.any(is_no_accident & (surplus >= proof * (self.runs - expected))))


def shuffle_ties(sessions: pa.Table) -> pa.Table:
    """Tied events in an order that follows from their session's name alone, and not from their rows."""
    events, is_tied = blocks.flat_events(sessions), blocks.marked(sessions, Mark.TIED)
    moments, firsts = np.cumsum(~is_tied) - 1, np.flatnonzero(~is_tied)
    by_item = _order_within(moments, blocks.text_hashes(events.field("item")))
    names = np.repeat(blocks.text_hashes(sessions["session"]), lengths_of(sessions))
    places = np.arange(len(events)) - np.repeat(offsets_of(lengths_of(sessions))[:-1], lengths_of(sessions))
    shuffled = events.take(by_item[_order_within(moments, blocks.mix(names, places))])
    # In a log with no times, rows stand in for them, and would give the order away.
    times = events.field("time").take(firsts[moments])
    return blocks.with_fields(sessions, shuffled, time=times, marks=events.field("marks"))


def _order_within(groups: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    return np.argsort(groups.astype(np.uint64) << np.uint64(32) | hashes >> np.uint64(32), kind="stable")


def _ranks(ids: pa.Array) -> list[np.ndarray]:
    """Each id's place as text, as text in any case, and as a number or a code that ends in one."""
    keys = pa.table({"text": ids, "lower": pc.utf8_lower(ids), "length": pc.binary_length(ids)})
    orders = (["text"], ["lower", "text"], ["length", "text"])
    return [np.argsort(pc.sort_indices(keys, [(name, "ascending") for name in order])) for order in orders]


def _count_runs(is_step: np.ndarray) -> np.ndarray:
    """For each run length, the windows of that many events in which every step is marked."""
    edges = np.flatnonzero(np.diff(is_step, prepend=False, append=False))
    events = edges[1::2] - edges[::2] + 1
    return np.array([np.maximum(events - length + 1, 0).sum() for length in RUN_LENGTHS])
