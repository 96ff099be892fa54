import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from rayrec.data.catalogue import Shape
from rayrec.models.counts import AFTER, BEFORE, NEXT, REACH, Neighbours
from rayrec.reranking.network import Reranker
from rayrec.testing.logs import sessions_of
from tests.logs import small_recipe


@given(st.lists(st.lists(st.integers(0, 5), min_size=1, max_size=12), min_size=1, max_size=6))
def test_neighbour_rates_match_a_plain_count(clicks):
    expected = np.zeros((6, 6, 3))
    for session in clicks:
        for here, item in enumerate(session):
            for there, other in enumerate(session):
                if 0 < abs(there - here) <= REACH:
                    expected[item, other, NEXT] += there == here + 1
                    expected[item, other, AFTER if there > here else BEFORE] += 1 / abs(there - here)
    expected /= 1 + np.bincount(np.concatenate(clicks), minlength=6)[:, None, None]
    table, found = Neighbours.of(sessions_of(clicks), 6, per_item=6), np.zeros((6, 6, 3))
    found[np.repeat(np.arange(6), np.diff(table.starts)), table.items] = table.rates[:, :3]
    np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_one_long_session_takes_memory_in_line_with_the_catalogue():
    def size(events):
        reranker, model = Reranker(), small_recipe("fpmc").build(Shape(events))
        reranker.observe(sessions_of([np.random.default_rng(0).permutation(events)]), model)
        return sum(buffer.nbytes for buffer in reranker.buffers())

    assert size(100_000) < 10.1 * size(10_000)
