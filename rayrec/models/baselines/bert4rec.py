"""BERT4Rec (Sun et al., 2019): a bidirectional Transformer fills in a mask that follows the history."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rayrec.data.batch import Batch
from rayrec.data.catalogue import Shape
from rayrec.models.base import AttentionConfig, Network
from rayrec.models.layers import SelfAttention, TransformerBlock, small_embedding


class BERT4Rec(Network):
    Config = AttentionConfig

    def __init__(self, config: AttentionConfig, shape: Shape) -> None:
        super().__init__(config, shape)
        dim = config.dim
        self.mask = nn.Parameter(torch.randn(dim) * 0.02)
        self.ages, self.norm = small_embedding(config.max_length, dim), nn.LayerNorm(dim)
        self.blocks = nn.ModuleList(
            TransformerBlock(SelfAttention(dim, config.heads), dim, config.dropout) for _ in range(config.layers)
        )
        self.output = nn.Linear(dim, dim)

    def encode(self, batch: Batch) -> Tensor:
        # Attention knows places only by their embeddings, so the mask can stand first, clear of the padding.
        events = self.embed(batch) + self.ages(batch.ages)
        states = self.norm(torch.cat([self.mask.expand(len(events), 1, -1), events], dim=1))
        allowed = F.pad(batch.mask, (1, 0), value=True)[:, None]
        *lower, top = self.blocks
        for block in lower:
            states = block(states, allowed)
        return F.gelu(self.output(top(states[:, :1], allowed, states)[:, 0]))
