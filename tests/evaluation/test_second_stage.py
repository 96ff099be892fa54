import numpy as np
import torch

from rayrec.evaluation.reranker_gain import try_reranker
from rayrec.pipeline import Filter, Pipeline
from rayrec.reranking.network import Reranker
from tests.logs import fitted, fold_of, scores_of, sessions_of, small_recipe, walks


def first_stage(name, clicks, items):
    fold = fold_of(sessions_of(clicks), items, held_out=0.5)
    return Pipeline(fitted(small_recipe(name), fold), fold.catalogue.popularity), fold


def test_features_never_depend_on_the_target_or_later_events():
    pipeline, fold = first_stage("fpmc", walks(), 40)
    reranker = Reranker()
    reranker.observe(fold.train, pipeline.model)

    def described(clicks, target):
        histories = sessions_of(clicks).before(np.array([target]))
        return reranker.describe(histories, scores_of(pipeline, histories))

    one, other = [[1, 2, 3, 4, 5], [6, 7]], [[1, 2, 3, 30, 1], [3, 30]]
    torch.testing.assert_close(described(one, 3), described(other, 3), rtol=0, atol=0)
    assert not torch.equal(described(one, 4)[1], described(other, 4)[1])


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
