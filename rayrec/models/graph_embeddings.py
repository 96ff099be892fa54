"""GESP's frozen item vectors: GELA's, or a knowledge graph embedding's."""

from collections.abc import Callable
from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor, nn

from rayrec.config.training import TrainConfig
from rayrec.data.batch import Batch
from rayrec.data.catalogue import Shape
from rayrec.data.sessions import Sessions
from rayrec.models.base import Network, NetworkConfig
from rayrec.models.layers import input_gain

EDGES_PER_STEP = 4096
CONVE_CHANNELS = 8
PAPER_RECIPE = TrainConfig(
    loss="full", table_optimizer="adam", schedule="step", lr=5e-3, batch_size=512, mixed_precision=False
)


class EmbeddingConfig(NetworkConfig):
    """All that pre-training depends on."""

    embedding: Literal["gela", "transe", "distmult", "complex", "conve", "random"] = "gela"
    """How the item vectors are pre-trained. `random` trains them with the network (GESP-G)."""
    hops: PositiveInt = 2
    """Length of GELA's paths."""
    pretrain_epochs: PositiveInt = 6
    """Passes of pre-training."""
    pretrain_recipe: Literal["default", "paper"] = "default"
    """GELA and ConvE train as every network does, or with the paper's full softmax, Adam and no dropout."""


class GELA(Network):
    """The sum of the vectors along a path predicts the path's next item."""

    causal = True
    config: EmbeddingConfig

    def encode(self, batch: Batch) -> Tensor:
        sums = self.embed(batch).cumsum(1)
        return sums - F.pad(sums, (0, 0, self.config.hops, 0))[:, : sums.shape[1]]


class ConvE(Network):
    """An item and the one relation, "is followed by", are stacked as an image, whose convolution predicts the next."""

    causal = True
    length_bands = 2

    def __init__(self, config: EmbeddingConfig, shape: Shape) -> None:
        super().__init__(config, shape)
        self.rows = max(rows for rows in range(1, int(config.dim**0.5) + 1) if config.dim % rows == 0)
        self.relation = nn.Parameter(torch.randn(config.dim))
        self.filters = nn.Conv2d(1, CONVE_CHANNELS, 3, padding=1)
        self.output = nn.Linear(2 * CONVE_CHANNELS * config.dim, config.dim)

    def encode(self, batch: Batch) -> Tensor:
        heads = self.embed(batch) * input_gain(self.config.dim, self.config.cosine)
        images = torch.cat([heads, self.relation.expand_as(heads)], dim=-1).flatten(0, 1)
        features = self.filters(images.unflatten(1, (1, 2 * self.rows, -1))).relu()
        return self.output(features.flatten(1)).relu().view_as(heads)


def learn_embeddings(
    config: EmbeddingConfig,
    shape: Shape,
    sessions: Sessions,
    device: torch.device,
    train: Callable[[Network, TrainConfig], None],
) -> Tensor:
    if config.embedding not in ("gela", "conve"):
        return _knowledge_graph(config, shape, sessions, device)
    recipe = TrainConfig()
    if config.pretrain_recipe == "paper":
        recipe, config = PAPER_RECIPE, config.model_copy(update={"item_dropout": 0})
    model = (GELA if config.embedding == "gela" else ConvE)(config, shape).to(device)
    train(model, recipe.model_copy(update={"epochs": config.pretrain_epochs}))
    return model.items.catalogue().detach().cpu()


def _knowledge_graph(config: EmbeddingConfig, shape: Shape, sessions: Sessions, device: torch.device) -> Tensor:
    """The item graph as a knowledge graph whose one relation is "is followed by"."""
    from torch_geometric.nn import kge  # takes seconds to import, and only these variants need it

    if config.embedding == "complex":
        model = kge.ComplEx(shape.items, 1, config.dim // 2)
    else:
        model = {"transe": kge.TransE, "distmult": kge.DistMult}[config.embedding](shape.items, 1, config.dim)
    model.to(device)
    targets, items = sessions.targets(), sessions.events.items
    edges = torch.from_numpy(np.stack([items[targets - 1], items[targets]], axis=1)).long().to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, fused=True)
    for _ in range(config.pretrain_epochs):
        for step in torch.randperm(len(edges), device=device).split(EDGES_PER_STEP):
            heads, tails = edges[step].T
            optimizer.zero_grad()
            model.loss(heads, torch.zeros_like(heads), tails).backward()
            optimizer.step()
    tables = [model.node_emb, model.node_emb_im] if config.embedding == "complex" else [model.node_emb]
    return torch.cat([table.weight.detach() for table in tables], dim=1).cpu()
