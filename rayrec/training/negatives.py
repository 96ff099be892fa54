"""Negative items for the sampled softmax."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor


class Negatives(NamedTuple):
    items: Tensor  # distinct and sorted
    log_weights: Tensor  # how many catalogue items each stands for


class NegativeSampler:
    """Draws `count` distinct items by √popularity, with evenly spaced pointers into their summed chances."""

    def __init__(self, popularity: np.ndarray, count: int, rng: np.random.Generator, device: torch.device) -> None:
        self.count, self.rng, self.device = min(count, len(popularity)), rng, device
        self.chances = _inclusion_chances(np.sqrt(popularity.clip(min=1)), self.count)
        self.shuffle()

    def shuffle(self) -> None:
        """Change which items tend to be drawn together."""
        self.order = self.rng.permutation(len(self.chances))
        self.bounds = self.chances[self.order].cumsum()[:-1]

    def draw(self) -> Negatives:
        pointers = self.rng.uniform(1e-6, 1 - 1e-6) + np.arange(self.count)
        items = np.sort(self.order[np.searchsorted(self.bounds, pointers)])
        log_weights = -np.log(self.chances[items], dtype=np.float32)
        return Negatives(torch.from_numpy(items).to(self.device), torch.from_numpy(log_weights).to(self.device))


def _inclusion_chances(weights: np.ndarray, count: int) -> np.ndarray:
    """Chances that sum to `count`, in proportion to the weights except where that would pass 1."""
    descending = np.sort(weights)[::-1]
    factors = (count - np.arange(count)) / descending[::-1].cumsum()[::-1][:count]
    first_uncapped = np.argmax(factors * descending[:count] <= 1 + 1e-9)
    return np.minimum(weights * factors[first_uncapped], 1.0)
