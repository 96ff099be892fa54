"""Short ranked lists: all of a ranking that leaves the device."""

from typing import NamedTuple

import numpy as np

from rayrec.kernel import kernel, scratch


class Candidates(NamedTuple):
    """For each query, items [B, C] with their scores, best first. -1 and -inf fill up a short list."""

    items: np.ndarray
    scores: np.ndarray

    def first(self, count: int) -> "Candidates":
        return Candidates(self.items[:, :count], self.scores[:, :count])

    def followed_by(self, others: "Candidates", count: int, catalogue_size: int) -> "Candidates":
        """The first `count` of these items and then of the others. Those with a score of -inf are left out."""
        items, scores = (np.concatenate(pair, axis=1) for pair in zip(self, others, strict=True))
        return Candidates(*_first_distinct(items, scores, count, scratch("marks", catalogue_size, np.bool_)))

    def reordered(self, new_scores: np.ndarray) -> "Candidates":
        """In the order of `new_scores`, which are shifted to lie above every former score."""
        return Candidates(*_reordered(self.items, self.scores, new_scores))

    def around(self, others: "Candidates", is_pinned: np.ndarray) -> "Candidates":
        """With the `others`' pinned items put in at the places that they have there. Each place keeps its score."""
        return Candidates(_around(self.items, others.items, is_pinned), self.scores)


@kernel
def _around(items: np.ndarray, others: np.ndarray, is_pinned: np.ndarray) -> np.ndarray:
    merged = items.copy()
    for row in range(len(items)):
        taken = 0
        for place in range(np.count_nonzero(items[row] >= 0)):
            if place < others.shape[1] and others[row, place] >= 0 and is_pinned[others[row, place]]:
                merged[row, place] = others[row, place]
            else:
                merged[row, place], taken = items[row, taken], taken + 1
    return merged


@kernel
def _first_distinct(
    items: np.ndarray, scores: np.ndarray, count: int, is_taken: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    kept_items, kept_scores = (
        np.full((len(items), count), -1, np.int64),
        np.full((len(items), count), -np.inf, np.float32),
    )
    for row in range(len(items)):
        taken = 0
        for item, score in zip(items[row], scores[row]):  # noqa: B905, as Numba's zip takes no `strict`
            if taken < count and score > -np.inf and not is_taken[item]:
                kept_items[row, taken], kept_scores[row, taken], is_taken[item] = item, score, True
                taken += 1
        is_taken[kept_items[row, :taken]] = False
    return kept_items, kept_scores


@kernel
def _reordered(items: np.ndarray, scores: np.ndarray, new_scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    new_items, shifted = np.full(items.shape, -1, np.int64), np.full(items.shape, -np.inf, np.float32)
    for row in range(len(items)):
        listed = np.flatnonzero(scores[row] > -np.inf)
        if len(listed):
            order = listed[np.argsort(-new_scores[row][listed], kind="mergesort")]
            new_items[row, : len(order)] = items[row][order]
            shifted[row, : len(order)] = scores[row].max() + 1 + (new_scores[row][order] - new_scores[row, order[-1]])
    return new_items, shifted
