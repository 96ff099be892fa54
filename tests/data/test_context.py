"""Raw events become what a model was trained on."""

from dataclasses import replace

import numpy as np

from rayrec.data.context import Context
from rayrec.data.sessions import UNKNOWN
from rayrec.testing.logs import histories_of


def test_repeats_are_collapsed_as_in_training():
    raw = histories_of([[1, 1, 2, 2], [2, UNKNOWN, 2, 3], [3, 3]], days=[0, 0, 0])  # an event's time is its position
    seen = Context(collapse_repeats=True).visible(replace(raw, now=np.array([3, 7, 59])))
    lists = [seen.events.items[start:stop].tolist() for start, stop in zip(seen.starts, seen.stops, strict=True)]
    assert lists == [[1, 2], [2, 2, 3], [3]]
    assert seen.now.tolist() == [2, 7, 59]
    assert Context().visible(raw).lengths.tolist() == [4, 3, 2]
