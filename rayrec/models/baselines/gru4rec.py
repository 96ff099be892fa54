"""GRU4Rec (Hidasi et al., 2016)."""

from torch import Tensor, nn

from rayrec.data.batch import Batch
from rayrec.data.catalogue import Shape
from rayrec.models.base import Network, NetworkConfig
from rayrec.models.layers import recurrent


class GRU4Rec(Network):
    Config = NetworkConfig
    causal = True
    length_bands = 2

    def __init__(self, config: NetworkConfig, shape: Shape) -> None:
        super().__init__(config, shape)
        self.gru = nn.GRU(config.dim, config.dim, batch_first=True)
        self.output = nn.Linear(config.dim, config.dim)

    def encode(self, batch: Batch) -> Tensor:
        return self.output(recurrent(self.gru, self.embed(batch)))
