"""A view of a fitted model that scores items by how like the history's items they are."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from rayrec.data.batch import Batch
from rayrec.data.sessions import Histories
from rayrec.models.base import Model, Network, QueryVectors, Scores
from rayrec.models.tables import inverse_length, unit

MAX_ITEMS = 100


class Similarity(Model):
    """The cosine between an item's vector and the mean direction of the history's."""

    def __init__(self, network: Network) -> None:
        super().__init__(network.config, network.shape)
        self.network, self.knows, self.types = network, network.knows, network.types

    @property
    def device(self) -> torch.device:
        return self.network.device

    def scores(self, histories: Histories) -> Scores:
        return Scores(self.network.product(self.queries(histories).vectors).mul_(self._inverse_lengths))

    def queries(self, histories: Histories) -> QueryVectors:
        batch = Batch.of(histories, np.arange(min(histories.lengths.max(), MAX_ITEMS))[None], self.device)
        return QueryVectors(unit((unit(self.network.items(batch.items)) * batch.mask[..., None]).sum(1)))

    def item_scores(self, queries: Tensor, items: Tensor) -> Tensor:
        return (queries[:, None] @ unit(self.network.items(items)).mT)[:, 0]

    @cached_property
    def _inverse_lengths(self) -> Tensor:
        items = self.network.items
        return (
            torch.ones((), device=self.device)
            if items.unit_length
            else inverse_length(items.catalogue().detach())[:, 0]
        )
