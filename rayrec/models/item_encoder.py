"""From items' ids and attributes to vectors."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rayrec.data.text import UNIT
from rayrec.models.products import MAX_PACKED_BYTES, CatalogueProduct, linear
from rayrec.models.tables import Table, inverse_length, unit

ROWS_PER_CHUNK = 100_000


class ItemEncoder(Table):
    """An item's own row plus a projection of its attributes. Every network reads and scores items through this.

    Training hides some items' own rows, so that attributes alone must do, as they must for an item with no events.
    """

    per_item = {"weight": 0.0}
    attributes: Tensor
    hiding_rates: Tensor

    def __init__(self, items: int, dim: int, std: float, unit_length: bool, attribute_width: int = 0) -> None:
        super().__init__(items, dim, std)
        self.unit_length = unit_length
        self.projection = nn.Parameter(torch.randn(dim, attribute_width) * std) if attribute_width else None
        self.register_buffer("attributes", torch.zeros(items, attribute_width, dtype=torch.int8), persistent=False)
        self.register_buffer("hiding_rates", torch.zeros(items if attribute_width else 0), persistent=False)

    def describe(self, vectors: np.ndarray) -> None:
        if self.projection is not None:
            self.attributes = torch.from_numpy(vectors).to(self.weight.device)

    def begin_training(self, is_cold: np.ndarray, id_dropout: float) -> None:
        """Items that share their attributes with others, or have none, need their own rows and are hidden less."""
        self.weight.data[torch.from_numpy(is_cold)] = 0
        if self.projection is not None:
            self.projection.requires_grad_(True)  # also beside pre-trained rows, which are frozen
            vectors = self.attributes.cpu()
            signatures = self._projected(vectors, torch.rand(1, vectors.shape[1], generator=torch.Generator()))
            _, group, twins = signatures[:, 0].unique(return_inverse=True, return_counts=True)
            self.hiding_rates = (id_dropout / twins[group] * vectors.any(1)).to(self.weight.device)

    def forward(self, ids: Tensor) -> Tensor:
        return self._finish(super().forward(ids), ids)

    def catalogue(self) -> Tensor:
        """Every item's vector, [items, d]."""
        return self._finish(self.weight, None)

    @torch.no_grad()
    def product(self) -> CatalogueProduct:
        """A table that is too large to copy is read as it is, and the scores are scaled instead of its rows."""
        if self.unit_length and self.projection is None and self.weight.nbytes > MAX_PACKED_BYTES:
            return CatalogueProduct(self.weight.detach(), inverse_length(self.weight)[:, 0])
        return CatalogueProduct(self.catalogue().detach())

    def from_attributes(self) -> Tensor:
        """What attributes add to every item's own row, [items, d]."""
        if self.projection is None:
            return torch.zeros_like(self.weight)
        return self._projected(self.attributes, self.projection)

    def _finish(self, rows: Tensor, ids: Tensor | None) -> Tensor:
        if self.projection is not None:
            if self.training:
                rates = self.hiding_rates if ids is None else self.hiding_rates[ids]
                rows = rows * (torch.rand_like(rates) >= rates)[..., None]
            attributes = self.attributes if ids is None else F.embedding(ids.flatten(), self.attributes)
            rows = rows + self._projected(attributes, self.projection).view_as(rows)
        return unit(rows) if self.unit_length else rows

    @staticmethod
    def _projected(attributes: Tensor, projection: Tensor) -> Tensor:
        device = attributes.device.type
        dtype = torch.bfloat16 if device != "meta" and torch.is_autocast_enabled(device) else projection.dtype
        weight = projection / UNIT
        parts = [linear(part.to(dtype), weight) for part in attributes.split(ROWS_PER_CHUNK)]
        return parts[0] if len(parts) == 1 else torch.cat(parts)
