"""LightSANs (Fan et al., 2021): attention over pooled interests, with positions attended to separately."""

from pydantic import PositiveInt
from torch import Tensor, nn

from rayrec.data.batch import Batch
from rayrec.data.catalogue import Shape
from rayrec.models.base import AttentionConfig, Network
from rayrec.models.layers import InterestAttention, TransformerBlock, gather, masked_softmax, small_embedding


class LightSANsConfig(AttentionConfig):
    interest_k: PositiveInt = 5
    """Interests that a session is pooled into."""


class DecoupledAttention(nn.Module):
    def __init__(self, config: LightSANsConfig) -> None:
        super().__init__()
        self.by_interest = InterestAttention(config.dim, config.heads, config.interest_k)
        self.by_age = small_embedding(config.max_length, config.max_length)
        self.value = nn.Linear(config.dim, config.dim)

    def forward(self, states: Tensor, ages: Tensor, allowed: Tensor) -> Tensor:
        logits = self.by_age(ages).gather(2, ages[:, None].expand(-1, ages.shape[1], -1))  # [B, L, L]
        return self.by_interest(states, allowed) + masked_softmax(logits, allowed) @ self.value(states)


class LightSANs(Network):
    Config = LightSANsConfig

    def __init__(self, config: LightSANsConfig, shape: Shape) -> None:
        super().__init__(config, shape)
        self.norm = nn.LayerNorm(config.dim)
        self.blocks = nn.ModuleList(
            TransformerBlock(DecoupledAttention(config), config.dim, config.dropout) for _ in range(config.layers)
        )

    def encode(self, batch: Batch) -> Tensor:
        states = self.norm(self.embed(batch))
        for block in self.blocks:
            states = block(states, batch.ages, batch.mask[:, None])
        return gather(states, batch.last)[:, 0]
