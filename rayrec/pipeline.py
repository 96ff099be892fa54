"""The one ranking path, for metrics, Python, batch scoring and HTTP: retrieve, rerank, apply the rules."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np
import torch

from rayrec.data.sessions import Histories
from rayrec.models.base import Model, Network
from rayrec.models.products import USUAL_BATCH
from rayrec.models.similarity import Similarity
from rayrec.reranking.network import Reranker
from rayrec.reranking.shortlists import FROM_MODEL
from rayrec.retrieval.approximate import ApproximateRetriever
from rayrec.retrieval.candidates import Candidates
from rayrec.retrieval.exact import ExactRetriever, Retrieval
from rayrec.retrieval.filters import Filter, seen_items
from rayrec.retrieval.index import Index

LENGTH_BANDS = 4  # a batch that would fit one chunk is still split, or its short histories are mostly padding


class Route(IntEnum):
    TRENDING = 0  # nothing is known of the session or the user
    FIRST = 1  # from the user's earlier sessions
    MODEL = 2
    RERANKED = 3


@dataclass(frozen=True)
class Pipeline:
    """A query's filter is applied last, so leaving items out never reorders the rest."""

    model: Model
    popularity: np.ndarray
    reranker: Reranker | None = None
    learned_unseen: bool = False  # the second stages were validated on shortlists without the history's items
    trending: np.ndarray | None = None  # what a stranger is shown, if not what is popular
    index: Index | None = None  # of the model's item vectors. A GPU scores them all sooner than a CPU searches it

    @cached_property
    def retriever(self) -> ExactRetriever | ApproximateRetriever:
        if self.index and isinstance(self.model, Network | Similarity) and self.model.device.type == "cpu":
            return ApproximateRetriever(self.model, self.index, self.popularity, self.trending)
        return ExactRetriever(self.model, self.popularity, self.trending)

    def rank(
        self, histories: Histories, k: int, filters: Filter | Sequence[Filter], unavailable: np.ndarray | None = None
    ) -> Iterator[tuple[np.ndarray, Candidates]]:
        """Chunks of (row numbers, their best `k` items)."""
        histories, k = self.readable(histories), min(k, len(self.popularity))
        routes = self.routes(histories)
        for rows, own_filters in self.chunks(histories, filters, routes):
            yield rows, self._rank(histories[rows], k, own_filters, unavailable, Route(routes[rows[0]]))

    def routes(self, histories: Histories) -> np.ndarray:
        """How each of some readable histories is answered."""
        reranker, has_events = self.reranker, histories.lengths > 0
        routes = np.where(has_events, Route.RERANKED if reranker and reranker.reorders else Route.MODEL, Route.TRENDING)
        if reranker and reranker.first and not has_events.all():
            routes[~has_events & (reranker.earlier_events(histories).lengths > 0)] = Route.FIRST
        if histories.asked is not None:  # the reranker has learned the target types alone
            is_learned = np.array([True, *self.model.types.is_target])[histories.asked]
            routes[has_events & ~is_learned] = Route.MODEL
        return routes

    def readable(self, histories: Histories) -> Histories:
        """Without the catalogue's items that have no events, unless the model knows them by their attributes."""
        knows = self.model.knows
        return histories if knows is None else histories.keeping(knows[histories.events.items])

    def chunks(
        self, histories: Histories, filters: Filter | Sequence[Filter], routes: np.ndarray | None = None
    ) -> Iterator[tuple[np.ndarray, list[Filter]]]:
        """Row numbers and their filters, in an order that keeps padding small, with each route apart."""
        order = np.argsort(histories.lengths, kind="stable")
        size = min(self.retriever.rows_per_chunk, max(len(order) // LENGTH_BANDS, USUAL_BATCH))
        for part in [order] if routes is None else [order[routes[order] == one] for one in set(routes.tolist())]:
            for start in range(0, len(part), size):
                rows = part[start : start + size]
                yield rows, [filters] * len(rows) if isinstance(filters, Filter) else [filters[row] for row in rows]

    @torch.inference_mode()
    def first_stage(self, histories: Histories, count: int, filters: list[Filter]) -> tuple[Retrieval, Candidates]:
        """The model's best `count` items or more, after its own scorer if it has one."""
        retrieval = self.retriever(histories)
        return retrieval, self._head(retrieval, histories, count, filters)

    @torch.inference_mode()
    def _rank(
        self, histories: Histories, k: int, filters: list[Filter], unavailable: np.ndarray | None, route: Route
    ) -> Candidates:
        reranker = self.reranker if route in (Route.RERANKED, Route.FIRST) else None
        if reranker is not None and route == Route.FIRST:
            histories = reranker.earlier_events(histories)
        retrieval = self.retriever.trending(len(histories)) if route == Route.TRENDING else self.retriever(histories)
        if retrieval.rescore is None and reranker is None:
            retrieval.apply(histories, filters, unavailable)
            return _on_host(*retrieval.best(k))
        head = self._head(retrieval, histories, max(k, FROM_MODEL) if reranker else k, filters)
        if reranker is not None:
            head = self._above(reranker.rerank(histories, head, retrieval, route == Route.FIRST), head)
        if not retrieval.apply(histories, filters, unavailable):
            return head.first(k)
        is_allowed = retrieval.scores_of(head.items).cpu().numpy() > -np.inf
        head = Candidates(head.items, np.where(is_allowed, head.scores, -np.inf))
        tail = head.first(0) if is_allowed.sum(1).min() >= k else _on_host(*retrieval.best(k))
        return head.followed_by(tail, k, len(self.popularity))

    def _head(self, retrieval: Retrieval, histories: Histories, count: int, filters: list[Filter]) -> Candidates:
        if self.learned_unseen:
            retrieval.exclude(seen_items(histories, filters))
        if retrieval.rescore is None:
            return _on_host(*retrieval.best(count))
        shortlist = min(self.model.shortlist, len(self.popularity))
        items, scores = retrieval.best(max(count, shortlist))
        new_scores, head = retrieval.rescore(items[:, :shortlist]), _on_host(items, scores)
        rescored = head.first(shortlist).reordered(new_scores.cpu().numpy())
        return rescored if count <= shortlist else self._above(rescored, head)

    def _above(self, promoted: Candidates, rest: Candidates) -> Candidates:
        return promoted.followed_by(rest, promoted.items.shape[1] + rest.items.shape[1], len(self.popularity))


def _on_host(items: torch.Tensor, scores: torch.Tensor) -> Candidates:
    return Candidates(items.cpu().numpy(), scores.cpu().numpy())
