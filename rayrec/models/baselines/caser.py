"""Caser (Tang and Wang, 2018): convolutions over the newest items, read as an image, beside a user's vector."""

import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor, nn

from rayrec.data.batch import Batch
from rayrec.data.catalogue import Shape
from rayrec.models.baselines.personal import PersonalConfig, PersonalNetwork
from rayrec.models.flida import LocalConvolution
from rayrec.models.layers import input_gain


class CaserConfig(PersonalConfig):
    span: PositiveInt = 5
    """The newest items that the filters read."""
    horizontal: PositiveInt = 16
    """Horizontal filters of each height up to `span`."""
    vertical: PositiveInt = 4
    """Vertical filters."""


class Caser(PersonalNetwork):
    Config = CaserConfig
    length_bands = 2
    config: CaserConfig

    def __init__(self, config: CaserConfig, shape: Shape) -> None:
        super().__init__(config, shape)
        dim, heights = config.dim, range(1, config.span + 1)
        self.horizontal = nn.ModuleList(nn.Linear(height * dim, config.horizontal) for height in heights)
        self.from_horizontal = nn.Linear(config.span * config.horizontal, dim, bias=False)
        self.from_vertical = LocalConvolution(dim, config.vertical, config.span)
        self.output = nn.Linear(2 * dim, dim)

    def encode(self, batch: Batch) -> Tensor:
        vectors, span = self.embed(batch) * input_gain(self.config.dim, self.config.cosine), self.config.span
        padded = F.pad(vectors, (0, 0, span - 1, 0))
        pooled = []
        for height, filters in enumerate(self.horizontal, start=1):
            # Each placement of a filter is computed once, for all the positions whose span holds it.
            placements = filters(padded.unfold(1, height, 1).mT.flatten(2)).relu()
            pooled.append(placements.unfold(1, span - height + 1, 1).amax(-1))
        hidden = (self.from_horizontal(torch.cat(pooled, dim=-1)) + self.from_vertical(vectors)).relu()
        return self.output(torch.cat([self.dropout(hidden), self.user(batch)[:, None].expand_as(hidden)], dim=-1))
