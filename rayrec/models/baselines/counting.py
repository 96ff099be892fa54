"""Models that fit in one step, without gradients."""

from typing import Annotated

import numpy as np
import torch
from pydantic import Field, PositiveInt
from torch import Tensor

from rayrec.config.base import Config, Share
from rayrec.data.catalogue import Shape
from rayrec.data.sessions import Histories, Sessions
from rayrec.kernel import kernel
from rayrec.models.base import Model, Scores
from rayrec.models.counts import AFTER, BEFORE, Neighbours, Occurrences, Stored, newest_distinct, vote


class Popular(Model):
    """The most clicked items, whatever the session."""

    per_item = {"clicks": 0.0}
    clicks: Tensor

    def __init__(self, config: Config, shape: Shape) -> None:
        super().__init__(config, shape)
        self.register_buffer("clicks", torch.zeros(shape.items))

    def observe(self, sessions: Sessions) -> None:
        self.clicks = torch.from_numpy(np.bincount(sessions.events.items, minlength=self.shape.items)).float()

    def scores(self, histories: Histories) -> Scores:
        return Scores(self.clicks.repeat(len(histories), 1))


class SessionBySession(Model):
    """A model whose kernel scores one history at a time."""

    def add_scores(self, history: np.ndarray, scores: np.ndarray) -> None:
        raise NotImplementedError

    def scores(self, histories: Histories) -> Scores:
        scores = np.zeros((len(histories), self.shape.items), dtype=np.float32)
        for row, start, stop in zip(scores, histories.starts, histories.stops, strict=True):
            self.add_scores(histories.events.items[start:stop], row)
        return Scores(torch.from_numpy(scores))


class Recent(SessionBySession):
    """The session's own items, newest first."""

    def add_scores(self, history: np.ndarray, scores: np.ndarray) -> None:
        items = newest_distinct(history, 250)
        scores[items] = 1 / np.arange(1, len(items) + 1)


class NeighbourConfig(Config):
    neighbours: PositiveInt = 200
    """Items, or sessions, that are kept for each item."""
    max_length: Annotated[int, Field(ge=1, le=20)] = 5
    """How many of the newest distinct items count."""
    fade: Annotated[Share, Field(ge=0.3)] = 0.7
    """Weight of each item against the one after it."""


class ItemKNN(SessionBySession):
    """Items that were clicked close to the session's items."""

    Config = NeighbourConfig

    def __init__(self, config: NeighbourConfig, shape: Shape) -> None:
        super().__init__(config, shape)
        self.neighbours = Stored(Neighbours)

    def observe(self, sessions: Sessions) -> None:
        self.neighbours.put(Neighbours.of(sessions, self.shape.items, self.config.neighbours))

    def add_scores(self, history: np.ndarray, scores: np.ndarray) -> None:
        _add_neighbours(self.neighbours(), newest_distinct(history, self.config.max_length), self.config.fade, scores)


class SessionKNN(SessionBySession):
    """Items from the newest training sessions that resemble this one."""

    Config = NeighbourConfig

    def __init__(self, config: NeighbourConfig, shape: Shape) -> None:
        super().__init__(config, shape)
        self.log = Stored(Occurrences)

    def observe(self, sessions: Sessions) -> None:
        self.log.put(Occurrences.of(sessions, self.shape.items, self.config.neighbours))

    def add_scores(self, history: np.ndarray, scores: np.ndarray) -> None:
        log = self.log()
        similarity, voted = np.zeros(len(log.offsets) - 1, np.float32), np.empty(len(scores), np.int32)
        vote(log, newest_distinct(history, self.config.max_length), self.config.fade, similarity, scores, voted)


@kernel
def _add_neighbours(neighbours: Neighbours, recent: np.ndarray, fade: float, scores: np.ndarray) -> None:
    for age, item in enumerate(recent):
        for row in range(neighbours.starts[item], neighbours.starts[item + 1]):
            rates = neighbours.rates[row]
            scores[neighbours.items[row]] += fade**age * (rates[AFTER] + 0.5 * rates[BEFORE])
