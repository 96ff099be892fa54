"""eSASRec (Tikhonovich et al., 2025): SASRec with a sampled softmax and LiGR layers, whose residuals are gated."""

import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor, nn

from rayrec.data.batch import Batch
from rayrec.data.catalogue import Shape
from rayrec.models.base import AttentionConfig, Network
from rayrec.models.layers import Dropout, SelfAttention, small_embedding


class ESASRecConfig(AttentionConfig):
    expansion: PositiveInt = 2
    """Width of the SwiGLU layer, in multiples of `dim`."""


class LiGRBlock(nn.Module):
    def __init__(self, config: ESASRecConfig) -> None:
        super().__init__()
        dim, wide = config.dim, config.expansion * config.dim
        self.attention, self.join = SelfAttention(dim, config.heads), nn.Linear(dim, dim)
        self.inner, self.outer = nn.Linear(dim, 2 * wide, bias=False), nn.Linear(wide, dim, bias=False)
        self.attention_norm, self.attention_gate = nn.LayerNorm(dim), nn.Linear(dim, dim)
        self.swiglu_norm, self.swiglu_gate = nn.LayerNorm(dim), nn.Linear(dim, dim)
        self.dropout = Dropout(config.dropout)

    def forward(self, states: Tensor, allowed: Tensor) -> Tensor:
        attended = self.join(self.attention(self.attention_norm(states), allowed))
        states = states + torch.sigmoid(self.attention_gate(states)) * self.dropout(attended)
        switches, values = self.inner(self.swiglu_norm(states)).chunk(2, dim=-1)
        return states + torch.sigmoid(self.swiglu_gate(states)) * self.dropout(self.outer(F.silu(switches) * values))


class ESASRec(Network):
    Config = ESASRecConfig
    causal = True
    length_bands = 3

    def __init__(self, config: ESASRecConfig, shape: Shape) -> None:
        super().__init__(config, shape)
        self.positions = small_embedding(config.max_length, config.dim)
        self.blocks = nn.ModuleList(LiGRBlock(config) for _ in range(config.layers))

    def encode(self, batch: Batch) -> Tensor:
        states = self.embed(batch) + self.positions(batch.positions)
        for block in self.blocks:
            states = block(states, batch.visible_from(batch.positions))
        return states
