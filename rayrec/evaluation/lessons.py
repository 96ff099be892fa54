"""What a reranker learns from: the shortlists of queries that its first stage has not seen."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from rayrec.data.queries import Queries
from rayrec.data.sessions import Histories
from rayrec.data.shards import Fold
from rayrec.pipeline import Pipeline
from rayrec.reranking.features import features_for
from rayrec.reranking.network import Reranker
from rayrec.reranking.scorer import Scorer
from rayrec.reranking.shortlists import FROM_MODEL
from rayrec.reranking.training import TrainingExamples, train
from rayrec.retrieval.filters import Filter

MIN_EXAMPLES = 50
MIN_RETURNING_SHARE = 0.02  # of the queries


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
        """The queries whose target made the shortlist."""
        histories = self.pipeline.readable(self.queries.histories)
        usable = np.flatnonzero((histories.lengths > 0) & (self.queries.targets >= 0))
        targets = self.queries.targets[usable, None]
        return examples_of(
            self.pipeline, self.counts, scorer, histories[usable], rule, lambda rows, items: items == targets[rows]
        )

    def scorer(self, rule: Filter, users: bool = False, earlier: "Lesson | None" = None) -> Scorer | None:
        """A trained network for the lists within sessions. None if there are too few examples."""
        scorer = Scorer(features_for(self.pipeline.model, users))
        examples = self.examples(rule, scorer)
        if earlier:
            examples = examples.joined(earlier.examples(rule, scorer))
        return scorer if train_if_enough(scorer, examples) else None

    def reranker(self, scorer: Scorer) -> Reranker:
        return self.counts.with_scorers(scorer, None, True, self.pipeline.model)

    def has_returning_users(self, queries: Queries) -> bool:
        """Whether enough of the queries' users have earlier sessions for those to be worth reading."""
        users, histories = self.counts.statistics.users, self.pipeline.readable(queries.histories)
        histories = histories[histories.lengths > 0]
        if users is None or not len(histories):
            return False
        starts, stops = users.visits.before(histories.users, histories.events.times[histories.starts]).T
        return bool(np.mean(stops > starts) >= MIN_RETURNING_SHARE)


def train_if_enough(scorer: Scorer, examples: TrainingExamples) -> bool:
    """Whether there were enough examples to train on."""
    if len(examples.clicked) < MIN_EXAMPLES:
        return False
    train(scorer, examples)
    return True


def examples_of(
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
