"""Negative items for the sampled softmax."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn


class Negatives(NamedTuple):
    items: Tensor  # distinct and sorted
    log_weights: Tensor  # how many catalogue items each stands for


class NegativeSampler(nn.Module):
    """Systematic sampling of `count` distinct items by √popularity: evenly spaced pointers into summed shares."""

    probabilities: Tensor
    order: Tensor
    bounds: Tensor

    def __init__(self, popularity: np.ndarray, count: int) -> None:
        super().__init__()
        self.count = min(count, int(np.count_nonzero(popularity)))
        probabilities = torch.from_numpy(inclusion_probabilities(np.sqrt(popularity), self.count))
        self.register_buffer("probabilities", probabilities)
        self.register_buffer("order", torch.arange(len(popularity)))
        self.register_buffer("bounds", probabilities.cumsum(0)[:-1])

    def shuffle(self) -> None:
        """Change which items tend to be drawn together. In place, since a captured step reads these tensors."""
        self.order.copy_(torch.randperm(len(self.order), device=self.order.device))
        self.bounds.copy_(self.probabilities[self.order].cumsum(0)[:-1])

    def forward(self) -> Negatives:
        offset = self.bounds.new_empty(()).uniform_(1e-6, 1 - 1e-6)
        pointers = offset + torch.arange(self.count, dtype=offset.dtype, device=offset.device)
        items = self.order[torch.searchsorted(self.bounds, pointers)].sort().values
        return Negatives(items, -self.probabilities[items].log().float())


def inclusion_probabilities(weights: np.ndarray, count: int) -> np.ndarray:
    """Probabilities that sum to `count`, in proportion to the weights except where that would pass 1."""
    descending = np.sort(weights)[::-1]
    factors = (count - np.arange(count)) / descending[::-1].cumsum()[::-1][:count]
    first_uncapped = np.argmax(factors * descending[:count] <= 1 + 1e-9)
    return np.minimum(weights * factors[first_uncapped], 1.0)
