"""How a model would do when it is served, judged on every validation query.

Each half of the sessions is ranked with a reranker that has learned from the other half.
"""

import copy
from dataclasses import dataclass, replace

import numpy as np
import torch

from rayrec.config.settings import Settings
from rayrec.data.queries import Queries
from rayrec.data.shards import Fold
from rayrec.evaluation.comparison import Score
from rayrec.evaluation.latency import answer_ms
from rayrec.evaluation.metrics import gains
from rayrec.evaluation.ranks import rank_targets
from rayrec.evaluation.reranker_gain import train_if_enough, training_examples
from rayrec.pipeline import Pipeline
from rayrec.reranking.features import features_for
from rayrec.reranking.network import Reranker
from rayrec.retrieval.filters import Filter

MAX_LEARNED = 10_000  # queries of a half, which suffice to compare models
MAX_JUDGED = 12_000  # queries by which every trial of a search is judged


@dataclass(frozen=True)
class Served:
    alone: Score
    reranked: Score | None  # None with reranking off, or too few queries to learn from
    pipeline: Pipeline  # with one of the two rerankers, if their gain is beyond chance and they are quick enough

    @property
    def score(self) -> Score:
        return self.reranked if self.reranked and self.pipeline.reranker else self.alone


def as_served(pipeline: Pipeline, fold: Fold, settings: Settings) -> Served:
    queries, rule = fold.held_out, Filter(settings.eval.exclude_seen)
    metric, cap = settings.search.metric, settings.search.max_answer_ms
    alone = Score(gains(metric, rank_targets(pipeline, queries, rule)), queries.sessions)
    if not settings.rerank.enabled:
        return Served(alone, None, pipeline)
    counted, ranks = untrained_reranker(pipeline, fold, settings.seed), np.empty(len(queries))
    is_first = (np.random.default_rng(settings.seed).random(queries.sessions.max() + 1) < 0.5)[queries.sessions]
    for is_asked in (is_first, ~is_first):
        reranker = trained(copy.deepcopy(counted), pipeline, queries[~is_asked].at_most(MAX_LEARNED), rule)
        if reranker is None:
            return Served(alone, None, pipeline)
        two_stages = replace(pipeline, reranker=reranker)
        ranks[is_asked] = rank_targets(two_stages, queries[is_asked], rule)
    reranked = Score(gains(metric, ranks), queries.sessions)
    is_kept = alone.trails(reranked) and (cap is None or answer_ms(two_stages, queries, rule) <= cap)
    return Served(alone, reranked, two_stages if is_kept else pipeline)


def untrained_reranker(pipeline: Pipeline, fold: Fold, seed: int) -> Reranker:
    torch.manual_seed(seed)
    reranker = Reranker(features_for(pipeline.model))
    reranker.observe(fold.train, pipeline.model)
    return reranker


def trained(reranker: Reranker, pipeline: Pipeline, queries: Queries, rule: Filter) -> Reranker | None:
    queries = queries.naming_their_type(np.arange(len(queries)) % 2 == 0)
    return reranker if train_if_enough(reranker, training_examples(pipeline, reranker, queries, rule)) else None
