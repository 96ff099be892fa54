import numpy as np
import pytest

from rayrec.artifacts.bundle import Bundle, Training
from rayrec.evaluation.reranker_gain import try_reranker
from rayrec.retrieval.filters import Filter
from rayrec.testing.logs import fitted, fold_of, sessions_of, walks
from rayrec.tune.earlier_fold import earlier_lesson
from tests.logs import small_recipe


def bundle_of(name, fold):
    recipe = small_recipe(name)
    return Bundle(recipe, fold.catalogue, fitted(recipe, fold), training=Training(epochs=1))


@pytest.mark.parametrize("leave_one_out", [False, True])
def test_neither_the_model_nor_the_counts_have_seen_the_earlier_queries(leave_one_out):
    """Both would have learned the random sessions by heart, and the reranker would come to trust them blindly."""
    fold = fold_of(sessions_of(np.random.default_rng(0).integers(2000, size=(3000, 4))), 2000)
    lesson = earlier_lesson(bundle_of("item_knn", fold), fold, leave_one_out)
    assert len(lesson.queries) == pytest.approx(len(fold.train) * (1 if leave_one_out else 0.9), rel=0.01)
    assert len(lesson.examples(Filter(), lesson.counts).clicked) < 0.1 * len(lesson.queries)


def test_a_reranker_learns_from_the_earlier_fold_what_validation_is_too_small_for():
    """With few validation targets among `popular`'s candidates, there is otherwise nothing to train on."""
    noise = np.random.default_rng(0).integers(3000, size=(60, 2))
    fold = fold_of(sessions_of([*walks(3000, 3000), *walks(12, 3000, seed=1), *noise]), 3000, held_out=72 / 3072)
    bundle = bundle_of("popular", fold)
    without, with_earlier = (
        try_reranker(bundle.pipeline, fold, Filter(), "mrr@20", 0, earlier)
        for earlier in (None, earlier_lesson(bundle, fold, leave_one_out=False))
    )
    assert without.reranked is None
    assert with_earlier.alone < 0.05 < 0.2 < with_earlier.reranked


def test_sessions_with_one_target_each_leave_no_earlier_fold_by_leave_one_out():
    fold = fold_of(sessions_of([walk[:2] for walk in walks()]))
    assert earlier_lesson(bundle_of("gru4rec", fold), fold, leave_one_out=True) is None
