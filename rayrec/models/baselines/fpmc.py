"""FPMC (Rendle et al., 2010): a factorised Markov chain on the last item, plus a taste."""

import torch
from torch import Tensor, nn

from rayrec.data.batch import Batch
from rayrec.data.catalogue import Shape
from rayrec.models.base import Network, NetworkConfig


class FPMC(Network):
    """Sessions are often anonymous, so the mean of the history stands in for the user's factors."""

    Config = NetworkConfig
    causal = True

    def __init__(self, config: NetworkConfig, shape: Shape) -> None:
        super().__init__(config, shape)
        self.factors = nn.Linear(2 * config.dim, config.dim, bias=False)

    def encode(self, batch: Batch) -> Tensor:
        vectors = self.embed(batch)
        tastes = vectors.cumsum(1) / (batch.positions[..., None] + 1)
        return self.factors(torch.cat([vectors, tastes], dim=-1))
