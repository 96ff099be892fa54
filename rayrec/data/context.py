"""From raw events to what a model may know of them. Evaluation, batch scoring and requests all pass through here."""

from dataclasses import dataclass, replace

import numpy as np

from rayrec.data.sessions import UNKNOWN, Histories

MAX_HISTORY = 10_000  # a request holds no more events, and a longer session costs no more for each query


@dataclass(frozen=True)
class Context:
    """The rules that a model's training sessions were cleaned by. Shards and bundles record them."""

    collapse_repeats: bool = False

    def visible(self, raw: Histories) -> Histories:
        """The events that the model reads: the newest ones on items that it knows, cleaned as in training."""
        items = raw.events.items
        kept = items != UNKNOWN
        if self.collapse_repeats:
            is_repeat = np.diff(items, prepend=UNKNOWN) == 0
            is_repeat[raw.starts[raw.lengths > 0]] = False
            kept &= ~is_repeat
        return replace(raw, starts=np.maximum(raw.starts, raw.stops - MAX_HISTORY)).keeping(kept)
