"""GC-SAN (Xu et al., 2019): self-attention over a gated graph network's states."""

from pydantic import PositiveInt
from torch import Tensor, nn

from rayrec.config.base import Share
from rayrec.data.batch import Batch
from rayrec.data.catalogue import Shape
from rayrec.models.base import AttentionConfig, Network
from rayrec.models.graph import GatedGraph, SessionGraph
from rayrec.models.layers import FeedForward, InterestAttention, SelfAttention, gather


class GCSANConfig(AttentionConfig):
    omega: Share = 0.6
    """Weight of the attention's output against the last click."""
    interest_attention: bool = False
    """On is GC-IAN: SR-IAN's attention in place of self-attention."""
    interest_k: PositiveInt = 10
    """GC-IAN's interests."""


class GCSAN(Network):
    Config = GCSANConfig
    config: GCSANConfig

    def __init__(self, config: GCSANConfig, shape: Shape) -> None:
        super().__init__(config, shape)
        dim, heads, layers = config.dim, config.heads, range(config.layers)
        self.gnn = GatedGraph(dim)
        self.attentions = nn.ModuleList(
            InterestAttention(dim, heads, config.interest_k) if config.interest_attention else SelfAttention(dim, heads)
            for _ in layers
        )
        self.feed_forwards = nn.ModuleList(FeedForward(dim, config.dropout) for _ in layers)

    def encode(self, batch: Batch) -> Tensor:
        states = clicks = self.gnn(self.embed(batch), SessionGraph.of(batch))
        for attention, feed_forward in zip(self.attentions, self.feed_forwards, strict=True):
            states = feed_forward(attention(states, batch.mask[:, None]))
        omega = self.config.omega
        return (omega * gather(states, batch.last) + (1 - omega) * gather(clicks, batch.last))[:, 0]
