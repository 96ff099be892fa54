"""Session graphs as dense matrices, which beat edge lists on graphs this small. Tests compare them with PyG.

Rows and columns are click positions. Every click of an item has that item's row, so states stay in click order, and
only its first click has a column, so a neighbour counts once.
"""

from functools import cached_property
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rayrec.data.batch import Batch
from rayrec.models.layers import CachingModule, SoftAttention, gather
from rayrec.models.products import linear


class SessionGraph(NamedTuple):
    incoming: Tensor  # [B, L, L]: 1 where the column's item was clicked right before the row's
    outgoing: Tensor  # [B, L, L]: 1 where it was clicked right after
    nodes: Tensor  # [B, L]: true at the first click of each item
    filled: Tensor | None  # the batch's

    @classmethod
    def of(cls, batch: Batch) -> "SessionGraph":
        same = batch.items[:, :, None] == batch.items[:, None, :]
        nodes = ~same.tril(-1).any(-1)  # padding repeats the last item, so it is never a node
        clicks = same.float()
        edges = (clicks[:, :, :-1] @ (clicks * batch.mask[..., None])[:, 1:]).clamp(max=1)
        return cls(edges.mT * nodes[:, None], edges * nodes[:, None], nodes, batch.filled)


class GatedGraph(CachingModule):
    """One step of SR-GNN's cell: the mean messages from both directions are the input of a GRU."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.messages = nn.Linear(dim, 2 * dim)
        self.cell = nn.GRUCell(2 * dim, dim)

    def forward(self, states: Tensor, graph: SessionGraph) -> Tensor:
        # The messages are linear, so they can be taken after the mean. A column of ones carries their bias.
        edges = torch.stack([graph.incoming, graph.outgoing], dim=2).flatten(1, 2)  # [B, 2L, L]
        means = (edges / edges.sum(-1, keepdim=True).clamp(min=1)) @ F.pad(states, (0, 1), value=1)
        means, own = means.view(-1, 2 * means.shape[-1]), states.flatten(0, 1).to(means.dtype)
        if graph.filled is None:
            return self._update(means, own).view(states.shape)
        updated = self._update(means.index_select(0, graph.filled), own.index_select(0, graph.filled))
        return torch.zeros_like(own).index_add_(0, graph.filled, updated).view(states.shape)

    def _update(self, means: Tensor, states: Tensor) -> Tensor:
        """The GRU's new states, from each node's state [N, d] and its two mean neighbours [N, 2(d + 1)]."""
        cell, dim = self.cell, states.shape[1]
        from_inputs = linear(means, self._input_weight() if self.training else self._fixed_input_weight, cell.bias_ih)
        input_gates, input_new = from_inputs.split(2 * dim, dim=1)
        state_gates, state_new = linear(states, cell.weight_hh, cell.bias_hh).split(2 * dim, dim=1)
        reset, keep = (input_gates + state_gates).sigmoid_().chunk(2, dim=1)
        return torch.lerp(torch.addcmul(input_new, reset, state_new).tanh_(), states, keep)

    def _input_weight(self) -> Tensor:
        """The message layer and the GRU's input layer, multiplied out: [3d, 2(d + 1)]."""
        dim = self.messages.in_features
        messages = torch.cat([self.messages.weight, self.messages.bias[:, None]], dim=1).view(2, dim, -1)
        return torch.einsum("osd,sdi->osi", self.cell.weight_ih.view(-1, 2, dim), messages).flatten(1)

    @cached_property
    def _fixed_input_weight(self) -> Tensor:
        with torch.no_grad():
            return self._input_weight()


class GraphReadout(nn.Module):
    """s = W [last ; Σ βᵢ vᵢ], summed over the graph's nodes."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.attention = SoftAttention(dim, dim)
        self.output = nn.Linear(2 * dim, dim, bias=False)

    def forward(self, states: Tensor, graph: SessionGraph, batch: Batch) -> Tensor:
        last = gather(states, batch.last)
        return self.output(torch.cat([last, self.attention(last, states, graph.nodes[:, None])], dim=-1))[:, 0]
