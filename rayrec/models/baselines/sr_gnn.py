"""SR-GNN (Wu et al., 2019): a gated graph network with an attention readout."""

from torch import Tensor

from rayrec.data.batch import Batch
from rayrec.data.catalogue import Shape
from rayrec.models.base import Network, NetworkConfig
from rayrec.models.graph import GatedGraph, GraphReadout, SessionGraph


class SRGNN(Network):
    Config = NetworkConfig

    def __init__(self, config: NetworkConfig, shape: Shape) -> None:
        super().__init__(config, shape)
        self.gnn, self.readout = GatedGraph(config.dim), GraphReadout(config.dim)

    def encode(self, batch: Batch) -> Tensor:
        graph = SessionGraph.of(batch)
        return self.readout(self.gnn(self.embed(batch), graph), graph, batch)
