"""Where a trainer's batches come from: sessions in memory, or one worker's share of a stream."""

from collections.abc import Callable, Iterable, Iterator
from typing import Protocol

import numpy as np
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor

from rayrec.data.sessions import Sessions
from rayrec.models.base import Network
from rayrec.training.batches import BatchSource
from rayrec.training.optimizers import Gradients, RowGradients

MIN_STEPS = 64  # a small log takes smaller batches


class Feed(Protocol):
    popularity: np.ndarray
    steps: int  # in an epoch
    rank: int

    def epoch(self) -> Iterable[BatchSource]: ...

    def combined(self, gradients: Gradients) -> Gradients:
        """The gradients of the whole step, given those of this process's part of it."""


class InMemory:
    rank = 0

    def __init__(self, sessions: Sessions, model: Network, batch_size: int, min_steps: int = MIN_STEPS) -> None:
        self.popularity = np.bincount(sessions.events.items, minlength=model.shape.items)
        targets = len(sessions.events.items) - len(sessions)
        self.batches = BatchSource(sessions, model, max(-(-targets // batch_size), min_steps))
        self.steps = self.batches.steps

    def epoch(self) -> Iterable[BatchSource]:
        return [self.batches]

    def combined(self, gradients: Gradients) -> Gradients:
        return gradients


class Streamed:
    """One of the processes of torch's default group, each of which holds one chunk of sessions at a time.

    Every call of `chunks` must give all of them equally many. Each takes `batch_size` of the epoch's `targets` a step.
    """

    def __init__(
        self,
        chunks: Callable[[], Iterable[Sessions]],
        popularity: np.ndarray,
        targets: int,
        model: Network,
        batch_size: int,
    ) -> None:
        self.chunks, self.popularity, self.targets, self.model = chunks, popularity, targets, model
        self.rank, self.workers = dist.get_rank(), dist.get_world_size()
        self.steps = max(-(-targets // (batch_size * self.workers)), MIN_STEPS)
        self.whole: BatchSource | None = None  # the only chunk of a small log, which need not be streamed again
        self.row_counts: list[int] | None = None

    def epoch(self) -> Iterator[BatchSource]:
        if self.whole is not None:
            yield self.whole
            return
        count = 0
        for sessions in self.chunks():
            if steps := self._agreed_steps(sessions):
                count, self.row_counts = count + 1, None
                batches = BatchSource(sessions, self.model, steps)
                yield batches
        self.whole = batches if count == 1 else None

    def combined(self, gradients: Gradients) -> Gradients:
        """The mean of the dense gradients, and all workers' rows."""
        if self.workers == 1:
            return gradients
        dense = torch.cat(
            [gradient.flatten() for gradient in gradients.dense] or [self.model.items.weight.new_zeros(1)]
        )
        dist.all_reduce(dense.div_(self.workers))
        parts = dense.split([gradient.numel() for gradient in gradients.dense] or 1)
        tables = self._all_rows(gradients.tables) if gradients.tables else []
        return Gradients([part.view_as(own) for part, own in zip(parts, gradients.dense, strict=False)], tables)

    def _all_rows(self, tables: list[RowGradients]) -> list[RowGradients]:
        if self.model.device.type == "cpu":  # where sending a row costs more than a shape that changes at every step
            tables, self.row_counts = list(map(_without_repeats, tables)), None
        if self.row_counts is None:  # on a GPU, the same for all of a chunk's steps, so it is read back only once
            self.row_counts = self._gathered(torch.tensor([[len(table.ids) for table in tables]])).amax(0).tolist()
        return [self._exchanged(table, count) for table, count in zip(tables, self.row_counts, strict=True)]

    def _exchanged(self, table: RowGradients, count: int) -> RowGradients:
        """`count` rows from each worker. One message holds them and their ids' bits, since each message is a wait."""
        missing, width = count - len(table.ids), table.rows.shape[1]
        # A row of zeros changes nothing, so it fills up the shorter lists.
        ids, rows = torch.cat([table.ids, table.ids[:1].expand(missing)]), F.pad(table.rows, (0, 0, 0, missing))
        message = self._gathered(torch.cat([rows, ids[:, None].view(rows.dtype)], dim=1))
        return RowGradients(message[:, width:].contiguous().view(ids.dtype).flatten(), message[:, :width])

    def _agreed_steps(self, sessions: Sessions) -> int:
        """The chunks' share of the epoch's steps, but no more than every worker has sessions to fill."""
        own = [len(sessions.events.items) - len(sessions), np.count_nonzero(sessions.lengths > 1)]
        targets, usable_sessions = self._gathered(torch.tensor([own])).T.tolist()
        share = max(round(self.steps * sum(targets) / self.targets), 1)
        return min(share, *usable_sessions)

    def _gathered(self, own: Tensor) -> Tensor:
        """Every worker's tensor, joined along the first axis."""
        own = own.to(self.model.device)
        dist.all_gather_into_tensor(joined := own.new_empty(self.workers * len(own), *own.shape[1:]), own)
        return joined


def _without_repeats(table: RowGradients) -> RowGradients:
    ids, places = table.ids.unique(return_inverse=True)
    return RowGradients(ids, table.rows.new_zeros(len(ids), *table.rows.shape[1:]).index_add_(0, places, table.rows))
