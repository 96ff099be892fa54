"""Training the reranker on validation queries, and deciding whether it has earned its place."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from rayrec.data.queries import Queries
from rayrec.data.shards import Fold
from rayrec.evaluation.metrics import gains, margin
from rayrec.evaluation.ranks import rank_targets
from rayrec.pipeline import Pipeline
from rayrec.reranking.features import ATTRIBUTE_FEATURES, BASIC_FEATURES
from rayrec.reranking.network import Reranker
from rayrec.reranking.shortlists import CANDIDATES, FROM_MODEL
from rayrec.reranking.training import TrainingExamples, train
from rayrec.retrieval.filters import Filter

CHECKED_SHARE = 0.2
MIN_EXAMPLES = 50


@dataclass(frozen=True)
class Verdict:
    """The metric on validation sessions that the reranker did not learn from."""

    reranker: Reranker | None
    alone: float | None = None
    reranked: float | None = None
    margin: float | None = None

    def as_json(self) -> dict[str, Any]:
        return {
            "kept": self.reranker is not None,
            "alone": self.alone,
            "reranked": self.reranked,
            "margin": self.margin,
        }


def try_reranker(pipeline: Pipeline, fold: Fold, rule: Filter, metric: str, seed: int) -> Verdict:
    """`pipeline` must have been fitted on `fold.train` alone. The reranker is kept if its gain is beyond chance."""
    torch.manual_seed(seed)
    sessions = fold.held_out.sessions
    is_checked = (np.random.default_rng(seed).random(sessions.max() + 1) < CHECKED_SHARE)[sessions]
    learned, checked = fold.held_out[~is_checked], fold.held_out[is_checked]
    if len(learned) < MIN_EXAMPLES or len(np.unique(checked.sessions)) < 2:
        return Verdict(None)
    reranker = Reranker([*BASIC_FEATURES, *ATTRIBUTE_FEATURES * bool(pipeline.model.attribute_vectors.size)])
    reranker.observe(fold.train, pipeline.model)
    examples = training_examples(pipeline, reranker, learned, rule)
    if len(examples.clicked) < MIN_EXAMPLES:
        return Verdict(None)
    train(reranker, examples)
    alone, reranked = (
        gains(metric, rank_targets(candidate, checked, rule))
        for candidate in (pipeline, replace(pipeline, reranker=reranker))
    )
    noise = margin(reranked - alone, checked.sessions)
    helps = reranked.mean() - alone.mean() > noise
    return Verdict(reranker if helps else None, float(alone.mean()), float(reranked.mean()), noise)


def training_examples(pipeline: Pipeline, reranker: Reranker, queries: Queries, rule: Filter) -> TrainingExamples:
    """The queries whose target made the shortlist."""
    queries = replace(queries, histories=pipeline.readable(queries.histories))
    queries = queries[(queries.histories.lengths > 0) & (queries.targets >= 0)]
    # Allocated once: small kept chunks between large freed ones would fragment the heap.
    features = torch.empty(len(queries), CANDIDATES, len(reranker.computed), dtype=torch.float16)
    is_listed, clicked = np.empty(features.shape[:2], dtype=bool), np.empty(len(queries), dtype=np.int64)
    count = 0
    for rows, filters in pipeline.chunks(queries.histories, rule):
        histories = queries.histories[rows]
        retrieval, head = pipeline.first_stage(histories, FROM_MODEL, filters)
        lists, table = reranker.describe(histories, head, retrieval)
        items = lists.padded(lists.items, -1)
        found, slots = np.nonzero(items == queries.targets[rows, None])
        new = slice(count, count := count + len(found))
        features[new] = torch.from_numpy(lists.padded(table.half().numpy(), 0)[found])
        is_listed[new], clicked[new] = items[found] >= 0, slots
    return TrainingExamples(features[:count], torch.from_numpy(is_listed[:count]), torch.from_numpy(clicked[:count]))
