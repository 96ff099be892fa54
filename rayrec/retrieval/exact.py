"""Retrieval by scoring the whole catalogue, on the model's device."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from rayrec.data.sessions import Histories
from rayrec.models.base import Model, Network, Scores
from rayrec.retrieval.filters import Filter, Pairs, seen_items
from rayrec.retrieval.selection import top_k

CPU_SCORES_PER_CHUNK, GPU_SCORES_PER_CHUNK = 6_000_000, 256_000_000
MIN_ROWS, MAX_CPU_ROWS, MAX_GPU_ROWS = 32, 128, 8192  # with more, a network's states outgrow a CPU's cache
TIE_BREAK = 1e-30  # per click, which is far below any score that a counting model gives


class ExactRetriever:
    def __init__(self, model: Model, popularity: np.ndarray, trending: np.ndarray | None = None) -> None:
        self.model, self.popularity = model, torch.tensor(popularity, dtype=torch.float32)
        self.trend = self.popularity if trending is None else torch.tensor(trending, dtype=torch.float32)
        self.is_cold = None if popularity.all() else popularity == 0

    @property
    def rows_per_chunk(self) -> int:
        on_cpu = self.model.device.type == "cpu"
        scores, most = (CPU_SCORES_PER_CHUNK, MAX_CPU_ROWS) if on_cpu else (GPU_SCORES_PER_CHUNK, MAX_GPU_ROWS)
        return min(max(scores // len(self.popularity), MIN_ROWS), most)

    def __call__(self, histories: Histories) -> "Retrieval":
        """None of the histories may be empty."""
        scores = self.model.scores(histories)
        if not isinstance(self.model, Network):  # counts leave most items at zero, which popularity then orders
            scores.catalogue.add_(self.popularity, alpha=TIE_BREAK)
        return ExactRetrieval(scores, self.is_cold)

    def trending(self, rows: int) -> "Retrieval":
        return ExactRetrieval(Scores(self.trend.repeat(rows, 1)))


class Retrieval(Protocol):
    """A chunk of queries, from which the best allowed items can be had. Its methods give tensors on their device."""

    rescore: Callable[[Tensor], Tensor] | None
    is_cold: np.ndarray | None  # the items with no events, if there are any

    def best(self, count: int) -> tuple[Tensor, Tensor]:
        """The best allowed items [B, count] and their scores."""

    def scores_of(self, items: np.ndarray) -> Tensor:
        """The scores of items [B, C]; -inf for -1 and for those that are not allowed."""

    def exclude(self, pairs: Pairs) -> None: ...

    def apply(self, histories: Histories, filters: Sequence[Filter], unavailable: np.ndarray | None) -> bool:
        """Allow only what the filters do from now on, and say whether there was anything to apply."""


class ExactRetrieval:
    """A `Retrieval` from every item's score. The scores stay on the device."""

    def __init__(self, scores: Scores, is_cold: np.ndarray | None = None) -> None:
        self.is_cold = is_cold
        self.scores, self.rescore = scores
        self.tensor = partial(torch.as_tensor, device=self.scores.device)

    def best(self, count: int) -> tuple[Tensor, Tensor]:
        return top_k(self.scores, count)

    def scores_of(self, items: np.ndarray) -> Tensor:
        columns = self.tensor(items)
        return self.scores.gather(1, columns.clamp(min=0)).masked_fill_(columns < 0, -torch.inf)

    def exclude(self, pairs: Pairs) -> None:
        self.scores.view(-1).index_fill_(0, self._places(pairs), -torch.inf)

    def apply(self, histories: Histories, filters: Sequence[Filter], unavailable: np.ndarray | None) -> bool:
        only = {row: rule.candidates for row, rule in enumerate(filters) if rule.candidates is not None}
        never = {row: rule.exclude for row, rule in enumerate(filters) if rule.exclude is not None}
        unseen = any(rule.exclude_seen for rule in filters)
        penalties = {row: rule.penalties for row, rule in enumerate(filters) if rule.penalties is not None}
        for row, own in penalties.items():
            self.scores[row] += self.tensor(own)
        if only:
            places = self._places(Pairs.of(only))
            kept = self.scores.view(-1)[places]
            self.scores.index_fill_(0, self.tensor(list(only)), -torch.inf).view(-1)[places] = kept
        if never:
            self.exclude(Pairs.of(never))
        if unseen:
            self.exclude(seen_items(histories, filters))
        if unavailable is not None and len(unavailable):
            self.scores.index_fill_(1, self.tensor(unavailable).long(), -torch.inf)
            return True
        return bool(only or never or unseen or penalties)

    def _places(self, pairs: Pairs) -> Tensor:
        return self.tensor(pairs.rows * self.scores.shape[1] + pairs.items)
