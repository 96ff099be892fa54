import numpy as np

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
    clicks = np.random.default_rng(0).integers(200, size=(3000, 5))
    verdict = try_reranker(*first_stage("fpmc", clicks, 200), Filter(), "mrr@20", seed=0)
    assert verdict.reranker is None
    assert abs(verdict.reranked - verdict.alone) < 0.01


def test_too_few_queries_leave_the_reranker_out():
    assert try_reranker(*first_stage("popular", walks(6), 40), Filter(), "mrr@20", seed=0).reranker is None
