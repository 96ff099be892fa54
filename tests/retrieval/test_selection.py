import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from rayrec.evaluation.ranks import ranks_in
from rayrec.retrieval.candidates import Candidates
from rayrec.retrieval.selection import _top_k_on_device, top_k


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
    for row, best in zip(scores, top_k(torch.tensor(scores), k)[0], strict=True):
        expected = [item for item in np.argsort(-row, kind="stable") if row[item] > -np.inf][:k]
        assert best.tolist() == expected + [-1] * (k - len(expected))


@given(rows(), st.integers(1, 400))
def test_a_gpus_top_k_has_the_same_scores_and_filling(scores, k):
    (columns, values), (expected_columns, expected) = (
        one(torch.tensor(scores), k) for one in (_top_k_on_device, top_k)
    )
    assert torch.equal(values, expected)
    assert torch.equal(columns < 0, expected_columns < 0)
    assert torch.equal(torch.tensor(scores).gather(1, columns.clamp(min=0))[columns >= 0], values[columns >= 0])


def ranks_of_first_item(scores):
    best = Candidates(*(part.numpy() for part in top_k(torch.tensor(scores, dtype=torch.float32), 21)))
    return ranks_in(best, np.zeros(len(scores), dtype=np.int32)).tolist()


@given(rows())
def test_ties_count_against_the_target(scores):
    expected = [(row >= row[0]).sum() if row[0] > -np.inf else np.inf for row in scores]
    assert ranks_of_first_item(scores) == [rank if rank <= 20 else np.inf for rank in expected]


def test_a_target_whose_score_is_not_a_number_is_a_miss():
    assert ranks_of_first_item([[np.nan, 1, 2], [np.nan] * 3]) == [np.inf, np.inf]
