"""STAMP (Liu et al., 2018): attention over the clicks, guided by their mean and by the last one."""

import torch
from torch import Tensor, nn

from rayrec.data.batch import Batch
from rayrec.data.catalogue import Shape
from rayrec.models.base import Network, NetworkConfig
from rayrec.models.layers import SoftAttention


class STAMP(Network):
    Config = NetworkConfig
    causal = True
    length_bands = 3

    def __init__(self, config: NetworkConfig, shape: Shape) -> None:
        super().__init__(config, shape)
        self.attention = SoftAttention(config.dim, 2 * config.dim)
        self.general, self.current = nn.Linear(config.dim, config.dim), nn.Linear(config.dim, config.dim)
        # The product of two random maps learns slowly. This one starts as the last click plus some general interest.
        for layer, bias in ((self.general, 0.3), (self.current, 0.05)):
            nn.init.eye_(layer.weight)
            nn.init.constant_(layer.bias, bias)

    def encode(self, batch: Batch) -> Tensor:
        vectors = self.embed(batch)
        means = vectors.cumsum(1) / (batch.positions[..., None] + 1)
        memories = self.attention(torch.cat([vectors, means], dim=-1), vectors, batch.visible_from(batch.positions))
        return torch.tanh(self.general(memories + means)) * torch.tanh(self.current(vectors))
