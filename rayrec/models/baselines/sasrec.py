"""SASRec (Kang and McAuley, 2018): a causal Transformer."""

from torch import Tensor, nn

from rayrec.data.batch import Batch
from rayrec.data.catalogue import Shape
from rayrec.models.base import AttentionConfig, Network
from rayrec.models.layers import SelfAttention, TransformerBlock, small_embedding


class SASRec(Network):
    Config = AttentionConfig
    causal = True
    length_bands = 3

    def __init__(self, config: AttentionConfig, shape: Shape) -> None:
        super().__init__(config, shape)
        dim = config.dim
        self.positions, self.norm = small_embedding(config.max_length, dim), nn.LayerNorm(dim)
        self.blocks = nn.ModuleList(
            TransformerBlock(SelfAttention(dim, config.heads), dim, config.dropout) for _ in range(config.layers)
        )

    def encode(self, batch: Batch) -> Tensor:
        states = self.norm(self.embed(batch) + self.positions(batch.positions))
        for block in self.blocks:
            states = block(states, batch.visible_from(batch.positions))
        return states
