"""Where a pipeline puts each query's target."""

from collections.abc import Iterator, Sequence

import numpy as np

from rayrec.data.queries import Queries
from rayrec.pipeline import Pipeline
from rayrec.retrieval.candidates import Candidates
from rayrec.retrieval.filters import Filter

LIST_LENGTH = 20  # the highest cutoff of any metric


def ranked_lists(
    pipeline: Pipeline, queries: Queries, filters: Filter | Sequence[Filter]
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Chunks of (row numbers, their targets' ranks, their lists of items)."""
    # One more item shows whether the last one ties with any beyond the list.
    for rows, best in pipeline.rank(queries.histories, LIST_LENGTH + 1, filters):
        yield rows, ranks_in(best, queries.targets[rows]), best.items[:, :LIST_LENGTH]


def rank_targets(pipeline: Pipeline, queries: Queries, filters: Filter | Sequence[Filter]) -> np.ndarray:
    ranks = np.empty(len(queries))
    for rows, own, _ in ranked_lists(pipeline, queries, filters):
        ranks[rows] = own
    return ranks


def ranks_in(best: Candidates, targets: np.ndarray) -> np.ndarray:
    """Each target's rank from 1, with ties against it; infinite beyond `LIST_LENGTH`, and for an unknown one."""
    own = np.where(best.items == targets[:, None], best.scores, -np.inf).max(1)
    ranks = np.count_nonzero(best.scores >= own[:, None], axis=1)
    return np.where((own > -np.inf) & (ranks <= LIST_LENGTH), ranks, np.inf)
