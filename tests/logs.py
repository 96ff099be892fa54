"""Small generated logs, in memory."""

import numpy as np
import pyarrow as pa
import torch

from rayrec.data.batch import Batch
from rayrec.data.catalogue import Vocabulary
from rayrec.data.context import Context
from rayrec.data.queries import Queries
from rayrec.data.schema import Events
from rayrec.data.sessions import DAY, Histories, Sessions, offsets_of
from rayrec.data.shards import Fold, catalogue_of
from rayrec.devices import CPU
from rayrec.evaluation.ranks import rank_targets
from rayrec.models import MODELS
from rayrec.models.recipe import Recipe
from rayrec.pipeline import Pipeline
from rayrec.retrieval.filters import Filter
from rayrec.training.feeds import InMemory
from rayrec.training.fitting import Fitting
from rayrec.training.trainer import Trainer


def sessions_of(clicks, days=None, prices=None, users=None):
    """By default each session has its own day, a price that follows the item, and one of five users."""
    lengths, items = np.array([len(one) for one in clicks]), np.concatenate(clicks).astype(np.int32)
    days = np.arange(len(clicks)) if days is None else np.asarray(days)
    times = np.repeat(days * DAY, lengths) + np.arange(len(items))
    prices = (items + 1 if prices is None else np.concatenate(prices)).astype(np.float32)
    users = np.arange(len(clicks)) % 5 + 1 if users is None else np.asarray(users)
    return Sessions(Events(items, times, prices), offsets_of(lengths), users.astype(np.int32))


def histories_of(clicks, **context):
    sessions = sessions_of(clicks, **context)
    starts, stops = sessions.offsets[:-1], sessions.offsets[1:]
    return Histories(sessions.events, starts, stops, sessions.users, sessions.events.times[stops - 1])


def batch_of(clicks, **context):
    return Batch.of(histories_of(clicks, **context), np.arange(max(map(len, clicks)))[None], CPU)


def fold_of(sessions, items, held_out=0.2):
    is_early = np.arange(len(sessions)) < len(sessions) * (1 - held_out)
    is_late = np.repeat(~is_early, sessions.lengths)
    train = Sessions(sessions.events[~is_late], offsets_of(sessions.lengths[is_early]), sessions.users[is_early])
    ids, users = pa.array([f"i{item}" for item in range(items)]), pa.array([f"u{user}" for user in range(5)])
    return Fold(
        catalogue_of(train, Vocabulary(ids), Vocabulary(users), True, Context()),
        train,
        Queries.at(sessions, is_late, Context()),
    )


def walks(count=600, items=40, seed=0):
    """Each item is followed by the next one on a ring."""
    rng = np.random.default_rng(seed)
    return [(rng.integers(items) + np.arange(rng.integers(2, 7))) % items for _ in range(count)]


def small_recipe(name, **values):
    """Keywords are `model.` settings, or `train.` ones if they start with `train_`."""
    small = {"dim": 16, "max_length": 8, "item_dropout": 0, "dropout": 0}
    fields = {key: value for key, value in small.items() if key in MODELS[name].Config.model_fields} | values
    flat = {
        key.replace("train_", "train.") if key.startswith("train_") else f"model.{key}": v for key, v in fields.items()
    }
    return Recipe.of(name, {"train.epochs": 3, "train.lr": 0.01, "train.mixed_precision": False} | flat)


def fitted(recipe, fold, device=CPU):
    *_, model = Fitting(recipe, fold.catalogue, fold.train, device)
    return model


def ranks(model, fold):
    return rank_targets(Pipeline(model, fold.catalogue.popularity), fold.held_out, Filter())


def trainer_of(recipe, fold, device=CPU):
    """Ready for the first step, with no pre-training."""
    torch.manual_seed(recipe.seed)
    model = recipe.build(fold.catalogue.shape)
    model.observe(fold.train)
    data = InMemory(fold.train, model.to(device), recipe.train.batch_size)
    trainer = Trainer(model, data, recipe.train, recipe.seed)
    trainer.begin_epoch()
    data.batches.shuffle()
    return trainer


def scores_of(pipeline, histories):
    """Every item's final score."""
    scores = np.full((len(histories), len(pipeline.popularity)), np.nan, dtype=np.float32)
    for rows, best in pipeline.rank(histories, scores.shape[1], Filter()):
        scores[rows[:, None], best.items] = best.scores
    return scores
