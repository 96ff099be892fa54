"""Order statistics over blocks, in memory that does not grow with the log."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa

from rayrec.data.preparation.blocks import Blocks

# From a block: whole numbers, and how much each counts.
Weighted = Callable[[pa.Table], tuple[np.ndarray, np.ndarray]]
BINS = 1 << 13
LOWEST, HIGHEST = -(1 << 62), 1 << 62


def value_at(blocks: Blocks, weighted: Weighted, rank: int) -> tuple[int, int]:
    """The value that has `rank` of the weight before it, and how much of that lies in values equal to it.

    Each round of histograms narrows the range by a factor of `BINS`.
    """
    low, high = _extremes(blocks, weighted)
    while low < high:
        width = (high - low) // BINS + 1
        before = np.cumsum(sum(blocks.survey(partial(_histogram, weighted=weighted, low=low, width=width))))
        found = int(np.searchsorted(before, rank, side="right"))
        rank -= int(before[found - 1]) if found else 0
        low, high = low + found * width, low + (found + 1) * width - 1
    return low, rank


def _extremes(blocks: Blocks, weighted: Weighted) -> tuple[int, int]:
    def of_block(block: pa.Table) -> tuple[int, int]:
        values, _ = weighted(block)
        return int(values.min(initial=HIGHEST)), int(values.max(initial=LOWEST))

    least, most = zip(*blocks.survey(of_block), strict=True)
    return min(least), max(most)


def _histogram(block: pa.Table, weighted: Weighted, low: int, width: int) -> np.ndarray:
    values, weights = weighted(block)
    inside = (low <= values) & (values < low + BINS * width)
    return np.bincount((values[inside] - low) // width, weights[inside], BINS).astype(np.int64)
