"""SR-IAN: interest attention over a session graph."""

from pydantic import PositiveInt
from torch import Tensor, nn

from rayrec.config.base import Share
from rayrec.data.batch import Batch
from rayrec.data.catalogue import Shape
from rayrec.models.base import AttentionConfig, Network
from rayrec.models.graph import GatedGraph, SessionGraph
from rayrec.models.layers import FeedForward, InterestAttention, gather, masked_softmax, small_embedding


class SRIANConfig(AttentionConfig):
    interest_k: PositiveInt = 10
    """Interests that a session is pooled into."""
    omega: Share = 0.6
    """Weight of the whole session against its last click."""
    positions: bool = True
    """Add position embeddings, counted from the last click."""
    attention_residual: bool = True
    """Add a residual around the attention."""


class SRIAN(Network):
    Config = SRIANConfig
    config: SRIANConfig

    def __init__(self, config: SRIANConfig, shape: Shape) -> None:
        super().__init__(config, shape)
        dim, layers = config.dim, range(config.layers)
        self.gnn = GatedGraph(dim)
        self.ages = small_embedding(config.max_length, dim) if config.positions else None
        self.attentions = nn.ModuleList(InterestAttention(dim, config.heads, config.interest_k) for _ in layers)
        self.feed_forwards = nn.ModuleList(FeedForward(dim, config.dropout) for _ in layers)
        self.importance = nn.Linear(dim, 1, bias=False)

    def encode(self, batch: Batch) -> Tensor:
        clicks = self.gnn(self.embed(batch), SessionGraph.of(batch))  # H, [B, L, d]
        states = clicks if self.ages is None else clicks + self.ages(batch.ages).to(clicks.dtype)
        for attention, feed_forward in zip(self.attentions, self.feed_forwards, strict=True):
            attended = attention(states, batch.mask[:, None])  # F
            states = feed_forward(attended + states if self.config.attention_residual else attended)  # E'
        alpha = masked_softmax(self.importance(states).mT, batch.mask[:, None])  # [B, 1, L]
        omega = self.config.omega
        return (omega * alpha @ clicks + (1 - omega) * gather(clicks, batch.last))[:, 0]
