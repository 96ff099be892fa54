"""From a recipe and sessions to a fitted model."""

from collections.abc import Iterator

import torch

from rayrec.data.catalogue import Shape
from rayrec.data.sessions import Sessions
from rayrec.devices import CPU
from rayrec.models.base import Model, Network
from rayrec.models.gesp import GESP
from rayrec.models.recipe import Recipe
from rayrec.storage import Location
from rayrec.training.pretraining import pretrained_vectors
from rayrec.training.trainer import Trainer


def fit(
    recipe: Recipe, shape: Shape, sessions: Sessions, device: torch.device = CPU, cache: Location | None = None
) -> Iterator[Model]:
    """The same model object after each epoch. A counting model is done after one."""
    torch.manual_seed(recipe.seed)
    model = recipe.build(shape)
    model.observe(sessions)
    if not isinstance(model, Network):
        yield model
        return
    if isinstance(model, GESP) and model.config.embedding != "random":
        model.items.weight.copy_(pretrained_vectors(model.config, shape, sessions, recipe.seed, device, cache))
    torch.manual_seed(recipe.seed)  # whether or not the pre-training came from the cache
    for _ in Trainer(model.to(device), sessions, recipe.train, recipe.seed).epochs():
        yield model
