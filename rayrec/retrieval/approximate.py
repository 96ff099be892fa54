"""Retrieval for a large catalogue on a CPU: an index proposes a pool of items, and the model scores only those."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from rayrec.data.sessions import Histories
from rayrec.models.base import Network
from rayrec.models.similarity import Similarity
from rayrec.retrieval.filters import Filter, Pairs, seen_items
from rayrec.retrieval.index import ITEMS_PER_CHUNK, Index
from rayrec.retrieval.selection import top_k

TRUSTED = 96  # the rough scores have found this many of a pool's best, and may have missed some of the rest
MAX_SCORED = 10_000  # a filter that allows no more has all its items scored

Score = Callable[[slice, np.ndarray], np.ndarray]  # of some rows' queries with their items [rows, C]
Search = Callable[[int, np.ndarray, int], np.ndarray]  # from a row, the allowed items' marks and a count, to a pool


class ApproximateRetriever:
    rows_per_chunk = 256

    def __init__(
        self, model: Network | Similarity, index: Index, popularity: np.ndarray, trending: np.ndarray | None
    ) -> None:
        self.model, self.index = model, index
        self.trend = np.asarray(popularity if trending is None else trending, np.float32)
        self.is_cold = None if popularity.all() else popularity == 0

    def __call__(self, histories: Histories) -> "PooledRetrieval":
        queries, rescore = self.model.queries(histories)
        vectors, bias_weight = queries.numpy(), self.model.config.scale * isinstance(self.model, Network)

        @torch.inference_mode()
        def score(rows: slice, items: np.ndarray) -> np.ndarray:
            return self.model.item_scores(queries[rows], torch.from_numpy(items)).numpy()

        def search(row: int, among: np.ndarray, count: int) -> np.ndarray:
            widening = len(among) / np.count_nonzero(among) * max(count / TRUSTED, 1)
            size = max(2 * count, self.index.pool)
            return self.index.search(vectors[row : row + 1], bias_weight, size, widening, among)[0]

        pool = self.index.search(vectors, bias_weight, self.index.pool)
        return PooledRetrieval(pool, score, len(self.trend), search, rescore, self.is_cold)

    def trending(self, rows: int) -> "PooledRetrieval":
        return PooledRetrieval(
            np.tile(self._most_trending, (rows, 1)), lambda _, items: self.trend[items], len(self.trend)
        )

    @cached_property
    def _most_trending(self) -> np.ndarray:
        return top_k(torch.tensor(self.trend)[None], TRUSTED)[0].numpy()


class PooledRetrieval:
    """A `Retrieval` from a pool of items for each query. A query whose pool falls short is searched again.

    Scores are always the model's own, so an index can miss an item, and never misplaces one.
    """

    def __init__(
        self,
        pool: np.ndarray,
        score: Score,
        catalogue_size: int,
        search: Search | None = None,
        rescore: Callable[[Tensor], Tensor] | None = None,
        is_cold: np.ndarray | None = None,
    ) -> None:
        self.score, self.size, self.search, self.rescore, self.is_cold = score, catalogue_size, search, rescore, is_cold
        self.pool = _best_of(pool, self._scores(slice(None), pool), TRUSTED)
        self.excluded = np.zeros(0, np.int64)  # each is row × size + item
        self.filters: dict[int, Filter] = {}  # by row, those that name the items that they allow
        self.unavailable = np.zeros(0, np.int64)

    def best(self, count: int) -> tuple[Tensor, Tensor]:
        pool, pool_scores = self.pool
        items, scores = _best_of(pool, self._allowed(pool, pool_scores), count)
        for row in np.flatnonzero(items[:, -1] < 0).tolist():
            items[row], scores[row] = self._searched_again(row, count)
        return torch.from_numpy(items), torch.from_numpy(scores)

    def scores_of(self, items: np.ndarray) -> Tensor:
        return torch.from_numpy(self._allowed(items, self._scores(slice(None), items)))

    def exclude(self, pairs: Pairs) -> None:
        self.excluded = np.union1d(self.excluded, pairs.rows * self.size + pairs.items)

    def apply(self, histories: Histories, filters: Sequence[Filter], unavailable: np.ndarray | None) -> bool:
        """`unavailable` must be sorted."""
        self.filters = {
            row: rule for row, rule in enumerate(filters) if rule.candidates is not None or rule.penalties is not None
        }
        if never := {row: rule.exclude for row, rule in enumerate(filters) if rule.exclude is not None}:
            self.exclude(Pairs.of(never))
        if any(rule.exclude_seen for rule in filters):
            self.exclude(seen_items(histories, filters))
        self.unavailable = self.unavailable if unavailable is None else unavailable
        return bool(self.filters or len(self.excluded) or len(self.unavailable))

    def _scores(self, rows: slice, items: np.ndarray) -> np.ndarray:
        return np.where(items < 0, np.float32(-np.inf), self.score(rows, items.clip(min=0)))

    def _allowed(self, items: np.ndarray, scores: np.ndarray, first_row: int = 0) -> np.ndarray:
        """The scores of some rows' items, with -inf for those that are not allowed."""
        rows = first_row + np.arange(len(items))
        is_out = _is_among(rows[:, None] * self.size + items, self.excluded) | _is_among(items, self.unavailable)
        for row in self.filters.keys() & rows.tolist():
            rule, own = self.filters[row], items[row - first_row]
            if rule.candidates is not None:
                is_out[row - first_row] |= ~np.isin(own, rule.candidates)
            if rule.penalties is not None:
                is_out[row - first_row] |= rule.penalties[own] < 0
        return np.where(is_out, np.float32(-np.inf), scores)

    def _searched_again(self, row: int, count: int) -> tuple[np.ndarray, np.ndarray]:
        rule = self.filters.get(row, Filter())
        if rule.candidates is not None:
            return self._best_in(row, np.unique(rule.candidates), count)
        among = np.ones(self.size, bool) if rule.penalties is None else rule.penalties == 0
        among[self.unavailable] = among[self.excluded[self.excluded // self.size == row] % self.size] = False
        if self.search and np.count_nonzero(among) > max(MAX_SCORED, 20 * count):
            items, scores = self._best_in(row, self.search(row, among, count), count)
            if items[-1] >= 0:
                return items, scores
        return self._best_in(row, np.flatnonzero(among), count)

    def _best_in(self, row: int, items: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        items = np.append(items.astype(np.int64), -1)[None]  # never none
        chunks = np.array_split(items, items.size // ITEMS_PER_CHUNK + 1, axis=1)
        scores = np.hstack([self._scores(slice(row, row + 1), chunk) for chunk in chunks])
        (best,), (best_scores,) = _best_of(items, self._allowed(items, scores, row), count)
        return best, best_scores


def _best_of(items: np.ndarray, scores: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    columns, values = (tensor.numpy() for tensor in top_k(torch.from_numpy(scores), count))
    return np.where(columns < 0, -1, items[np.arange(len(items))[:, None], columns]), values


def _is_among(values: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    if not len(ordered):
        return np.zeros(values.shape, bool)
    return ordered[ordered.searchsorted(values).clip(max=len(ordered) - 1)] == values
