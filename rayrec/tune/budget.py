"""A time budget for the whole command: what is left of it, and what trials and the steps after them will take.

The estimates scale the times of finished trials, so they follow the machine and the log.
"""

import math
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from rayrec.artifacts.run import Record
from rayrec.config.settings import Settings
from rayrec.data.shards import Part
from rayrec.evaluation.cross_fitting import MAX_LEARNED
from rayrec.models import is_network
from rayrec.training.continuing import EPOCHS as CATCH_UP_EPOCHS
from rayrec.tune.earlier_fold import ENOUGH_QUERIES, HELD_OUT_SHARE

# How a trial's time grows with a setting, as an exponent.
GROWTH = {"model.dim": 1.0, "model.layers": 0.6, "model.max_length": 0.3, "train.negatives": 0.4}
STEPS_S = 15  # the command's imports, starting three tasks, writing the report and leaving Ray
RERANKER_S, RERANKER_S_PER_QUERY = 1.5, 3e-4  # training one
TEST_PASSES = 5  # two stages and two baselines, with their lists
MAX_FINALISTS, FINALISTS_SHARE = 4, 0.15  # of the budget
FIRST_TRIAL_SHARE = 0.3  # of the time left. Refitting takes a little longer, and reranking and testing as long again
EARLIER_FOLD_SHARE = 0.2  # of the budget, which a better reranker is worth
OVERRUN_SHARE = 0.1  # of the budget, which a better choice of the winner is worth


@dataclass(frozen=True)
class Timetable:
    settings: Settings
    queries: Mapping[Part, int]
    elapsed: Callable[[], float]
    searched: bool = True

    @classmethod
    def resuming(
        cls, settings: Settings, queries: Mapping[Part, int], records: Sequence[Record], began: float, searched: bool
    ) -> "Timetable":
        """`began` is when this command did, on the monotonic clock. Earlier ones count up to their last trial."""
        earlier = max((record.elapsed for record in records), default=0)
        return cls(settings, queries, lambda: earlier + time.monotonic() - began, searched)

    @property
    def limit(self) -> float:
        return self.settings.search.time_budget_s or math.inf

    @property
    def left(self) -> float:
        return self.limit - self.elapsed()

    def what_is_left(self) -> str:
        """For the end of a line of progress."""
        return f", {max(self.left, 0):.0f} s left" if self.limit < math.inf else ""

    def allows(self, more_s: float, epoch_s: float, epochs: int, leaders: Sequence[Record]) -> bool:
        """Whether a trial can go on for `more_s`, and leave time to finish with it or with one of the `leaders`."""
        if not leaders:
            return True
        finalists = self.finalists(leaders, FINALISTS_SHARE * self.limit) * self.finalist_s(leaders[0])
        winner = max(self._winner_s(epoch_s, epochs, leaders[0]), self.winner_s(leaders))
        return more_s + finalists + winner <= self.left

    def trial_limit_s(self, leaders: Sequence[Record]) -> float:
        """Until a trial has been timed, none is known to fit. So those end after as many epochs as do."""
        return math.inf if leaders else FIRST_TRIAL_SHARE * self.left

    def can_spare(self, seconds: float, leaders: Sequence[Record]) -> bool:
        """For a step that only improves the choice of the winner."""
        return seconds + self.winner_s(leaders) <= self.left + OVERRUN_SHARE * self.limit

    def finalists(self, leaders: Sequence[Record], seconds: float) -> int:
        """How many can be compared in that time."""
        return int(min(max(seconds / self.finalist_s(leaders[0]), 2), MAX_FINALISTS))

    def finalist_s(self, like: Record) -> float:
        if not self.settings.rerank.enabled:
            return 1 + like.valid_s
        return 3 * like.valid_s + 2 * self._reranker_s(min(self._valid_queries / 2, MAX_LEARNED))

    def winner_s(self, leaders: Sequence[Record]) -> float:
        """All that follows the choice, if the slowest of the likely winners is chosen."""
        return max(self._winner_s(one.epoch_s, one.best_epoch, one) for one in leaders[:2])

    def has_earlier_fold(self, winner: Record) -> bool:
        """Whether its reranker also learns from queries of the training part."""
        return self._earlier_fold_s(winner.epoch_s, winner.best_epoch, winner) > 0

    def _earlier_fold_s(self, epoch_s: float, epochs: int, like: Record) -> float:
        """0 where it is left out. Several workers mean a log too large to need it."""
        settings, queries = self.settings, min(HELD_OUT_SHARE * self.queries.get("train", 0), ENOUGH_QUERIES)
        is_wanted = self.searched and settings.rerank.enabled and not settings.resources.workers
        if not is_wanted or self._valid_queries >= ENOUGH_QUERIES:
            return 0
        training_s = (1 - HELD_OUT_SHARE) * epochs * max(epoch_s - like.valid_s, 0)
        seconds = training_s + like.valid_s * queries / self._valid_queries + 2 * self._reranker_s(queries)
        return seconds if seconds <= EARLIER_FOLD_SHARE * self.limit else 0

    def _winner_s(self, epoch_s: float, epochs: int, like: Record) -> float:
        train, valid, test = (self.queries.get(part, 0) for part in ("train", "valid", "test"))
        data, training_s = self.settings.data, max(epoch_s - like.valid_s, 0) * (train + valid) / max(train, 1)
        # Only a model that was tested by leave-one-out goes over the whole log again.
        newest_share = 0 if data.test_path else 1 if data.split == "leave_one_out" else 3 * test / max(train, 1)
        reranker_s = self.settings.rerank.enabled * 2 * (like.valid_s + self._reranker_s(self._valid_queries))
        reranker_s += self._earlier_fold_s(epoch_s, epochs, like)
        test_s = TEST_PASSES * like.valid_s * test / self._valid_queries
        return STEPS_S + reranker_s + training_s * (epochs + CATCH_UP_EPOCHS * newest_share) + test_s

    def _reranker_s(self, queries: float) -> float:
        return RERANKER_S + RERANKER_S_PER_QUERY * queries

    @property
    def _valid_queries(self) -> int:
        return max(min(self.queries.get("valid", 0), self.settings.eval.max_valid_queries), 1)


def epoch_seconds(name: str, point: Mapping[str, Any], records: Sequence[Record]) -> float:
    """What an epoch and its validation should take, by the same model's newest trials, or else by its kind's."""

    def scaled(record: Record) -> float:
        known = GROWTH.keys() & point.keys() & record.point.keys()
        return record.epoch_s * math.prod((point[key] / record.point[key]) ** GROWTH[key] for key in known)

    timed = [record for record in records if record.curve]
    kindred = [record for record in timed if is_network(record.model) == is_network(name)]
    if alike := [record for record in timed if record.model == name] or kindred:
        return statistics.median(map(scaled, alike[-5:]))
    return 2 * max((record.valid_s for record in timed), default=0)
