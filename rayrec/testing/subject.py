"""A small configuration of a model, and generated logs to try it on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from rayrec.data.catalogue import Vocabulary
from rayrec.data.context import Context
from rayrec.data.queries import Queries
from rayrec.data.schema import Events
from rayrec.data.sessions import DAY, Histories, Sessions, offsets_of
from rayrec.data.shards import Fold, catalogue_of
from rayrec.devices import CPU
from rayrec.models import model_class
from rayrec.models.base import Model, Network
from rayrec.models.recipe import Recipe
from rayrec.pipeline import Pipeline
from rayrec.retrieval.filters import Filter
from rayrec.training.feeds import InMemory
from rayrec.training.fitting import Fitting
from rayrec.training.trainer import Trainer

ITEMS, USERS, WIDTH, WINDOW = 40, 5, 16, 8
SMALL = {"dim": WIDTH, "max_length": WINDOW, "item_dropout": 0, "dropout": 0}
QUICK = {"train.epochs": 2, "train.lr": 0.01, "train.mixed_precision": False}
Clicks = Sequence[Sequence[int]]


def walks(count: int = 600) -> Clicks:
    """Each item is followed by the next one on a ring."""
    rng = np.random.default_rng(0)
    return [((rng.integers(ITEMS) + np.arange(rng.integers(2, 7))) % ITEMS).tolist() for _ in range(count)]


def sessions_of(clicks: Clicks) -> Sessions:
    """Each session has its own day, prices that follow the items, and one of a few users."""
    lengths, items = np.array([len(one) for one in clicks]), np.concatenate(clicks).astype(np.int32)
    times = np.repeat(np.arange(len(clicks)) * DAY, lengths) + np.arange(len(items))
    users = np.arange(len(clicks), dtype=np.int32) % USERS + 1
    return Sessions(Events(items, times, (items + 1).astype(np.float32)), offsets_of(lengths), users)


def histories_of(clicks: Clicks) -> Histories:
    sessions = sessions_of(clicks)
    starts, stops = sessions.offsets[:-1], sessions.offsets[1:]
    return Histories(sessions.events, starts, stops, sessions.users, sessions.events.times[stops - 1])


def fold_of(clicks: Clicks) -> Fold:
    """The last fifth of the sessions is held out."""
    sessions = sessions_of(clicks)
    is_late = np.repeat(np.arange(len(sessions)) >= 0.8 * len(sessions), sessions.lengths)
    items, users = (Vocabulary(pa.array(map(str, range(count)))) for count in (ITEMS, USERS))
    train = sessions.keeping(~is_late)
    return Fold(catalogue_of(train, items, users, True, Context()), train, Queries.at(sessions, is_late, Context()))


@dataclass
class Subject:
    """`settings` are keys such as `model.layers`. `clicks` hold a pattern that the model should learn."""

    name: str
    settings: Mapping[str, Any] = field(default_factory=dict)
    clicks: Clicks = field(default_factory=walks)

    def recipe(self, changes: Mapping[str, Any] | None = None, seed: int = 0) -> Recipe:
        fields = model_class(self.name).Config.model_fields
        small = {f"model.{key}": value for key, value in SMALL.items() if key in fields}
        return Recipe.of(self.name, small | QUICK | dict(self.settings) | dict(changes or {}), seed)

    @cached_property
    def fold(self) -> Fold:
        return fold_of(self.clicks)

    @cached_property
    def model(self) -> Model:
        return fitted(self.recipe(), self.fold)

    def scores(self, histories: Histories, model: Model | None = None) -> np.ndarray:
        """Every item's final score."""
        scores = np.full((len(histories), ITEMS), np.nan, dtype=np.float32)
        pipeline = Pipeline(model or self.model, self.fold.catalogue.popularity)
        for rows, best in pipeline.rank(histories, ITEMS, Filter()):
            scores[rows[:, None], best.items] = best.scores
        return scores


def fitted(recipe: Recipe, fold: Fold) -> Model:
    *_, model = Fitting(recipe, fold.catalogue, fold.train)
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
