"""Single passes over rows of catalogue scores, in which -inf marks an item that must not be recommended."""

import numpy as np

from rayrec.kernel import kernel


@kernel
def top_k(scores: np.ndarray, k: int) -> np.ndarray:
    """Each row's best `k` columns, best first, ties in item order. -1 fills up where too few are allowed.

    The row is dealt into lanes. `k` lanes reach the k-th highest of their peaks, so no lower score is among the best,
    and only those lanes are read a second time.
    """
    size = scores.shape[1]
    width = min(max(8 * k, 256), size)
    best, found = np.full((len(scores), k), -1, np.int64), np.empty(size, np.int64)
    for index in range(len(scores)):
        row, peaks = scores[index], np.full(width, -np.inf, np.float32)
        for start in range(0, size, width):
            part = row[start : start + width]
            for at in range(len(part)):
                peaks[at] = part[at] if part[at] > peaks[at] else peaks[at]
        floor = np.partition(peaks, max(width - k, 0))[max(width - k, 0)]
        lanes, count, at_floor = np.flatnonzero((peaks >= floor) & (peaks > -np.inf)), 0, 0
        for start in range(0, size, width):
            for lane in lanes:
                column = start + lane
                if column < size and (row[column] > floor or (row[column] == floor > -np.inf and at_floor < k)):
                    at_floor += row[column] == floor
                    found[count], count = column, count + 1
        chosen = found[np.argsort(-row[found[:count]], kind="mergesort")[:k]]
        best[index, : len(chosen)] = chosen
    return best


@kernel
def ranks_of(scores: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Each target's rank from 1, with ties against it; infinite for one that is unknown or not allowed."""
    ranks = np.full(len(scores), np.inf)
    for index, row in enumerate(scores):
        if targets[index] >= 0 and row[targets[index]] > -np.inf:
            score, below = row[targets[index]], np.int32(0)
            for column in range(len(row)):
                below = np.int32(below + (row[column] < score))
            ranks[index] = len(row) - below
    return ranks


@kernel
def promote(scores: np.ndarray, shortlists: np.ndarray, new_scores: np.ndarray) -> None:
    """Order each row's shortlist by `new_scores`, ahead of all other items. It must hold the row's best item."""
    for index, row in enumerate(scores):
        listed = shortlists[index] >= 0
        if listed.any():
            items, values = shortlists[index][listed], new_scores[index][listed]
            row[items] = row[items].max() + 1 + (values - values.min())


@kernel
def exclude_ranges(scores: np.ndarray, items: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> None:
    for index, row in enumerate(scores):
        for event in range(starts[index], stops[index]):
            row[items[event]] = -np.inf
