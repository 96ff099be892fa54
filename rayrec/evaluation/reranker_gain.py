"""Teaching the reranker on validation queries, and deciding whether it has earned its place."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rayrec.data.queries import Queries
from rayrec.data.shards import Fold
from rayrec.evaluation.metrics import gains, margin
from rayrec.evaluation.results import rank_targets
from rayrec.pipeline import Filter, Pipeline
from rayrec.reranking.features import CANDIDATES, FEATURES
from rayrec.reranking.network import Reranker

JUDGED_SHARE = 0.2
MIN_LESSONS = 50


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
    is_judged = (np.random.default_rng(seed).random(fold.held_out.sessions.max() + 1) < JUDGED_SHARE)[
        fold.held_out.sessions
    ]
    taught, judged = fold.held_out[~is_judged], fold.held_out[is_judged]
    if len(taught) < MIN_LESSONS or len(np.unique(judged.sessions)) < 2:
        return Verdict(None)
    reranker = Reranker()
    reranker.observe(fold.train, pipeline.model)
    table, listed, answers = lessons(pipeline, reranker, taught, rule)
    if len(answers) < MIN_LESSONS:
        return Verdict(None)
    reranker.learn(table, listed, answers)
    alone, reranked = (
        gains(metric, rank_targets(candidate, judged, rule))
        for candidate in (pipeline, replace(pipeline, reranker=reranker))
    )
    noise = margin(reranked - alone, judged.sessions)
    helps = reranked.mean() - alone.mean() > noise
    return Verdict(reranker if helps else None, float(alone.mean()), float(reranked.mean()), noise)


def lessons(pipeline: Pipeline, reranker: Reranker, queries: Queries, rule: Filter) -> tuple[Tensor, Tensor, Tensor]:
    """Features, real candidates and the clicked one, for the queries whose target made the shortlist."""
    queries = queries[(queries.histories.lengths > 0) & (queries.targets >= 0)]
    # Allocated once: small kept chunks between large freed ones would fragment the heap.
    table = torch.empty(len(queries), CANDIDATES, FEATURES, dtype=torch.float16)
    listed, answers = np.empty(table.shape[:2], dtype=bool), np.empty(len(queries), dtype=np.int64)
    count = 0
    for rows, scores in pipeline.scores(queries.histories, rule):
        shortlists, features = reranker.describe(queries.histories[rows], scores)
        found, slots = np.nonzero(shortlists == queries.targets[rows, None])
        new = slice(count, count := count + len(found))
        table[new], listed[new], answers[new] = features[found], shortlists[found] >= 0, slots
    return table[:count], torch.from_numpy(listed[:count]), torch.from_numpy(answers[:count])
