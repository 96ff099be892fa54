"""What a log suggests before any trial: ranges, first guesses, and which models to try first."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rayrec.data.streaming import SampledFold
from rayrec.tune.ranges import Span

# Settings that mean the same in every network, so that what one gains by, the others try.
SHARED = {
    *("model.max_length", "model.dim", "model.scale", "model.item_dropout", "model.dropout"),
    *("train.epochs", "train.negatives", "train.batch_size", "train.lr", "train.table_lr"),
}
LONG_HISTORY, MANY_REPEATS, LARGE_LOG = 20, 0.2, 5_000_000
DENSE = 200  # targets for each item, beyond which a network is short of training rather than of data
FOR_SESSIONS = ["sr_ian", "sasrec", "hstu", "clgnn", "lightsans", "gru4rec", "esasrec", "fmlp_rec"]
# Causal networks first, which train a whole window at once. The others pay for its length again with every target.
FOR_HISTORIES = ["hstu", "sasrec", "esasrec", "gru4rec", "fmlp_rec", "tisasrec", "sr_ian"]
# They fit in a moment, and under a reranker they are often a network's equal.
NEIGHBOURS = ["item_knn", "session_knn"]
YARDSTICKS = ["recent", "popular"]  # which every result stands beside, as they are


@dataclass(frozen=True)
class Profile:
    """Of the sessions that trials learn from. The defaults are those of a middling shop."""

    targets: int = 500_000
    items: int = 20_000
    history: int = 10  # the length that nine in ten targets' histories stay within
    repeats: float = 0.1  # the share of events whose item is already in their session

    @classmethod
    def of(cls, fold: SampledFold) -> "Profile":
        sessions = fold.train
        session = np.repeat(np.arange(len(sessions)), sessions.lengths)
        histories = np.arange(len(session)) - sessions.offsets[session]
        distinct = len(np.unique((session << 32) + sessions.events.items))
        history = int(np.quantile(histories[histories > 0], 0.9)) if histories.any() else 1
        return cls(fold.targets, fold.catalogue.shape.items, history, 1 - distinct / len(session))

    def ranges(self) -> dict[str, Span]:
        """For every network. Each widens them to hold its own defaults."""
        is_large = self.targets > LARGE_LOG
        ranges: dict[str, Span] = {
            "model.max_length": {"low": 3, "high": min(max(2 * self.history, 10), 200), "log": True},
            "model.dim": [40, 60, 100, 160] + [240] * (self.targets > 200_000),  # which 1, 2, 4 and 5 heads divide
            "train.epochs": {"low": 1 if is_large else 3, "high": self._most_epochs, "log": True},
            "train.batch_size": [1024, 2048, 4096] if is_large else [256, 512, 1024],
        }
        negatives = [count for count in (1024, 2048, 4096, 8192) if count < 2 * self.items]
        return ranges | ({"train.negatives": negatives} if self.items > 2048 else {})

    def guesses(self) -> list[dict[str, Any]]:
        """Changes to try first, each on top of the best point so far."""
        rates = (0.1, 0.1) if self.targets > DENSE * self.items else (0.5, 0.4)
        longer = {
            "train.epochs": min(self._most_epochs, 12),
            "model.item_dropout": rates[0],
            "model.dropout": rates[1],
        } | ({"model.max_length": min(self.history, 50)} if self.history > LONG_HISTORY else {})
        # The fewer the items, the less sharp a softmax has to be to single one out.
        scale = {"model.scale": round(1.2 * math.log(self.items), 1)}
        return [longer | scale, scale, {"model.dim": 160}]

    def order(self, names: Sequence[str]) -> list[str]:
        """A group's models, the likeliest winners first."""
        first = list(FOR_HISTORIES if self.history > LONG_HISTORY else FOR_SESSIONS)
        first[2:2] = reversed(NEIGHBOURS) if self.repeats > MANY_REPEATS else NEIGHBOURS
        return sorted(names, key=lambda name: first.index(name) if name in first else len(first) + (name in YARDSTICKS))

    @property
    def _most_epochs(self) -> int:
        """A small log needs many passes, and can afford them."""
        return int(np.clip(6_000_000 / self.targets, 6, 60))


TYPICAL = Profile()
