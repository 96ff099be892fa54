"""A known user's list from no clicks, judged by their next visit."""

from dataclasses import replace
from typing import Any

import numpy as np

from rayrec.data.visits import NextVisits, Visits
from rayrec.evaluation.metrics import list_scorecard
from rayrec.evaluation.ranks import LIST_LENGTH
from rayrec.pipeline import Pipeline
from rayrec.reranking.users import own_items
from rayrec.retrieval.candidates import Candidates
from rayrec.retrieval.filters import Filter


def evaluate_first_items(pipeline: Pipeline, visits: NextVisits, rule: Filter) -> dict[str, Any]:
    """Beside three rules: what is popular, what is trending, and the user's own items followed by that."""
    trending = replace(pipeline, reranker=None)
    lists = {"popular": first_lists(replace(trending, trending=None), visits, rule)}
    lists["trending"] = first_lists(trending, visits, rule)
    lists["own_items"] = _own_items_first(visits, lists["trending"], len(pipeline.popularity))
    baselines = {name: _scorecard(visits, own) for name, own in lists.items()}
    return _scorecard(visits, first_lists(pipeline, visits, rule)) | {"baselines": baselines}


def first_lists(pipeline: Pipeline, visits: NextVisits, rule: Filter) -> np.ndarray:
    lists = np.full((len(visits), LIST_LENGTH), -1)
    for rows, best in pipeline.rank(visits.histories, LIST_LENGTH, rule):
        lists[rows, : best.items.shape[1]] = best.items
    return lists


def count_hits(visits: NextVisits, lists: np.ndarray) -> np.ndarray:
    return visits.hits(np.arange(len(visits)), lists).sum(1)


def _scorecard(visits: NextVisits, lists: np.ndarray) -> dict[str, Any]:
    return list_scorecard(count_hits(visits, lists), np.bincount(visits.visits), visits.histories.users, LIST_LENGTH)


def _own_items_first(visits: NextVisits, others: np.ndarray, catalogue_size: int) -> np.ndarray:
    users = visits.histories.users
    earlier = Visits.of(visits.train, int(max(users.max(), visits.train.users.max())))
    own = own_items(earlier, earlier.before(users, visits.histories.now), LIST_LENGTH, catalogue_size)
    first, then = (Candidates(items, np.where(items < 0, -np.inf, 0).astype(np.float32)) for items in (own, others))
    return first.followed_by(then, LIST_LENGTH, catalogue_size).items
