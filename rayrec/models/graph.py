"""Session graphs as dense matrices, which beat edge lists on graphs this small. Tests compare them with PyG.

Rows and columns are click positions. Every click of an item has that item's row, so states stay in click order, and
only its first click has a column, so a neighbour counts once.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from rayrec.data.batch import Batch
from rayrec.models.layers import SoftAttention, gather


class SessionGraph(NamedTuple):
    incoming: Tensor  # [B, L, L]: 1 where the column's item was clicked right before the row's
    outgoing: Tensor  # [B, L, L]: 1 where it was clicked right after
    nodes: Tensor  # [B, L]: true at the first click of each item

    @classmethod
    def of(cls, batch: Batch) -> "SessionGraph":
        same = batch.items[:, :, None] == batch.items[:, None, :]
        nodes = ~same.tril(-1).any(-1)  # padding repeats the last item, so it is never a node
        clicks = same.float()
        edges = (clicks[:, :, :-1] @ (clicks * batch.mask[..., None])[:, 1:]).clamp(max=1)
        return cls(edges.mT * nodes[:, None], edges * nodes[:, None], nodes)


class GatedGraph(nn.Module):
    """One step of SR-GNN's cell: the mean messages from both directions are the input of a GRU."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.messages = nn.Linear(dim, 2 * dim)
        self.cell = nn.GRUCell(2 * dim, dim)

    def forward(self, states: Tensor, graph: SessionGraph) -> Tensor:
        directions = zip((graph.incoming, graph.outgoing), self.messages(states).chunk(2, dim=-1), strict=True)
        means = [(edges / edges.sum(-1, keepdim=True).clamp(min=1)) @ messages for edges, messages in directions]
        inputs = torch.cat(means, dim=-1)
        return self.cell(inputs.flatten(0, 1), states.flatten(0, 1).to(inputs.dtype)).view(states.shape)


class GraphReadout(nn.Module):
    """s = W [last ; Σ βᵢ vᵢ], summed over the graph's nodes."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.attention = SoftAttention(dim, dim)
        self.output = nn.Linear(2 * dim, dim, bias=False)

    def forward(self, states: Tensor, graph: SessionGraph, batch: Batch) -> Tensor:
        last = gather(states, batch.last)
        return self.output(torch.cat([last, self.attention(last, states, graph.nodes[:, None])], dim=-1))[:, 0]
