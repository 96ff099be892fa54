"""Which part each session, or each event, belongs to."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa

from rayrec.config.data import DataConfig
from rayrec.data.preparation.blocks import keep_events, places_from_end, with_part
from rayrec.data.rows import lengths_of
from rayrec.data.sessions import DAY, offsets_of

DISCARDED, TRAIN, VALID, TEST = -1, 0, 1, 2
Place = tuple[int, int]  # a session's end and last row


def timeline(sessions: pa.Table) -> np.ndarray:
    """Rows of (end, last row, targets): all that the driver needs to know of a session."""
    return np.stack([sessions["end"].to_numpy(), sessions["last_row"].to_numpy(), lengths_of(sessions) - 1], axis=1)


def split_by_time(timelines: list[np.ndarray], config: DataConfig) -> Callable[[pa.Table], pa.Table]:
    """The step that labels a block's sessions, given every block's timeline."""
    line = np.concatenate(timelines)
    line = line[np.lexsort((line[:, 1], line[:, 0]))]
    ends, valid_share = line[:, 0], config.valid_share
    if config.test_path:
        test = len(line)
    elif config.split == "last_days":
        test = int(np.searchsorted(ends, ends[-1] - config.test_days * DAY, side="right"))
    else:
        test = len(line) - max(round(len(line) * config.test_share), 1)
        valid_share /= 1 - config.test_share
    targets_before = offsets_of(line[:test, 2])
    train = int(np.searchsorted(targets_before, targets_before[-1] * (1 - config.train_share)))
    valid = max(test - max(round((test - train) * valid_share), 1), train)
    return partial(
        _label, starts=[(int(ends[first]), int(line[first, 1])) for first in (train, valid, test) if first < len(line)]
    )


def leave_one_out(sessions: pa.Table) -> pa.Table:
    """The last event is the test and the one before it the validation, if an event is left for training."""
    lengths = lengths_of(sessions)
    parts = np.maximum(TEST - places_from_end(sessions), TRAIN) * np.repeat(lengths >= 3, lengths)
    return pa.concat_tables(with_part(keep_events(sessions, parts == part), part) for part in (TRAIN, VALID, TEST))


def _label(sessions: pa.Table, starts: list[Place]) -> pa.Table:
    ends, rows = sessions["end"].to_numpy(), sessions["last_row"].to_numpy()
    parts = DISCARDED + np.sum([(ends > end) | ((ends == end) & (rows >= row)) for end, row in starts], axis=0)
    return with_part(sessions, parts).filter(parts != DISCARDED)
