"""The small network that scores a candidate by its features."""

from collections.abc import Sequence
from functools import cached_property
from typing import cast

import torch
from torch import Tensor, nn

from rayrec.models.layers import CachingModule
from rayrec.models.products import linear
from rayrec.reranking.features import FROM_TYPES, FROM_USERS, groups_with

MODEL_SCORE = 0  # its column


class Scorer(CachingModule):
    mean: Tensor
    deviation: Tensor

    def __init__(self, features: Sequence[str]) -> None:
        super().__init__()
        self.features, self.groups = list(features), groups_with(features)
        self.reads_users, self.reads_types = (not set(some).isdisjoint(features) for some in (FROM_USERS, FROM_TYPES))
        self.computed = [name for names in self.groups for name in names]  # the columns of a table of features
        self.columns = torch.tensor([self.computed.index(name) for name in features])
        self.register_buffer("mean", torch.zeros(len(features)))
        self.register_buffer("deviation", torch.ones(len(features)))
        self.network = nn.Sequential(
            nn.Linear(len(features), 64), nn.ReLU(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 1)
        )

    def forward(self, table: Tensor) -> Tensor:
        """Scores [M] from features [M, computed]."""
        _, _, second, _, third = cast(list[nn.Linear], self.network)
        hidden = linear(table, *(self._first_layer() if self.training else self._fixed_first_layer)).relu_()
        hidden = linear(hidden, second.weight, second.bias).relu_()
        return torch.addmv(table[:, MODEL_SCORE], hidden, third.weight[0], beta=0.5) + third.bias

    def _first_layer(self) -> tuple[Tensor, Tensor]:
        """Its weight and bias for the raw table: with the standardisation folded in, and zeros for unread features."""
        first = cast(nn.Linear, self.network[0])
        weight = first.weight / self.deviation
        every_feature = weight.new_zeros(len(weight), len(self.computed)).index_copy(1, self.columns, weight)
        return every_feature, first.bias - weight @ self.mean

    @cached_property
    def _fixed_first_layer(self) -> tuple[Tensor, Tensor]:
        return self._first_layer()
