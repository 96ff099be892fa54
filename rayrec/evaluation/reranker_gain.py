"""Training the second stage on validation queries, and deciding which of its parts have earned their place."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from rayrec.data.shards import Fold
from rayrec.data.visits import NextVisits
from rayrec.evaluation.comparison import Score
from rayrec.evaluation.first_items import count_hits, first_lists
from rayrec.evaluation.lessons import MIN_EXAMPLES, Lesson, examples_of, train_if_enough
from rayrec.evaluation.metrics import gains, margin
from rayrec.evaluation.ranks import rank_targets
from rayrec.pipeline import Pipeline
from rayrec.reranking.network import Reranker
from rayrec.reranking.scorer import Scorer
from rayrec.retrieval.filters import Filter

CHECKED_SHARE = 0.2
MAX_LEARNED_VISITS = 6000


@dataclass(frozen=True)
class Verdict:
    """The metric on validation sessions that the reranker did not learn from."""

    reranker: Reranker | None
    alone: float | None = None
    reranked: float | None = None
    margin: float | None = None

    @property
    def reorders(self) -> bool:
        return self.reranker is not None and self.reranker.reorders

    def as_json(self) -> dict[str, Any]:
        reranker = self.reranker
        return {
            "kept": self.reorders,
            "alone": self.alone,
            "reranked": self.reranked,
            "margin": self.margin,
            "user_history": bool(reranker and reranker.reads_users),
            "first_items": bool(reranker and reranker.first),
        }


def try_reranker(
    pipeline: Pipeline, fold: Fold, rule: Filter, metric: str, seed: int, earlier: Lesson | None = None
) -> Verdict:
    """`pipeline` must have been fitted on `fold.train` alone. Each part is kept if its gain is beyond chance."""
    torch.manual_seed(seed)
    queries, model = fold.held_out, pipeline.model
    is_checked = _drawn(queries.sessions, seed)
    learned, checked = queries[~is_checked], queries[is_checked]
    if len(learned) < MIN_EXAMPLES or len(np.unique(checked.sessions)) < 2:
        return Verdict(None)
    lesson = Lesson.of(pipeline, replace(fold, held_out=learned))
    counts = lesson.counts

    def score(reranker: Reranker | None) -> Score:
        return Score(gains(metric, rank_targets(replace(pipeline, reranker=reranker), checked, rule)), checked.sessions)

    if (within := lesson.scorer(rule, earlier=earlier)) is None:
        return Verdict(None)
    alone, reranked = score(None), score(lesson.reranker(within))
    if lesson.has_returning_users(queries) and (personal := lesson.scorer(rule, users=True, earlier=earlier)):
        with_users = score(lesson.reranker(personal))
        if reranked.trails(with_users) and alone.trails(with_users):
            within, reranked = personal, with_users
    first = _first_scorer(pipeline, counts, queries.next_visits, rule, seed) if queries.next_visits else None
    reorders, noise = alone.trails(reranked), margin(reranked.gains - alone.gains, checked.sessions)
    reranker = counts.with_scorers(within, first, reorders, model) if reorders or first else None
    return Verdict(reranker, alone.mean, reranked.mean, noise)


def unchecked_reranker(pipeline: Pipeline, fold: Fold, rule: Filter, earlier: Lesson | None) -> Reranker | None:
    """One that learns from all of validation, and so has nothing left to be checked on."""
    lesson = Lesson.of(pipeline, fold)
    scorer = lesson.scorer(rule, earlier=earlier)
    return None if scorer is None else lesson.reranker(scorer)


def _first_scorer(pipeline: Pipeline, counts: Reranker, visits: NextVisits, rule: Filter, seed: int) -> Scorer | None:
    """A network for known users' lists from no clicks, if it beats what is trending."""
    is_checked = _drawn(visits.histories.users, seed)
    is_known = counts.earlier_events(visits.histories).lengths > 0
    is_learned = ~is_checked & is_known
    is_learned &= np.random.default_rng(seed).random(len(visits)) * is_learned.sum() < MAX_LEARNED_VISITS
    learned, checked = visits.among(is_learned), visits.among(is_checked)
    if len(learned) < MIN_EXAMPLES or len(np.unique(checked.histories.users)) < 2:
        return None
    scorer, histories = Scorer(counts.features), counts.earlier_events(learned.histories)
    if not train_if_enough(scorer, examples_of(pipeline, counts, scorer, histories, rule, learned.hits, first=True)):
        return None
    trending, personal = (
        Score(count_hits(checked, first_lists(replace(pipeline, reranker=one), checked, rule)), checked.histories.users)
        for one in (None, counts.with_scorers(counts, scorer, False, pipeline.model))
    )
    return scorer if trending.trails(personal) else None


def _drawn(groups: np.ndarray, seed: int) -> np.ndarray:
    return (np.random.default_rng(seed).random(groups.max(initial=0) + 1) < CHECKED_SHARE)[groups]
