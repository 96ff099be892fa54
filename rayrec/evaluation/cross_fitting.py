"""How a model would do when it is served, judged on every validation query.

Each half of the sessions is ranked with a reranker that has learned from the other half.
"""

import copy
from dataclasses import dataclass, replace

import numpy as np
import torch

from rayrec.data.queries import Queries
from rayrec.data.shards import Fold
from rayrec.evaluation.comparison import Score
from rayrec.evaluation.metrics import gains
from rayrec.evaluation.ranks import rank_targets
from rayrec.evaluation.reranker_gain import train_if_enough, training_examples
from rayrec.pipeline import Pipeline
from rayrec.reranking.features import features_for
from rayrec.reranking.network import Reranker
from rayrec.retrieval.filters import Filter

MAX_LEARNED = 10_000  # queries of a half, which suffice to compare models


@dataclass(frozen=True)
class Reranked:
    score: Score
    pipeline: Pipeline  # with one of the two rerankers


def cross_fitted(pipeline: Pipeline, fold: Fold, rule: Filter, metric: str, seed: int) -> Reranked | None:
    """None if there are too few queries to learn from."""
    queries, counted = fold.held_out, untrained_reranker(pipeline, fold, seed)
    is_first = (np.random.default_rng(seed).random(queries.sessions.max() + 1) < 0.5)[queries.sessions]
    ranks = np.empty(len(queries))
    for is_asked in (is_first, ~is_first):
        reranker = trained(copy.deepcopy(counted), pipeline, queries[~is_asked].at_most(MAX_LEARNED), rule)
        if reranker is None:
            return None
        reranked = replace(pipeline, reranker=reranker)
        ranks[is_asked] = rank_targets(reranked, queries[is_asked], rule)
    return Reranked(Score(gains(metric, ranks), queries.sessions), reranked)


def untrained_reranker(pipeline: Pipeline, fold: Fold, seed: int) -> Reranker:
    torch.manual_seed(seed)
    reranker = Reranker(features_for(pipeline.model))
    reranker.observe(fold.train, pipeline.model)
    return reranker


def trained(reranker: Reranker, pipeline: Pipeline, queries: Queries, rule: Filter) -> Reranker | None:
    queries = queries.naming_their_type(np.arange(len(queries)) % 2 == 0)
    return reranker if train_if_enough(reranker, training_examples(pipeline, reranker, queries, rule)) else None
