"""The best columns of rows of scores, in which -inf marks an item that must not be recommended."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from rayrec.kernel import kernel


def top_k(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Each row's best `k` columns and their scores, best first. -1 and -inf fill up where too few are allowed."""
    if not scores.is_cpu:
        return _top_k_on_device(scores, k)
    columns, values = _top_k_on_host(scores.numpy(), k)
    return torch.from_numpy(columns), torch.from_numpy(values)


def _top_k_on_device(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    values, columns = scores.topk(min(k, scores.shape[1]))
    room = (0, k - values.shape[1])
    return F.pad(columns.masked_fill(values == -torch.inf, -1), room, value=-1), F.pad(values, room, value=-torch.inf)


@kernel
def _top_k_on_host(scores: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Several times as fast as torch's on a CPU, with ties in item order.

    The row is dealt into lanes. `k` lanes reach the k-th highest of their peaks, so no lower score is among the best,
    and only those lanes are read a second time.
    """
    size = scores.shape[1]
    width = min(max(8 * k, 256), size)
    best, found = np.full((len(scores), k), -1, np.int64), np.empty(size, np.int64)
    values = np.full((len(scores), k), -np.inf, np.float32)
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
        best[index, : len(chosen)], values[index, : len(chosen)] = chosen, row[chosen]
    return best, values
