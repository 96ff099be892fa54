"""CLGNN: graph attention with self-contrastive learning."""

from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor, nn

from rayrec.data.batch import Batch
from rayrec.data.catalogue import Shape
from rayrec.models.base import Network, NetworkConfig
from rayrec.models.graph import GraphReadout, SessionGraph
from rayrec.models.layers import masked_softmax, small_embedding
from rayrec.models.softmax import ChunkedSoftmax
from rayrec.models.tables import unit

LOG_VARIANCE_BOUND = 4.0
ANCHORS = 512  # the contrastive mean runs over a sample of a step's items; all pairs would double the step's cost


class CLGNNConfig(NetworkConfig):
    contrastive: Literal["fixed", "learned", "none"] = "fixed"
    """Weight the contrastive loss by `delta` or by its learned uncertainty, or leave it out."""
    delta: NonNegativeFloat = 0.5
    """The fixed weight."""
    temperature: PositiveFloat = 0.1
    """Temperature of the contrastive loss."""
    residual: bool = True
    """Add each item's own vector to the graph layer's output."""
    positions: bool = True
    """Add position embeddings, counted from the last click."""


class CLGNN(Network):
    Config = CLGNNConfig
    config: CLGNNConfig

    def __init__(self, config: CLGNNConfig, shape: Shape) -> None:
        super().__init__(config, shape)
        self.edge_weights = nn.Parameter(torch.randn(config.dim) * 0.1)  # q₁
        self.update = nn.Linear(2 * config.dim, config.dim, bias=False)  # W₁
        self.ages = small_embedding(config.max_length, config.dim) if config.positions else None
        self.readout = GraphReadout(config.dim)
        self.uncertainty = nn.Parameter(torch.zeros(())) if config.contrastive == "learned" else None

    def encode(self, batch: Batch) -> Tensor:
        graph, nodes = SessionGraph.of(batch), self.embed(batch)  # [B, L, d]
        logits = F.leaky_relu((nodes * self.edge_weights) @ nodes.mT)  # [B, L, L]
        attention = masked_softmax(logits, graph.incoming > 0) + masked_softmax(logits, graph.outgoing > 0)
        states = F.leaky_relu(self.update(torch.cat([nodes, attention @ nodes], dim=-1)))
        if self.config.residual:
            states = states + nodes
        if self.ages is not None:
            states = states + self.ages(batch.ages)
        return self.readout(states, graph, batch)

    def extra_loss(self, items: Tensor) -> Tensor | float:
        if self.config.contrastive == "none":
            return 0.0
        # Each distinct item is its own positive, at cos(xᵢ, xᵢ) = 1, and all the others are its negatives.
        items = items.sort().values
        is_repeat = F.pad(items[1:] == items[:-1], (1, 0))
        vectors = self.items(items) if self.config.cosine else unit(self.items(items))
        own = (torch.rand(len(items), device=items.device) - is_repeat.float()).topk(min(ANCHORS, len(items))).indices
        weights, bias = (~is_repeat[own]).float(), vectors.new_zeros(len(items)).masked_fill_(is_repeat, -torch.inf)
        sharpness = vectors.new_full((len(own),), 1 / self.config.temperature)
        anchors = vectors.index_select(0, own) * sharpness[:, None]
        loss = ChunkedSoftmax.apply(anchors, sharpness, vectors, bias, own, weights) / weights.sum()
        if self.uncertainty is None:
            return self.config.delta * loss
        log_variance = LOG_VARIANCE_BOUND * torch.tanh(self.uncertainty)
        return torch.exp(-log_variance) * loss + log_variance
