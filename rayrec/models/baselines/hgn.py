"""HGN (Ma et al., 2019): a user gates the features, and then the whole, of each of the newest items."""

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from rayrec.data.batch import Batch
from rayrec.data.catalogue import Shape
from rayrec.models.baselines.personal import PersonalConfig, PersonalNetwork
from rayrec.models.layers import input_gain, lags_between


class HGNConfig(PersonalConfig):
    span: PositiveInt = 5
    """The newest items that are gated."""


class HGN(PersonalNetwork):
    Config = HGNConfig
    length_bands = 3
    config: HGNConfig

    def __init__(self, config: HGNConfig, shape: Shape) -> None:
        super().__init__(config, shape)
        dim = config.dim
        self.feature_by_item, self.feature_by_user = nn.Linear(dim, dim), nn.Linear(dim, dim, bias=False)
        self.instance_by_item, self.instance_by_user = nn.Linear(dim, 1, bias=False), nn.Linear(dim, config.span)
        # The paper scores against a second item table. With one table, each term gets a map of its own.
        self.output = nn.Linear(3 * dim, dim)

    def encode(self, batch: Batch) -> Tensor:
        vectors, user, span = (
            self.embed(batch) * input_gain(self.config.dim, self.config.cosine),
            self.user(batch),
            self.config.span,
        )
        gated = vectors * torch.sigmoid(self.feature_by_item(vectors) + self.feature_by_user(user)[:, None])
        lags = lags_between(batch.positions)[0]
        in_span = (lags >= 0) & (lags < span)
        by_user = self.instance_by_user(user)[:, lags.clamp(0, span - 1)]  # [B, L, L]
        gates = torch.sigmoid(self.instance_by_item(gated).mT + by_user) * in_span
        pooled = (gates / gates.sum(-1, keepdim=True)) @ gated
        products = (in_span.to(vectors.dtype) / span) @ vectors  # the item-item term
        return self.output(self.dropout(torch.cat([user[:, None].expand_as(pooled), pooled, products], dim=-1)))
