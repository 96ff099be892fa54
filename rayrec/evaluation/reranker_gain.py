"""Training the second stage on validation queries, and deciding which of its parts have earned their place."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from rayrec.data.queries import Queries
from rayrec.data.sessions import Histories
from rayrec.data.shards import Fold
from rayrec.data.visits import NextVisits
from rayrec.evaluation.comparison import Score
from rayrec.evaluation.first_items import count_hits, first_lists
from rayrec.evaluation.metrics import gains, margin
from rayrec.evaluation.ranks import rank_targets
from rayrec.pipeline import Pipeline
from rayrec.reranking.features import features_for
from rayrec.reranking.network import Reranker
from rayrec.reranking.scorer import Scorer
from rayrec.reranking.shortlists import FROM_MODEL
from rayrec.reranking.training import TrainingExamples, train
from rayrec.retrieval.filters import Filter

CHECKED_SHARE = 0.2
MIN_EXAMPLES, MAX_LEARNED_VISITS = 50, 6000
MIN_RETURNING_SHARE = 0.02  # of the queries, for users' earlier sessions to be worth a try


@dataclass(frozen=True)
class Verdict:
    """The metric on validation sessions that the reranker did not learn from."""

    reranker: Reranker | None
    alone: float | None = None
    reranked: float | None = None
    margin: float | None = None

    def as_json(self) -> dict[str, Any]:
        reranker = self.reranker
        return {
            "kept": bool(reranker and reranker.reorders),
            "alone": self.alone,
            "reranked": self.reranked,
            "margin": self.margin,
            "user_history": bool(reranker and reranker.reads_users),
            "first_items": bool(reranker and reranker.first),
        }


@dataclass(frozen=True)
class Lesson:
    """Queries for a reranker to learn from, with a first stage and counts that have not seen them."""

    pipeline: Pipeline
    counts: Reranker
    queries: Queries

    @classmethod
    def of(cls, pipeline: Pipeline, fold: Fold) -> "Lesson":
        """`pipeline` must have been fitted on `fold.train` alone."""
        model, queries = pipeline.model, fold.held_out
        counts = Reranker(features_for(model, users=model.shape.users > 0))
        counts.observe(fold.train, model)
        return cls(pipeline, counts, queries.naming_their_type(np.arange(len(queries)) % 2 == 0))

    def examples(self, rule: Filter, scorer: Scorer) -> TrainingExamples:
        return training_examples(self.pipeline, self.counts, self.queries, rule, scorer)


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

    def trained(users: bool) -> Scorer | None:
        scorer = Scorer(features_for(model, users))
        examples = lesson.examples(rule, scorer)
        if earlier:
            examples = examples.joined(earlier.examples(rule, scorer))
        return scorer if train_if_enough(scorer, examples) else None

    if (within := trained(users=False)) is None:
        return Verdict(None)
    alone, reranked = score(None), score(counts.with_scorers(within, None, True, model))
    if _returning_share(counts, pipeline.readable(queries.histories)) >= MIN_RETURNING_SHARE and (
        personal := trained(users=True)
    ):
        with_users = score(counts.with_scorers(personal, None, True, model))
        if reranked.trails(with_users) and alone.trails(with_users):
            within, reranked = personal, with_users
    first = _first_scorer(pipeline, counts, queries.next_visits, rule, seed) if queries.next_visits else None
    reorders, noise = alone.trails(reranked), margin(reranked.gains - alone.gains, checked.sessions)
    reranker = counts.with_scorers(within, first, reorders, model) if reorders or first else None
    return Verdict(reranker, alone.mean, reranked.mean, noise)


def training_examples(
    pipeline: Pipeline, reranker: Reranker, queries: Queries, rule: Filter, scorer: Scorer | None = None
) -> TrainingExamples:
    """The queries whose target made the shortlist."""
    histories = pipeline.readable(queries.histories)
    usable = np.flatnonzero((histories.lengths > 0) & (queries.targets >= 0))
    targets = queries.targets[usable, None]
    return _examples(
        pipeline, reranker, scorer or reranker, histories[usable], rule, lambda rows, items: items == targets[rows]
    )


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
    if not train_if_enough(scorer, _examples(pipeline, counts, scorer, histories, rule, learned.hits, first=True)):
        return None
    trending, personal = (
        Score(count_hits(checked, first_lists(replace(pipeline, reranker=one), checked, rule)), checked.histories.users)
        for one in (None, counts.with_scorers(counts, scorer, False, pipeline.model))
    )
    return scorer if trending.trails(personal) else None


def _drawn(groups: np.ndarray, seed: int) -> np.ndarray:
    return (np.random.default_rng(seed).random(groups.max(initial=0) + 1) < CHECKED_SHARE)[groups]


def _returning_share(counts: Reranker, histories: Histories) -> float:
    if counts.statistics.users is None or not histories.lengths.any():
        return 0
    histories = histories[histories.lengths > 0]
    starts, stops = counts.statistics.users.visits.before(histories.users, histories.events.times[histories.starts]).T
    return float(np.mean(stops > starts))


def train_if_enough(scorer: Scorer, examples: TrainingExamples) -> bool:
    """Whether there were enough examples to train on."""
    if len(examples.clicked) < MIN_EXAMPLES:
        return False
    train(scorer, examples)
    return True


def _examples(
    pipeline: Pipeline,
    reranker: Reranker,
    scorer: Scorer,
    histories: Histories,
    rule: Filter,
    are_targets: Callable[[np.ndarray, np.ndarray], np.ndarray],
    first: bool = False,
) -> TrainingExamples:
    """`are_targets` marks those of some rows' candidates [rows, C] that came next."""
    examples, count = TrainingExamples(*[torch.empty(0)] * 3), 0
    for rows, filters in pipeline.chunks(histories, rule):
        retrieval, head = pipeline.first_stage(histories[rows], FROM_MODEL, filters)
        lists, table = reranker.describe(histories[rows], head, retrieval, scorer, first)
        items = lists.padded(lists.items, -1)
        clicked = are_targets(rows, items)
        chunk = [
            torch.from_numpy(part[clicked.any(1)])
            for part in (lists.padded(table.half().numpy(), 0), items >= 0, clicked)
        ]
        if not len(examples.clicked):  # allocated once: small kept chunks between large freed ones fragment the heap
            examples = TrainingExamples(*(part.new_empty(len(histories), *part.shape[1:]) for part in chunk))
        for whole, part in zip(examples, chunk, strict=True):
            whole[count : count + len(part)] = part
        count += len(chunk[0])
    return TrainingExamples(*(whole[:count] for whole in examples))
