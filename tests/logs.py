"""Shorthands for trying small models on generated logs."""

import numpy as np

from rayrec.data.batch import Batch
from rayrec.devices import CPU
from rayrec.evaluation.ranks import rank_targets
from rayrec.models import MODELS
from rayrec.models.recipe import Recipe
from rayrec.pipeline import Pipeline
from rayrec.retrieval.filters import Filter
from rayrec.testing.logs import histories_of, untrained


def batch_of(clicks, **context):
    return Batch.of(histories_of(clicks, **context), np.arange(max(map(len, clicks)))[None], CPU)


def small_recipe(name, **values):
    """Keywords are `model.` settings, or `train.` ones if they start with `train_`."""
    small = {"dim": 16, "max_length": 8, "item_dropout": 0, "dropout": 0}
    fields = {key: value for key, value in small.items() if key in MODELS[name].Config.model_fields} | values
    flat = {
        key.replace("train_", "train.") if key.startswith("train_") else f"model.{key}": v for key, v in fields.items()
    }
    return Recipe.of(name, {"train.epochs": 3, "train.lr": 0.01, "train.mixed_precision": False} | flat)


def ranks(model, fold):
    return rank_targets(Pipeline(model, fold.catalogue.popularity), fold.held_out, Filter())


def trainer_of(recipe, fold, device=CPU):
    return untrained(recipe, fold, device)[0]
