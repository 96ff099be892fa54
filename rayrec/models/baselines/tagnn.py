"""TAGNN (Yu et al., 2020): SR-GNN, plus attention of each candidate over the session's nodes."""

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from rayrec.data.batch import Batch
from rayrec.data.catalogue import Shape
from rayrec.models.base import Encoding, NetworkConfig
from rayrec.models.baselines.sr_gnn import SRGNN
from rayrec.models.graph import SessionGraph
from rayrec.models.layers import masked_softmax


class TAGNNConfig(NetworkConfig):
    shortlist: PositiveInt = 256
    """Items, best by dot product, that the target attention rescores."""


class TAGNN(SRGNN):
    Config = TAGNNConfig

    def __init__(self, config: TAGNNConfig, shape: Shape) -> None:
        super().__init__(config, shape)
        self.shortlist = config.shortlist
        self.target = nn.Linear(config.dim, 2 * config.dim, bias=False)

    def forward(self, batch: Batch, positions: Tensor) -> Encoding:
        graph = SessionGraph.of(batch)
        states = self.gnn(self.embed(batch), graph)
        memory = self.target(states).unflatten(-1, (2, -1))  # [B, L, key and value, d]

        def refine(candidates: Tensor) -> Tensor:
            logits, values = torch.einsum("bpcd,blkd->kbpcl", candidates, memory)
            return (masked_softmax(logits, graph.nodes[:, None, None]) * values).sum(-1)

        return Encoding(self.as_queries(self.readout(states, graph, batch))[:, None], refine)
