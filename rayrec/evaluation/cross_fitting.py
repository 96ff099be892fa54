"""How a model would do when it is served, judged on every validation query.

Each half of the sessions is ranked with a reranker that has learned from the other half.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch

from rayrec.config.settings import Settings
from rayrec.data.shards import Fold
from rayrec.evaluation.comparison import Score
from rayrec.evaluation.latency import answer_ms
from rayrec.evaluation.lessons import Lesson
from rayrec.evaluation.metrics import gains
from rayrec.evaluation.ranks import rank_targets
from rayrec.pipeline import Pipeline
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
    torch.manual_seed(settings.seed)
    lesson, ranks = Lesson.of(pipeline, fold), np.empty(len(queries))
    users = lesson.has_returning_users(queries)
    is_first = (np.random.default_rng(settings.seed).random(queries.sessions.max() + 1) < 0.5)[queries.sessions]
    for is_asked in (is_first, ~is_first):
        other_half = replace(lesson, queries=lesson.queries[~is_asked].at_most(MAX_LEARNED))
        if (scorer := other_half.scorer(rule, users)) is None:
            return Served(alone, None, pipeline)
        two_stages = replace(pipeline, reranker=lesson.reranker(scorer))
        ranks[is_asked] = rank_targets(two_stages, queries[is_asked], rule)
    reranked = Score(gains(metric, ranks), queries.sessions)
    is_kept = alone.trails(reranked) and (cap is None or answer_ms(two_stages, queries, rule) <= cap)
    return Served(alone, reranked, two_stages if is_kept else pipeline)
