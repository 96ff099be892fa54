import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from rayrec.retrieval.selection import ranks_of, top_k


@st.composite
def rows(draw):
    """Scores with many ties and some excluded items."""
    rng = np.random.default_rng(draw(st.integers(0, 1000)))
    size, levels = draw(st.sampled_from([1, 7, 300, 5000])), draw(st.sampled_from([1, 5, 10**6]))
    scores = rng.integers(-levels, levels, (3, size)).astype(np.float32)
    scores[rng.random(scores.shape) < draw(st.sampled_from([0, 0.5, 0.999]))] = -np.inf
    return scores


@given(rows(), st.integers(1, 400))
def test_top_k_is_a_stable_sort_of_the_allowed_items(scores, k):
    for row, best in zip(scores, top_k(scores, k), strict=True):
        expected = [item for item in np.argsort(-row, kind="stable") if row[item] > -np.inf][:k]
        assert best.tolist() == expected + [-1] * (k - len(expected))


@given(rows())
def test_ties_count_against_the_target(scores):
    expected = [(row >= row[0]).sum() if row[0] > -np.inf else np.inf for row in scores]
    assert ranks_of(scores, np.zeros(3, dtype=np.int32)).tolist() == expected


def test_a_score_that_is_not_a_number_never_helps():
    scores = np.array([[np.nan, 1, 2], [5, np.nan, np.nan]], dtype=np.float32)
    assert ranks_of(scores, np.zeros(2, dtype=np.int32)).tolist() == [np.inf, 3]
