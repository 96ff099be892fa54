"""Completing a basket: how much of the rest a pipeline lists, given a random part."""

from typing import Any

import numpy as np

from rayrec.data.queries import Queries
from rayrec.data.sessions import UNKNOWN, Histories
from rayrec.evaluation.metrics import list_scorecard
from rayrec.evaluation.ranks import LIST_LENGTH, ranks_in
from rayrec.pipeline import Pipeline
from rayrec.retrieval.candidates import Candidates
from rayrec.retrieval.filters import Filter


def evaluate_baskets(pipeline: Pipeline, queries: Queries, exclude_seen: bool) -> dict[str, Any]:
    """One list for each basket. Baskets are in a random order, so the events before a random cut are a random part."""
    firsts, stops = _baskets(queries)
    cuts = np.random.default_rng(0).integers(firsts, stops)
    histories = queries.histories[cuts]
    given = [_newest_basket(histories, row) for row in range(len(cuts))]
    rests = [_rest(queries.targets[cut:stop], part) for cut, stop, part in zip(cuts, stops, given, strict=True)]
    hits = np.zeros(len(cuts))
    for rows, best in pipeline.rank(histories, LIST_LENGTH + 1, [Filter(exclude_seen, part) for part in given]):
        owners = np.repeat(np.arange(len(rows)), [len(rests[row]) for row in rows])
        ranks = ranks_in(Candidates(best.items[owners], best.scores[owners]), np.concatenate([rests[r] for r in rows]))
        hits[rows] = np.bincount(owners, np.isfinite(ranks), len(rows))

    sizes = np.array([len(rest) for rest in rests])
    hits, sessions, sizes = hits[sizes > 0], queries.sessions[cuts][sizes > 0], sizes[sizes > 0]
    return list_scorecard(hits, sizes, sessions, LIST_LENGTH) if len(sizes) else {"queries": 0}


def _baskets(queries: Queries) -> tuple[np.ndarray, np.ndarray]:
    """For each basket, the range of the queries that ask for its items after the first."""
    assert queries.in_basket is not None
    is_inside = queries.in_basket
    goes_on = is_inside[:-1] & is_inside[1:] & (np.diff(queries.sessions) == 0)
    firsts, lasts = is_inside & ~np.append(False, goes_on), is_inside & ~np.append(goes_on, False)
    return np.flatnonzero(firsts), np.flatnonzero(lasts) + 1


def _newest_basket(histories: Histories, row: int) -> np.ndarray:
    events = histories.events[histories.starts[row] : histories.stops[row]]
    return events.items[events.times == histories.now[row]]


def _rest(targets: np.ndarray, given: np.ndarray) -> np.ndarray:
    """Each item that is still to come, once. Unknown ones cannot be told apart, and each is a miss."""
    return np.append(np.setdiff1d(targets[targets != UNKNOWN], given), targets[targets == UNKNOWN])
