"""A small configuration of a model, fitted on a generated log."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from rayrec.data.sessions import Histories
from rayrec.data.shards import Fold
from rayrec.models import model_class
from rayrec.models.base import Model
from rayrec.models.recipe import Recipe
from rayrec.pipeline import Pipeline
from rayrec.testing.logs import Clicks, fitted, fold_of, scores_of, sessions_of, walks

WIDTH, WINDOW = 16, 8
SMALL = {"dim": WIDTH, "max_length": WINDOW, "item_dropout": 0, "dropout": 0}
QUICK = {"train.epochs": 2, "train.lr": 0.01, "train.mixed_precision": False}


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
        return fold_of(sessions_of(self.clicks))

    @cached_property
    def model(self) -> Model:
        return fitted(self.recipe(), self.fold)

    def scores(self, histories: Histories, model: Model | None = None) -> np.ndarray:
        """Every item's final score."""
        return scores_of(Pipeline(model or self.model, self.fold.catalogue.popularity), histories)
