import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.utils import to_dense_adj

from rayrec.models import item_encoder
from rayrec.models.graph import SessionGraph
from rayrec.models.layers import Dropout
from tests.logs import batch_of


@given(st.lists(st.lists(st.integers(0, 5), min_size=1, max_size=8), min_size=1, max_size=4))
def test_the_dense_graph_is_pygs(clicks):
    graph = SessionGraph.of(batch_of(clicks))
    for row, session in enumerate(clicks):
        edges = torch.tensor(sorted(set(itertools.pairwise(session))), dtype=torch.long).view(-1, 2).T
        expected = to_dense_adj(edges, max_num_nodes=6)[0]
        item_of_column = torch.eye(6)[batch_of(clicks).items[row]]
        assert torch.equal((graph.outgoing[row] @ item_of_column)[: len(session)], expected[session])
        assert torch.equal((graph.incoming[row] @ item_of_column)[: len(session)], expected.T[session])
        assert graph.nodes[row].sum() == len(set(session))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_dropout_drops_its_share_and_keeps_the_mean(dtype):
    torch.manual_seed(0)
    dropped = Dropout(0.3)(torch.ones(1001, 101, dtype=dtype)).float()
    assert (dropped == 0).float().mean() == pytest.approx(0.3, abs=0.01)
    assert dropped.mean() == pytest.approx(1, abs=0.02)


def test_a_table_too_large_to_copy_gives_the_same_scores(monkeypatch):
    items, queries, bias = item_encoder.ItemEncoder(50, 8, 0.3, unit_length=True), torch.randn(3, 8), torch.randn(50)
    copied = items.product()
    monkeypatch.setattr(item_encoder, "MAX_PACKED_BYTES", 0)
    assert copied.scales is None and items.product().scales is not None
    torch.testing.assert_close(items.product()(queries, bias), copied(queries, bias))
