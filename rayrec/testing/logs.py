"""Small generated logs, in memory, and models fitted on them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import ArrayLike

from rayrec.data.catalogue import Vocabulary
from rayrec.data.context import Context
from rayrec.data.queries import Queries
from rayrec.data.schema import Events
from rayrec.data.sessions import DAY, Histories, Sessions, offsets_of
from rayrec.data.shards import Fold, catalogue_of
from rayrec.devices import CPU
from rayrec.models.base import Model, Network
from rayrec.models.recipe import Recipe
from rayrec.pipeline import Pipeline
from rayrec.retrieval.filters import Filter
from rayrec.training.feeds import InMemory
from rayrec.training.fitting import Fitting
from rayrec.training.trainer import Trainer

ITEMS, USERS = 40, 5
Clicks = Sequence[Sequence[int] | np.ndarray]


def walks(count: int = 600, items: int = ITEMS, seed: int = 0) -> list[np.ndarray]:
    """Each item is followed by the next one on a ring."""
    rng = np.random.default_rng(seed)
    return [(rng.integers(items) + np.arange(rng.integers(2, 7))) % items for _ in range(count)]


def sessions_of(
    clicks: Clicks, days: ArrayLike | None = None, prices: Clicks | None = None, users: ArrayLike | None = None
) -> Sessions:
    """By default each session has its own day, prices that follow the items, and one of a few users."""
    lengths, items = np.array([len(one) for one in clicks]), np.concatenate(clicks).astype(np.int32)
    days = np.arange(len(clicks)) if days is None else days
    users = np.arange(len(clicks)) % USERS + 1 if users is None else users
    times = np.repeat(days, lengths) * DAY + np.arange(len(items))
    events = Events(items, times, (items + 1 if prices is None else np.concatenate(prices)).astype(np.float32))
    return Sessions(events, offsets_of(lengths), np.asarray(users, np.int32))


def histories_of(clicks: Clicks, **context: Any) -> Histories:
    sessions = sessions_of(clicks, **context)
    starts, stops = sessions.offsets[:-1], sessions.offsets[1:]
    return Histories(sessions.events, starts, stops, sessions.users, sessions.events.times[stops - 1])


def fold_of(sessions: Sessions, items: int = ITEMS, held_out: float = 0.2) -> Fold:
    """The last sessions are held out. Items are named i0, i1 and so on, and users u0, u1."""
    is_late = np.repeat(np.arange(len(sessions)) >= len(sessions) * (1 - held_out), sessions.lengths)
    train = sessions.keeping(~is_late)
    ids, users = pa.array(f"i{item}" for item in range(items)), pa.array(f"u{user}" for user in range(USERS))
    catalogue = catalogue_of(train, Vocabulary(ids), Vocabulary(users), True, Context())
    return Fold(catalogue, train, Queries.at(sessions, is_late, Context()))


def fitted(recipe: Recipe, fold: Fold, device: torch.device = CPU) -> Model:
    *_, model = Fitting(recipe, fold.catalogue, fold.train, device)
    return model


def untrained(recipe: Recipe, fold: Fold, device: torch.device = CPU) -> tuple[Trainer, InMemory]:
    """A network's trainer and its batches, ready for the first step, with no pre-training."""
    torch.manual_seed(recipe.seed)
    model = recipe.build(fold.catalogue.shape)
    assert isinstance(model, Network)
    model.observe(fold.train)
    feed = InMemory(fold.train, model.to(device), recipe.train.batch_size)
    trainer = Trainer(model, feed, recipe.train, recipe.seed)
    trainer.begin_epoch()
    feed.batches.shuffle()
    return trainer, feed


def scores_of(pipeline: Pipeline, histories: Histories) -> np.ndarray:
    """Every item's final score."""
    scores = np.full((len(histories), len(pipeline.popularity)), np.nan, dtype=np.float32)
    for rows, best in pipeline.rank(histories, scores.shape[1], Filter()):
        scores[rows[:, None], best.items] = best.scores
    return scores
