"""Which part each session, or each event, belongs to."""

import math
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rayrec.config.data import DataConfig
from rayrec.data.preparation.blocks import (
    DISCARDED,
    TEST,
    TRAIN,
    VALID,
    Blocks,
    Step,
    keep_events,
    per_session,
    places_from_end,
    with_column,
    with_part,
)
from rayrec.data.preparation.ranks import value_at
from rayrec.data.rows import events_of, lengths_of
from rayrec.data.sessions import DAY

Place = tuple[int, int]  # a session's end and last row
NEVER = np.iinfo(np.int64).max


def split_sessions(sessions: Blocks, config: DataConfig) -> Step:
    """The step that gives whole sessions to the parts, in the order of their ends."""
    count = sum(sessions.survey(len))

    def total_before(place: Place, of_targets: bool = False) -> int:
        return sum(sessions.survey(lambda block: int(_weights(block, of_targets)[~_is_from(block, place)].sum())))

    def place_at(rank: int, of_targets: bool = False) -> Place:
        if rank >= count and not of_targets:
            return NEVER, 0
        end, rank = value_at(sessions, lambda block: (block["end"].to_numpy(), _weights(block, of_targets)), rank)
        return end, value_at(sessions, partial(_last_rows, end=end, of_targets=of_targets), rank)[0]

    test = total_before((_last_days_start(sessions, config), 0)) if config.split == "last_days" else count
    test, valid_share = _test_and_valid_share(test, config)
    test_place, train = place_at(test), 0
    if config.train_share < 1 and (unwanted := math.ceil(total_before(test_place, True) * (1 - config.train_share))):
        train = total_before(place_at(unwanted - 1, of_targets=True)) + 1
    valid = max(test - max(round((test - train) * valid_share), 1), train)
    return partial(label_sessions, starts=[place_at(train) if train else (-NEVER, 0), place_at(valid), test_place])


def split_events(sessions: Blocks, config: DataConfig) -> Step:
    """The step that cuts through sequences at two moments, so that no part overlaps the next."""

    def times(block: pa.Table) -> tuple[np.ndarray, np.ndarray]:
        values = events_of(block, "time").to_numpy()
        return values, np.ones(len(values), dtype=np.int8)

    def total_before(moment: int) -> int:
        return sum(sessions.survey(lambda block: int(np.count_nonzero(times(block)[0] < moment))))

    count = total_before(NEVER)
    test = total_before(_last_days_start(sessions, config)) if config.split == "last_days" else count
    test, valid_share = _test_and_valid_share(test, config)
    test_start = value_at(sessions, times, test)[0] if test < count else NEVER
    test = total_before(test_start)  # events that share a time stay together
    train = int(test * (1 - config.train_share))
    valid = max(test - max(round((test - train) * valid_share), 1), train)
    train_start = value_at(sessions, times, train)[0] if train else -NEVER
    return partial(cut_in_time, starts=[train_start, value_at(sessions, times, valid)[0], test_start])


def label_sessions(sessions: pa.Table, starts: list[Place]) -> pa.Table:
    parts = DISCARDED + np.sum([_is_from(sessions, start) for start in starts], axis=0)
    return with_part(sessions, parts).filter(parts != DISCARDED)


def cut_in_time(sessions: pa.Table, starts: list[int]) -> pa.Table:
    return _cut(sessions, DISCARDED + np.searchsorted(starts, events_of(sessions, "time").to_numpy(), side="right"))


def leave_one_out(sessions: pa.Table) -> pa.Table:
    """The last event is the test and the one before it the validation, if an event is left for training."""
    lengths = lengths_of(sessions)
    return _cut(sessions, np.maximum(TEST - places_from_end(sessions), TRAIN) * np.repeat(lengths >= 3, lengths))


def continue_in_test(sessions: pa.Table) -> pa.Table:
    """Make a user's row in a given test the continuation of their earlier rows."""
    earlier = sessions.filter(pc.less(sessions["part"], TEST))
    identities = earlier["last_row"].take(pc.index_in(sessions["session"], earlier["session"]))
    return with_column(sessions, "last_row", pc.coalesce(identities, sessions["last_row"]))


def _cut(sessions: pa.Table, parts: np.ndarray) -> pa.Table:
    """A row for each part of each session. Nothing in it, not even its place among sessions, tells of a later part."""
    sessions = with_column(sessions, "last_row", sessions["first_row"])
    rows = pa.concat_tables(with_part(keep_events(sessions, parts == part), part) for part in (TRAIN, VALID, TEST))
    return with_column(rows, "end", pa.array(per_session(rows, events_of(rows, "time").to_numpy(), np.maximum)))


def _test_and_valid_share(count: int, config: DataConfig) -> tuple[int, float]:
    """Where the test starts, and the share for validation of what lies before it."""
    if config.test_path or config.split == "last_days":
        return count, config.valid_share
    return count - max(round(count * config.test_share), 1), config.valid_share / (1 - config.test_share)


def _last_days_start(sessions: Blocks, config: DataConfig) -> int:
    return math.floor(max(sessions.survey(lambda block: pc.max(block["end"]).as_py())) - config.test_days * DAY) + 1


def _is_from(sessions: pa.Table, place: Place) -> np.ndarray:
    ends, rows = sessions["end"].to_numpy(), sessions["last_row"].to_numpy()
    return (ends > place[0]) | ((ends == place[0]) & (rows >= place[1]))


def _weights(sessions: pa.Table, of_targets: bool) -> np.ndarray:
    return lengths_of(sessions) - 1 if of_targets else np.ones(len(sessions), dtype=np.int8)


def _last_rows(sessions: pa.Table, end: int, of_targets: bool) -> tuple[np.ndarray, np.ndarray]:
    ends_then = sessions["end"].to_numpy() == end
    return sessions["last_row"].to_numpy()[ends_then], _weights(sessions, of_targets)[ends_then]
