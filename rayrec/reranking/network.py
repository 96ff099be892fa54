"""The second stage: a small network that reorders a shortlist by count and repeat features."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rayrec.data.sessions import Histories, Sessions
from rayrec.models.base import Model
from rayrec.models.counts import Neighbours, Occurrences, Stored
from rayrec.reranking import features
from rayrec.retrieval.selection import promote, top_k

NEIGHBOURS_PER_ITEM, SESSIONS_PER_ITEM = 128, 64
QUERIES_PER_STEP, EPOCHS = 128, 10


@contextmanager
def _one_thread() -> Iterator[None]:
    """Steps this small gain nothing from threads, which on a busy machine spend minutes waiting for each other."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


class Reranker(nn.Module):
    by_item: Tensor
    directions: Tensor
    mean: Tensor
    deviation: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.log, self.neighbours = Stored(Occurrences), Stored(Neighbours)
        self.register_buffer("directions", torch.zeros(0, dtype=torch.int8))
        for name in ("by_item", "mean", "deviation"):
            self.register_buffer(name, torch.zeros(0))
        self.network = nn.Sequential(
            nn.Linear(features.FEATURES, 64),
            nn.ReLU(inplace=True),
            nn.Linear(64, 32),
            nn.ReLU(inplace=True),
            nn.Linear(32, 1),
        )

    def observe(self, sessions: Sessions, model: Model) -> None:
        """Count again, for the sessions that `model` was fitted on, and keep what was learned."""
        catalogue_size = model.shape.items
        self.log.put(Occurrences.of(sessions, catalogue_size, SESSIONS_PER_ITEM))
        self.neighbours.put(Neighbours.of(sessions, catalogue_size, NEIGHBOURS_PER_ITEM))
        self.by_item = torch.from_numpy(features.item_features(sessions, catalogue_size))
        self.directions = torch.from_numpy(features.item_directions(self.neighbours(), model.host_vectors()))

    def describe(self, histories: Histories, scores: np.ndarray) -> tuple[np.ndarray, Tensor]:
        """Shortlists [B, C], filled up with -1, and their features [B, C, F]."""
        shortlists, table = features.describe_candidates(
            self.log(),
            self.neighbours(),
            self.by_item.numpy(),
            self.directions.numpy(),
            histories.events.items,
            histories.starts,
            histories.stops,
            scores,
            top_k(scores, features.FROM_MODEL),
        )
        counts = table[..., : features.MODEL_SCORE]
        counts[:] = np.log(counts + 0.002)
        return shortlists, torch.from_numpy(table)

    def forward(self, table: Tensor) -> Tensor:
        return self.network((table - self.mean).div_(self.deviation))[..., 0] + table[..., features.MODEL_SCORE] / 2

    def rerank(self, histories: Histories, scores: np.ndarray) -> None:
        shortlists, table = self.describe(histories, scores)
        listed = shortlists >= 0
        new_scores = np.zeros(shortlists.shape, dtype=np.float32)
        new_scores[listed] = self(table.flatten(0, 1).index_select(0, torch.from_numpy(np.flatnonzero(listed)))).numpy()
        promote(scores, shortlists, new_scores)

    @_one_thread()
    def learn(self, table: Tensor, listed: Tensor, answers: Tensor) -> None:
        """Fit a softmax over each query's candidates, of which number `answers` was clicked."""
        some = torch.randperm(len(table))[:4096]
        sample = table[some][listed[some]].float()
        self.mean, self.deviation = sample.mean(0), sample.std(0, correction=0).clamp(min=0.05)
        steps = max(EPOCHS * len(table) // QUERIES_PER_STEP, 200)
        optimizer = torch.optim.AdamW(self.parameters(), weight_decay=0.05, fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, max_lr=6e-3, total_steps=steps, pct_start=0.1)
        order = torch.cat([torch.randperm(len(table)) for _ in range(steps * QUERIES_PER_STEP // len(table) + 1)])
        for rows in order.split(QUERIES_PER_STEP)[:steps]:
            logits = self(table[rows].float()).masked_fill(~listed[rows], -torch.inf)
            optimizer.zero_grad()
            F.cross_entropy(logits, answers[rows]).backward()
            optimizer.step()
            schedule.step()
