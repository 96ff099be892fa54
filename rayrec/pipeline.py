"""The one ranking path: from histories to a final score for every item."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from rayrec.data.sessions import Histories
from rayrec.models.base import Model, Scores
from rayrec.models.catalogue_product import USUAL_BATCH
from rayrec.reranking.network import Reranker
from rayrec.retrieval.selection import exclude_ranges, promote, top_k

SCORES_PER_CHUNK = 6_000_000
MIN_ROWS, MAX_ROWS = 32, 512
LENGTH_BANDS = 4  # a batch that would fit one chunk is still split, or its short histories are mostly padding


@dataclass(frozen=True)
class Filter:
    """Which items one history may be answered with."""

    exclude_seen: bool = False
    exclude: np.ndarray | None = None
    candidates: np.ndarray | None = None


@dataclass(frozen=True)
class Pipeline:
    model: Model
    popularity: np.ndarray
    reranker: Reranker | None = None

    def scores(
        self, histories: Histories, filters: Filter | Sequence[Filter], unavailable: np.ndarray | None = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Chunks of (row numbers, their scores [rows, items]), in an order that keeps padding small."""
        order = np.argsort(histories.lengths, kind="stable")
        rows_per_chunk = np.clip(SCORES_PER_CHUNK // len(self.popularity), MIN_ROWS, MAX_ROWS)
        rows_per_chunk = min(rows_per_chunk, max(len(order) // LENGTH_BANDS, USUAL_BATCH))
        for part in np.split(order, [np.count_nonzero(histories.lengths == 0)]):
            for start in range(0, len(part), rows_per_chunk):
                rows = part[start : start + rows_per_chunk]
                chosen = [filters] * len(rows) if isinstance(filters, Filter) else [filters[row] for row in rows]
                yield rows, self._score(histories[rows], chosen, unavailable)

    @torch.inference_mode()
    def _score(self, histories: Histories, filters: list[Filter], unavailable: np.ndarray | None) -> np.ndarray:
        known = histories.lengths.any()
        first_stage, rescore = self.model.scores(histories) if known else self._popular(len(histories))
        scores = first_stage.cpu().numpy()
        _restrict(scores, histories, filters)
        if rescore is not None:
            shortlists = top_k(scores, min(self.model.shortlist, scores.shape[1]))
            promote(scores, shortlists, rescore(torch.from_numpy(shortlists)).cpu().numpy())
        if known and self.reranker is not None:
            self.reranker.rerank(histories, scores)
        _exclude(scores, filters, unavailable)  # last, so that leaving an item out never reorders the others
        return scores

    def _popular(self, rows: int) -> Scores:
        return Scores(torch.tensor(self.popularity, dtype=torch.float32).repeat(rows, 1))


def _restrict(scores: np.ndarray, histories: Histories, filters: list[Filter]) -> None:
    for row, rule in zip(scores, filters, strict=True):
        if rule.candidates is not None:
            kept = row[rule.candidates]
            row.fill(-np.inf)
            row[rule.candidates] = kept
    stops = np.where([rule.exclude_seen for rule in filters], histories.stops, histories.starts)
    exclude_ranges(scores, histories.events.items, histories.starts, stops)


def _exclude(scores: np.ndarray, filters: list[Filter], unavailable: np.ndarray | None) -> None:
    for row, rule in zip(scores, filters, strict=True):
        for excluded in (rule.exclude, unavailable):
            if excluded is not None:
                row[excluded] = -np.inf
