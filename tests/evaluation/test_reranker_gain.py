from dataclasses import replace

import numpy as np
import torch

from rayrec.evaluation.lessons import Lesson
from rayrec.evaluation.ranks import rank_targets
from rayrec.evaluation.reranker_gain import try_reranker
from rayrec.pipeline import Pipeline
from rayrec.retrieval.filters import Filter
from rayrec.testing.logs import fitted, fold_of, sessions_of, walks
from tests.logs import small_recipe


def first_stage(name, clicks, items):
    fold = fold_of(sessions_of(clicks), items, held_out=0.5)
    return Pipeline(fitted(small_recipe(name), fold), fold.catalogue.popularity), fold


def test_the_reranker_is_kept_where_it_helps():
    verdict = try_reranker(*first_stage("popular", walks(), 40), Filter(), "mrr@20", seed=0)
    assert verdict.reranker is not None
    assert verdict.alone < 0.2 < 0.9 < verdict.reranked


def test_the_reranker_gains_nothing_on_random_items():
    for clicks in np.random.default_rng(1).integers(200, size=(3, 1200, 5)):
        verdict = try_reranker(*first_stage("fpmc", clicks, 200), Filter(), "mrr@20", seed=0)
        assert verdict.reranker is None
        assert abs(verdict.reranked - verdict.alone) < 0.01


def test_too_few_queries_leave_the_reranker_out():
    assert try_reranker(*first_stage("popular", walks(6), 40), Filter(), "mrr@20", seed=0).reranker is None


def test_a_few_noisy_examples_are_not_learned_by_heart():
    """Half of the steps follow a ring and the rest are random, so `item_knn` leaves nothing to gain."""
    rng = np.random.default_rng(0)
    steps = np.where(rng.random((3000, 3)) < 0.5, 1, rng.integers(100, size=(3000, 3)))
    pipeline, fold = first_stage("item_knn", (steps.cumsum(1) + rng.integers(100, size=(3000, 1))) % 100, 100)
    torch.manual_seed(0)
    lesson = Lesson.of(pipeline, replace(fold, held_out=fold.held_out[:200]))
    reranked = replace(pipeline, reranker=lesson.reranker(lesson.scorer(Filter())))
    before, after = (np.mean(1 / rank_targets(one, fold.held_out[200:], Filter())) for one in (pipeline, reranked))
    assert after > 0.9 * before
