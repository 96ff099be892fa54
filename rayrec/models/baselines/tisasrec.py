"""TiSASRec (Li et al., 2020): SASRec whose keys and values know the time between two events."""

import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor, nn

from rayrec.data.batch import Batch
from rayrec.data.catalogue import Shape
from rayrec.models.base import AttentionConfig, Network
from rayrec.models.layers import TransformerBlock, join_heads, small_embedding, split_heads

NEVER = 2**62


class TiSASRecConfig(AttentionConfig):
    intervals: PositiveInt = 64
    """Time between events is counted in the history's shortest gap, up to this many."""


class IntervalAttention(nn.Module):
    def __init__(self, config: TiSASRecConfig) -> None:
        super().__init__()
        self.heads, self.project = config.heads, nn.Linear(config.dim, 3 * config.dim)
        self.positions = small_embedding(config.max_length, 2 * config.dim)  # each a key and a value
        self.intervals = small_embedding(config.intervals + 1, 2 * config.dim)

    def forward(self, states: Tensor, intervals: Tensor, allowed: Tensor) -> Tensor:
        placed = self.project(states) + F.pad(self.positions.weight[: states.shape[1]], (states.shape[2], 0))
        queries, keys, values = (split_heads(part, self.heads) for part in placed.chunk(3, dim=-1))
        by_key, by_value = (split_heads(part, self.heads) for part in self.intervals.weight[None].chunk(2, dim=-1))
        # Each query meets each interval's vector once, so no [B, L, L, d] tensor is built.
        intervals = intervals[:, None].expand(-1, self.heads, -1, -1)
        by_interval = torch.einsum("bhld,hkd->bhlk", queries, by_key[0])
        logits = (queries @ keys.mT + by_interval.gather(-1, intervals)) * queries.shape[-1] ** -0.5
        weights = logits.masked_fill(~allowed[:, None], -torch.inf).softmax(-1)
        shares = weights.new_zeros(by_interval.shape).scatter_add(-1, intervals, weights)
        return join_heads(weights @ values + torch.einsum("bhlk,hkd->bhld", shares, by_value[0]))


class TiSASRec(Network):
    Config = TiSASRecConfig
    causal = True
    length_bands = 3
    config: TiSASRecConfig

    def __init__(self, config: TiSASRecConfig, shape: Shape) -> None:
        super().__init__(config, shape)
        self.norm = nn.LayerNorm(config.dim)
        self.blocks = nn.ModuleList(
            TransformerBlock(IntervalAttention(config), config.dim, config.dropout, F.relu)
            for _ in range(config.layers)
        )

    def notes(self) -> list[str]:
        return [] if self.shape.days else ["The log has no times, so TiSASRec counts events instead."]

    def encode(self, batch: Batch) -> Tensor:
        times = batch.times if self.shape.days else batch.positions.expand_as(batch.items)
        gaps = times.diff(dim=1, prepend=times[:, :1]).abs()
        shortest = gaps.masked_fill(gaps == 0, NEVER).cummin(1).values  # so far, or it would tell of later events
        intervals = ((times[:, :, None] - times[:, None]).abs() // shortest[..., None]).clamp(max=self.config.intervals)
        states = self.norm(self.embed(batch))
        for block in self.blocks:
            states = block(states, intervals, batch.visible_from(batch.positions))
        return states
