"""Single passes over rows of catalogue scores, in which -inf marks an item that must not be recommended."""

import numpy as np

from rayrec.models.counts import kernel

BLOCK = 64


@kernel
def top_k(scores: np.ndarray, k: int) -> np.ndarray:
    """Each row's best `k` columns, best first, ties in item order. -1 fills up where too few are allowed."""
    best = np.full((len(scores), k), -1, np.int64)
    found = np.empty(scores.shape[1], np.int64)
    keys, peaks = np.empty(scores.shape[1], np.int32), np.empty(-(-scores.shape[1] // BLOCK), np.int32)
    for index, row in enumerate(scores):
        bits = row.view(np.int32)
        for column in range(len(bits)):  # integers in the order of the floats, whose maxima vectorise
            keys[column] = bits[column] ^ ((bits[column] >> 31) & 0x7FFFFFFF)
        for block in range(len(peaks)):
            part, peak = keys[block * BLOCK : (block + 1) * BLOCK], np.int32(-(2**31))
            for offset in range(len(part)):
                peak = max(peak, part[offset])
            peaks[block] = peak
        # k blocks reach the k-th highest peak, so nothing below it can be among the best k.
        floor = np.partition(peaks, len(peaks) - k)[len(peaks) - k] if k < len(peaks) else np.int32(-(2**31))
        count = at_floor = 0
        for block in np.flatnonzero(peaks >= floor):
            for column in range(block * BLOCK, min((block + 1) * BLOCK, len(row))):
                if keys[column] >= floor and row[column] > -np.inf and (keys[column] > floor or at_floor < k):
                    at_floor += keys[column] == floor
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
