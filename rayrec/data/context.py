"""From raw events to what a model may know of them. Evaluation, batch scoring and requests all pass through here."""

from dataclasses import dataclass, replace

import numpy as np

from rayrec.data.event_types import EventTypes
from rayrec.data.sessions import UNKNOWN, Histories

MAX_HISTORY = 10_000  # a request holds no more events, and a longer session costs no more for each query


@dataclass(frozen=True)
class Context:
    """The rules that a model's training sessions were cleaned by. Shards and bundles record them."""

    collapse_repeats: bool = False
    types: EventTypes = EventTypes()

    def visible(self, raw: Histories) -> Histories:
        """The events that the model reads: the newest ones on items that it knows, cleaned as in training."""
        kept = raw.events.items != UNKNOWN
        if self.collapse_repeats and len(kept):
            is_repeat = (np.diff(raw.events.items, prepend=UNKNOWN) == 0) & (np.diff(raw.events.types, prepend=0) == 0)
            is_repeat[raw.starts[raw.lengths > 0]] = False
            raw, kept = _asked_before_repeats(raw, is_repeat), kept & ~is_repeat
        return replace(raw, starts=np.maximum(raw.starts, raw.stops - MAX_HISTORY)).keeping(kept)


def _asked_before_repeats(raw: Histories, is_repeat: np.ndarray) -> Histories:
    """A query that is asked at its last event is asked, in training, at the first event of that run."""
    times, newest = raw.events.times, raw.stops - 1
    run_starts = np.maximum.accumulate(np.arange(len(times)) * ~is_repeat)
    is_asked_then = (raw.lengths > 0) & (raw.now == times[newest])
    return replace(raw, now=np.where(is_asked_then, times[run_starts[newest]], raw.now))
