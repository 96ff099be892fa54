"""What the baselines with a vector for each user share."""

from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from rayrec.config.base import DropRate
from rayrec.data.batch import Batch
from rayrec.data.catalogue import Shape
from rayrec.data.sessions import ANONYMOUS
from rayrec.models.base import Network, NetworkConfig
from rayrec.models.layers import Dropout
from rayrec.models.tables import Table


class PersonalConfig(NetworkConfig):
    dropout: DropRate = 0.2
    """Dropout on the hidden layer, and the share of training sessions that are shown as anonymous."""


class PersonalNetwork(Network):
    """Unknown and anonymous users share one vector, which is trained by hiding users at random."""

    causal = True
    reads_users = True
    config: PersonalConfig

    def __init__(self, config: PersonalConfig, shape: Shape) -> None:
        super().__init__(config, shape)
        self.users, self.dropout = Table(shape.users + 1, config.dim, std=0.02), Dropout(config.dropout)

    def user(self, batch: Batch) -> Tensor:
        """[B, d]"""
        users = batch.users
        if self.training:
            users = users.masked_fill(torch.rand(len(users), device=users.device) < self.config.dropout, ANONYMOUS)
        return self.users(users)

    def rows_in(self, former: Self, items: Tensor, users: Tensor) -> dict[str, Tensor]:
        return super().rows_in(former, items, users) | {"users.weight": F.pad(users + 1, (1, 0), value=ANONYMOUS)}
