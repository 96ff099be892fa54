"""NARM (Li et al., 2017): a GRU's newest state, and attention over its earlier ones."""

import torch
from torch import Tensor, nn

from rayrec.data.batch import Batch
from rayrec.data.catalogue import Shape
from rayrec.models.base import Network, NetworkConfig
from rayrec.models.layers import SoftAttention, recurrent


class NARM(Network):
    Config = NetworkConfig
    causal = True
    length_bands = 3

    def __init__(self, config: NetworkConfig, shape: Shape) -> None:
        super().__init__(config, shape)
        self.gru = nn.GRU(config.dim, config.dim, batch_first=True)
        self.attention = SoftAttention(config.dim, config.dim)
        self.output = nn.Linear(2 * config.dim, config.dim, bias=False)

    def encode(self, batch: Batch) -> Tensor:
        states = recurrent(self.gru, self.embed(batch))
        purposes = self.attention(states, states, batch.visible_from(batch.positions))
        return self.output(torch.cat([states, purposes], dim=-1))
