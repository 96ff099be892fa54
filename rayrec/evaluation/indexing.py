"""Giving a model an index, where that is quicker than scoring every item and finds nearly the same ones."""

import logging
import time
from dataclasses import dataclass, replace

import numpy as np

from rayrec.config.settings import RetrievalConfig
from rayrec.data.sessions import Histories, Sessions
from rayrec.evaluation.latency import on_cpu
from rayrec.evaluation.ranks import LIST_LENGTH
from rayrec.models.base import Network
from rayrec.pipeline import Pipeline
from rayrec.retrieval.filters import Filter
from rayrec.retrieval.index import Index

logger = logging.getLogger(__name__)
MIN_ITEMS, MIN_FORCED_ITEMS = 100_000, 256  # with fewer, an index saves too little; or cannot be learned
MIN_RECALL = 0.992  # a little above the 99% that is promised, since it is measured on a sample
QUERIES, NEWEST_SHARE = 1024, 0.1
GROWTH = 1.3  # of the cells that are read, from one try to the next


@dataclass(frozen=True)
class Indexing:
    index: Index | None = None
    recall: float | None = None  # of the exact top 20
    speed_up: float | None = None

    def as_json(self) -> dict[str, object]:
        return {"method": "approximate" if self.index else "exact", "recall": self.recall, "speed_up": self.speed_up}


def try_index(pipeline: Pipeline, sessions: Sessions, config: RetrievalConfig, exclude_seen: bool) -> Indexing:
    """It is judged on histories from the newest of the `sessions`, which in a search are validation's."""
    is_forced = config.method == "approximate"
    least = MIN_FORCED_ITEMS if is_forced else MIN_ITEMS
    if (
        config.method == "exact"
        or not isinstance(pipeline.model, Network)
        or np.count_nonzero(pipeline.popularity) < least
    ):
        return Indexing()
    logger.info("Indexing %s items.", f"{len(pipeline.popularity):,}")
    exact, histories, rule = (
        replace(on_cpu(pipeline), reranker=None, index=None),
        _newest(sessions),
        Filter(exclude_seen),
    )
    assert isinstance(exact.model, Network)
    wanted, exact_s = _timed_lists(exact, histories, rule)
    exact.model.eval()  # lets go of its table for exact ranking
    index = Index.of(exact.model)
    while True:
        found, seconds = _timed_lists(replace(exact, index=index), histories, rule)
        recall = float((wanted[:, :, None] == found[:, None]).any(2).mean())
        if recall >= MIN_RECALL or index.probes == index.cell_count or (seconds > exact_s and not is_forced):
            break
        index = replace(index, probes=min(int(index.probes * GROWTH) + 1, index.cell_count))
    is_kept = is_forced or (recall >= MIN_RECALL and seconds < exact_s)
    return Indexing(index if is_kept else None, recall, exact_s / seconds)


def _newest(sessions: Sessions) -> Histories:
    targets = sessions.targets()
    newest = targets[-max(int(NEWEST_SHARE * len(targets)), QUERIES) :]
    return sessions.before(np.random.default_rng(0).permutation(newest)[:QUERIES])


def _timed_lists(pipeline: Pipeline, histories: Histories, rule: Filter) -> tuple[np.ndarray, float]:
    """Each history's best items, and the CPU seconds that they took after a warm-up."""
    list(pipeline.rank(histories[:1], LIST_LENGTH, rule))
    lists, began = np.empty((len(histories), LIST_LENGTH), np.int64), time.process_time()
    for rows, best in pipeline.rank(histories, LIST_LENGTH, rule):
        lists[rows] = best.items
    return lists, time.process_time() - began
